// Convolutions and pools, as layers and as functions.
#include <algorithm>

#include "formats/keras/layers/windows.h"
#include "pullback/ops/matrix.h"
#include "pullback/ops/spatial.h"
#include "tensor/budget.h"

namespace pullback::keras {
namespace {

Shape spatial_axes(size_t count, int64_t first) {
  Shape axes(count);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

/// A setting for each spatial axis. TensorFlow's functions may give one for the other two as well.
Shape spatial_setting(const LayerCall& call, Names names, const Shape& otherwise) {
  const size_t count = call.spatial_rank();
  for (const std::string_view name : names) {
    const Dims given = call.integers(name);
    const size_t first = call.has_channels_first() ? 2 : 1;
    if (given.size() == count + 2) return given.sub(first, first + count).to_vector();
    if (!given.empty()) return call.per_axis(name, count);
  }
  if (otherwise.empty()) fail("it lacks the setting \"{}\"", *names.begin());
  return otherwise;
}

bool is_same(const LayerCall& call) {
  return call.choice("padding", {"valid", "same", "VALID", "SAME"}) % 2 == 1;
}

/// A layer's weight, or a function's operand.
Tensor kernel_named(const LayerCall& call, std::string_view name, size_t position = 1) {
  const auto rank = static_cast<int64_t>(call.spatial_rank()) + 2;
  if (call.layer().weights.empty()) {
    return LayerCall::ranked(call.autocast(call.operand({name, "filters", "filter"}, position)),
                             rank);
  }
  return LayerCall::ranked(kernel_of(call, call.weight(name)), rank);
}

/// The bias and the activation, on an image in the layer's own layout.
Tensor finished(const LayerCall& call, const Tensor& image) {
  call.ignore("kernel_size");
  const Tensor y = call.from_image(image);
  const Tensor bias = call.weight("bias");
  if (!bias.defined()) return call.activated(y);
  return call.activated(call.has_channels_first() ? layers::add_channel_bias(y, bias) : y + bias);
}

LayerOutputs Conv(const LayerCall& call) {
  const Tensor image = call.to_image(call.floats());
  const Tensor filter = layers::filter_from_kernel(kernel_named(call, "kernel"));
  int64_t groups = call.integer("groups", 1);
  if (!call.layer().weights.empty()) {
    call.expect("filters", filter.dim(0));
  } else if (image.dim(1) > 0 && filter.dim(1) > 0) {
    groups = image.dim(1) / filter.dim(1);
  }
  return finished(call, conv(image, filter, window_of(call, filter), groups));
}

Tensor depthwise(const LayerCall& call, std::string_view name) {
  call.ignore({"depth_multiplier", "groups", "filters"});
  const Tensor kernel = kernel_named(call, name);
  return layers::depthwise_conv(call.to_image(call.floats()), kernel,
                                window_of(call, layers::filter_from_kernel(kernel)));
}

LayerOutputs DepthwiseConv(const LayerCall& call) {
  return finished(call, depthwise(call, "kernel"));
}

LayerOutputs SeparableConv(const LayerCall& call) {
  const Tensor pointwise = layers::filter_from_kernel(kernel_named(call, "pointwise_kernel", 2));
  return finished(call, conv(depthwise(call, "depthwise_kernel"), pointwise));
}

LayerOutputs ConvTranspose(const LayerCall& call) {
  call.ignore({"groups", "output_shape"});
  const Tensor image = call.to_image(call.floats());
  Tensor kernel = kernel_named(call, "kernel");
  if (call.version().major == 1) kernel = swapaxes(kernel, -1, -2);
  const Tensor filter = layers::filter_from_kernel(kernel);
  call.expect("filters", filter.dim(1));
  const Window window = window_of(call, filter);
  const size_t count = call.spatial_rank();
  const bool has_extra = call.has("output_padding");
  const Shape extra = call.per_axis("output_padding", count, 0);
  Tensors size;
  for (size_t i = 0; i < count; ++i) {
    const auto axis = static_cast<int64_t>(i) + 2;
    const int64_t stride = window.strides[i];
    const int64_t span = product({filter.dim(axis) - 1, window.dilations[i]}) + 1;
    const Tensor start = (size_of(image, axis) - 1) * stride;
    if (has_extra) {
      size.push_back(start + (is_same(call) ? span % 2 : span) + extra[i]);
    } else {
      size.push_back(start + (is_same(call) ? stride : std::max(span, stride)));
    }
  }
  return finished(call, conv_transpose(image, filter, stack(size), window));
}

/// Which input positions each output position reads, as bools of [inputs..., outputs...].
Tensor connections(const Shape& size, const Shape& kernel, const Shape& strides, bool same) {
  Tensor all = scalar(true, DType::kBool);
  const auto count = std::ssize(size);
  for (int64_t i = 0; i < count; ++i) {
    if (strides[i] < 1 || kernel[i] < 1) fail("its kernel and strides must be positive");
    const int64_t outputs = divide_up(same ? size[i] : size[i] - kernel[i] + 1, strides[i]);
    const Tensor start = arange(0, outputs) * strides[i] - (same ? kernel[i] / 2 : 0);
    const Tensor tap = ops::with_trailing_axes(arange(0, size[i]), 2 * count - 1 - i) -
                       ops::with_trailing_axes(start, count - 1 - i);
    all = all & (tap >= 0) & (tap < kernel[i]);
  }
  return all;
}

/// The implementations 2 and 3 are one matrix product over whole examples. The former stores all of
/// the matrix, and the latter its connected entries, output by output.
Tensor locally_by_matrix(const LayerCall& call, const Tensor& x, bool is_sparse) {
  const size_t count = call.spatial_rank();
  const auto rank = static_cast<int64_t>(count) + 1;
  const Dims input = call.to_image(x).shape();
  if (input.sub(1).contains(kUnknown)) fail("the size of its input is not known");
  const int64_t filters = call.integer("filters");
  const Tensor linked = connections(input.sub(2).to_vector(), call.per_axis("kernel_size", count),
                                    call.per_axis("strides", count, 1), is_same(call));
  const Dims positions = Dims(linked.shape()).sub(count);
  const bool first = call.has_channels_first();
  const Dims output = first ? join({filters}, positions) : join(positions, {filters});
  const Dims example = Dims(x.shape()).sub(1);
  const Tensor mask =
      reshape(broadcast_to(expand_dims(linked, first ? Shape{0, rank} : Shape{rank - 1, -1}),
                           join(example, output).to_vector()),
              {product(example), product(output)});
  const Tensor kernel = call.weight("kernel");
  const Tensor matrix =
      is_sparse
          ? transpose(scatter_nd(
                zeros(call.literal(Tensor::from(Shape{mask.dim(1), mask.dim(0)})), kernel.dtype()),
                argwhere(transpose(mask)), kernel))
          : where(mask, reshape(kernel, mask.shape()), 0);
  return reshape(matmul(layers::flatten(x), matrix), joined({size_of(x, 0), output.to_vector()}));
}

LayerOutputs LocallyConnected(const LayerCall& call) {
  const Tensor x = call.floats();
  const size_t count = call.spatial_rank();
  const bool first = call.has_channels_first();
  Tensor y;
  if (const int64_t implementation = call.integer("implementation", 1); implementation != 1) {
    y = locally_by_matrix(call, x, implementation == 3);
  } else {
    if (is_same(call)) throw Unsupported("padding");
    const Tensor kernel = call.weight("kernel", 3);
    call.expect("filters", kernel.dim(2));
    // The taps lie in the order of the input's own axes.
    const Dims taps = call.per_axis("kernel_size", count);
    const Dims seen = first ? join({-1}, taps) : join(taps, {-1});
    const Tensor weights =
        reshape(kernel, join(join({kernel.dim(0)}, seen), {kernel.dim(2)}).to_vector());
    y = call.from_image(layers::locally_connected(call.to_image(x),
                                                  first ? weights : moveaxis(weights, -2, 1),
                                                  {.strides = call.per_axis("strides", count, 1)}));
  }
  Tensor bias = call.weight("bias");
  if (!bias.defined()) return call.activated(y);
  // With the channels first, Keras reads the bias in that shape without moving its elements.
  const Dims shape = bias.shape();
  if (first && !shape.empty())
    bias = reshape(bias, join({shape.back()}, shape.sub(0, shape.size() - 1)).to_vector());
  return call.activated(y + bias);
}

template <bool kMax>
LayerOutputs Pooling(const LayerCall& call) {
  const Shape size = spatial_setting(call, {"pool_size", "ksize"}, {});
  const Window window{.strides = spatial_setting(call, {"strides"}, size),
                      .padding = is_same(call) ? Padding::kSameUpper : Padding::kExplicit};
  const Tensor image = call.to_image(call.floats());
  return call.from_image(kMax ? max_pool(image, size, window) : average_pool(image, size, window));
}

template <bool kMax>
LayerOutputs GlobalPooling(const LayerCall& call) {
  const size_t count = call.spatial_rank();
  const Tensor x = LayerCall::ranked(call.floats(), static_cast<int64_t>(count) + 2);
  const bool first = call.has_channels_first();
  const Shape axes = spatial_axes(count, first ? 2 : 1);
  const bool keeps = call.flag("keepdims");
  if (kMax) return max(x, Ints(axes), keeps);
  if (count > 1 || !call.given().mask.defined()) return mean(x, Ints(axes), keeps);
  const Tensor mask = expand_dims(call.given().mask, first ? 1 : 2);
  return sum(where(mask, x, 0), Ints(axes), keeps) /
         sum(astype(mask, x.dtype()), Ints(axes), keeps);
}

/// Output `i` of `n` covers the inputs from floor(i * length / n) to ceil((i + 1) * length / n).
template <bool kMax>
LayerOutputs AdaptivePooling(const LayerCall& call) {
  Tensor x = call.to_image(call.floats());
  const Shape size = call.per_axis("output_size", call.spatial_rank());
  for (int64_t axis = 2; axis < x.rank(); ++axis) {
    const Tensor length = size_of(x, axis);
    const Tensor count = call.literal(size[axis - 2]);
    const Tensor places = expand_dims(arange(0, count), 1) * length;
    const Tensor start = floor_divide(places, count);
    const Tensor stop = floor_divide(places + length + count - 1, count);
    const Tensor taps = start + arange(0, max(stop - start));
    const Tensor windows = take(x, minimum(taps, stop - 1), axis);
    const Tensor shares = astype(taps < stop, x.dtype()) / astype(stop - start, x.dtype());
    x = kMax ? max(windows, axis + 1)
             : sum(windows * ops::with_trailing_axes(shares, x.rank() - 1 - axis), axis + 1);
  }
  return call.from_image(x);
}

LayerWeights separable_weights(const KerasLayer& layer, const KerasVersion& /*version*/) {
  return with_bias(layer, {{"depthwise_kernel"}, {"pointwise_kernel"}});
}

}  // namespace

Window window_of(const LayerCall& call, const Tensor& filter) {
  const Shape ones(call.spatial_rank(), 1);
  Window window{.strides = spatial_setting(call, {"strides", "stride"}, ones),
                .dilations = spatial_setting(call, {"dilation_rate", "dilations"}, ones)};
  const std::string padding = call.text("padding");
  if (padding == "causal") return layers::causal(window, filter);
  if (padding == "full") {
    window = layers::causal(window, filter);
    window.after = window.before;
  } else if (is_same(call)) {
    window.padding = Padding::kSameUpper;
  }
  return window;
}

Tensor kernel_of(const LayerCall& call, const Tensor& stored) {
  if (call.version().major != 1) return stored;
  const size_t count = call.spatial_rank();
  Tensor kernel = LayerCall::ranked(stored, count == 1 ? 4 : static_cast<int64_t>(count) + 2);
  // A 1-D kernel has a second axis of length 1, and only early versions put its filters first.
  const bool has_filters_first = count == 1 ? kernel.dim(1) != 1 ||
                                                  kernel.dim(0) != call.integer("kernel_size") ||
                                                  kernel.dim(3) != call.integer("filters")
                                            : call.has_channels_first();
  if (has_filters_first)
    kernel = transpose(kernel, join(spatial_axes(kernel.rank() - 2, 2), {1, 0}).to_vector());
  if (count == 1) kernel = squeeze(kernel, 1);
  // Theano convolves, where the others correlate.
  return call.version().on_theano ? flip(kernel, spatial_axes(count, 0)) : kernel;
}

void add_convolutions_importers(Importers& table) {
  for (const char* name : {"Conv1D", "Conv2D", "Conv3D"})
    table.add({{name, Conv, kernel_and_bias}});
  for (const char* name : {"Conv1DTranspose", "Conv2DTranspose", "Conv3DTranspose"})
    table.add({{name, ConvTranspose, kernel_and_bias}});
  for (const char* name : {"DepthwiseConv1D", "DepthwiseConv2D"})
    table.add({{name, DepthwiseConv, kernel_and_bias}});
  for (const char* name : {"SeparableConv1D", "SeparableConv2D"})
    table.add({{name, SeparableConv, separable_weights}});
  for (const char* name : {"LocallyConnected1D", "LocallyConnected2D"})
    table.add({{name, LocallyConnected, kernel_and_bias}});
  const auto add = [&](Names names, LayerOutputs (*import)(const LayerCall&)) {
    for (const std::string_view name : names) table.add({{name, import}});
  };
  add({"MaxPooling1D", "MaxPooling2D", "MaxPooling3D"}, Pooling<true>);
  add({"AveragePooling1D", "AveragePooling2D", "AveragePooling3D"}, Pooling<false>);
  add({"GlobalMaxPooling1D", "GlobalMaxPooling2D", "GlobalMaxPooling3D"}, GlobalPooling<true>);
  add({"GlobalAveragePooling1D", "GlobalAveragePooling2D", "GlobalAveragePooling3D"},
      GlobalPooling<false>);
  add({"AdaptiveMaxPooling1D", "AdaptiveMaxPooling2D", "AdaptiveMaxPooling3D"},
      AdaptivePooling<true>);
  add({"AdaptiveAveragePooling1D", "AdaptiveAveragePooling2D", "AdaptiveAveragePooling3D"},
      AdaptivePooling<false>);

  add_function(table, "Conv", "nn.conv1d nn.conv2d nn.conv3d nn.convolution", Conv);
  add_function(table, "DepthwiseConv", "nn.depthwise_conv2d", DepthwiseConv);
  add_function(table, "SeparableConv", "", SeparableConv);
  add_function(table, "ConvTranspose", "", ConvTranspose);
  add_function(table, "MaxPool", "nn.max_pool nn.max_pool1d nn.max_pool2d", Pooling<true>);
  add_function(table, "AveragePool", "nn.avg_pool nn.avg_pool1d nn.avg_pool2d", Pooling<false>);
  add_function(table, "AdaptiveMaxPool", "", AdaptivePooling<true>);
  add_function(table, "AdaptiveAveragePool", "", AdaptivePooling<false>);
}

}  // namespace pullback::keras
