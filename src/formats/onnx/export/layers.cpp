// Convolutions, pools and their adjoints; normalisations; LSTM and GRU; non-max suppression.
#include <algorithm>
#include <cmath>

#include "analysis/queries.h"
#include "formats/onnx/export/exporters.h"
#include "graph/all_ops.h"
#include "ops/window.h"
#include "passes/match.h"
#include "pullback/ops/spatial.h"

namespace pullback::onnx {
namespace {

using ops::joined;
using ops::shape_part;
using passes::Match;

/// How a node's window slides, with its padding made explicit.
struct ExplicitWindow {
  Shape strides;
  Shape dilations;
  Tensor reach;
  Tensor before;
  Tensor after;  ///< Negative where the last window stops short of the end.

  [[nodiscard]] ir::Attributes attributes() const {
    return {{"strides", Dims(strides)}, {"dilations", Dims(dilations)}};
  }
};

/// `size` and `kernel` are the spatial lengths of the image and of the window.
ExplicitWindow sliding_of(const Export& e, size_t axes, const Tensor& size, const Tensor& kernel) {
  const auto list = [&](std::string_view name, int64_t otherwise) {
    const auto& values = e.node.attributes.get<Dims>(name);
    return values.empty() ? Shape(axes, otherwise) : values.to_vector();
  };
  ExplicitWindow sliding{list("strides", 1), list("dilations", 1)};
  const Tensor strides = Tensor::from(sliding.strides);
  sliding.reach = (kernel - 1) * Tensor::from(sliding.dilations) + 1;
  const auto padding = static_cast<Padding>(e.integer("padding"));
  const bool strided = sliding.strides != Shape(axes, 1);
  if (padding != Padding::kExplicit) {
    const Tensor left = strided ? (size - 1) % strides + 1 : strides;
    const Tensor total = maximum(sliding.reach - left, 0);
    sliding.before = truncate_divide(total + (padding == Padding::kSameLower ? 1 : 0), 2);
    sliding.after = total - sliding.before;
    return sliding;
  }
  sliding.before = Tensor::from(list("before", 0));
  sliding.after = Tensor::from(list("after", 0));
  if (e.integer("ceil_mode") != 0) {
    const Tensor end = size + sliding.before;
    const Tensor last =
        truncate_divide(end + sliding.after - sliding.reach + strides - 1, strides) * strides;
    sliding.after = where(last >= end, last - strides, last) + sliding.reach - end;
  }
  return sliding;
}

Tensor pad_image(const Tensor& image, const Tensor& before, const Tensor& after, double value = 0) {
  return pad(image, joined({0, 0, before}), joined({0, 0, after}), {.value = value});
}

/// An image, and the attributes with which an ONNX op slides over it.
struct Padded {
  Tensor image;
  ir::Attributes attributes;
};

/// Padding is left to the op where it is constant, not negative, and below `limits`.
Padded padded(const Tensor& image, const ExplicitWindow& sliding, const Dims& limits,
              double value = 0) {
  const std::optional<Dims> pads = ir::known_ints(concatenate({sliding.before, sliding.after}));
  bool fits = pads.has_value();
  for (size_t i = 0; fits && i < pads->size(); ++i) {
    fits = (*pads)[i] >= 0 && (limits.empty() || (*pads)[i] < limits[i % limits.size()]);
  }
  if (fits) return {image, sliding.attributes().with("pads", *pads)};
  return {pad_image(image, sliding.before, sliding.after, value), sliding.attributes()};
}

/// A convolution's number of spatial axes, which its type knows if either operand's does.
std::optional<size_t> spatial_axes(const Export& e) {
  return e.type().shape ? std::optional(e.type().shape->size() - 2) : std::nullopt;
}

Tensor spatial_size(const Tensor& image, size_t axes) {
  return shape_part(ops::ensure_shape(image, Dims(axes + 2, kUnknown)), 2);
}

/// Whether the node is an integer convolution's float64 sums, or part of their gradient. Other
/// runtimes have no convolutions in float64.
bool sums_integers(const Export& e) {
  const std::string op = analysis::foreign_op(e.node);
  return e.type().dtype == DType::kFloat64 &&
         (op == "ConvInteger" || op == "QLinearConv" || op == "CONV_2D" ||
          op == "DEPTHWISE_CONV_2D" || op == "TRANSPOSE_CONV");
}

/// A convolution without padding, as a product of matrices.
Tensor convolve_patches(const Tensor& x, const Tensor& weight, const Window& window,
                        int64_t groups) {
  const Dims shape(weight.shape());
  const Tensor patches = extract_patches(x, shape.sub(2).to_vector(), window);
  const Tensor size = shape_part(patches, shape.size());
  const Tensor batch = size_of(x, 0);
  const int64_t depth = product(shape.sub(1));
  const Tensor sums = matmul(reshape(weight, {groups, shape[0] / groups, depth}),
                             reshape(patches, joined({batch, groups, depth, prod(size)})));
  return reshape(sums, joined({batch, shape[0], size}));
}

Form conv_form(const Export& e) {
  const std::optional<size_t> axes = spatial_axes(e);
  if (!axes) return custom_form(e);
  const ExplicitWindow sliding =
      sliding_of(e, *axes, spatial_size(e.input(0), *axes), spatial_size(e.input(1), *axes));
  if (sums_integers(e) && ir::type_of(e.input(1)).is_static()) {
    const Tensor sums = convolve_patches(
        pad_image(e.input(), sliding.before, sliding.after), e.input(1),
        {.strides = sliding.strides, .dilations = sliding.dilations}, e.integer("groups"));
    return ops::ensure_shape(sums, *e.type().shape);
  }
  const Padded x = padded(e.input(), sliding, {});
  return e.emit({"Conv", x.attributes.with("group", e.integer("groups"))}, {x.image, e.input(1)});
}

/// Without pads, ConvTranspose gives every place that a window touches.
Form conv_transpose_form(const Export& e) {
  const std::optional<size_t> axes = spatial_axes(e);
  if (!axes) return custom_form(e);
  const Tensor& size = e.input(2);
  if (sums_integers(e)) {  // Its sums are exact up to 2^24.
    const Tensors narrow{astype(e.input(0), DType::kFloat32), astype(e.input(1), DType::kFloat32),
                         size};
    return astype(ops::kConvTranspose(narrow, e.node.attributes), DType::kFloat64);
  }
  const ExplicitWindow sliding = sliding_of(e, *axes, size, spatial_size(e.input(1), *axes));
  const Tensor touched =
      (spatial_size(e.input(), *axes) - 1) * Tensor::from(sliding.strides) + sliding.reach;
  const Tensor excess = touched - sliding.before - size;
  const ir::Attributes attributes = sliding.attributes().with("group", e.integer("groups"));
  const Tensors operands{e.input(0), e.input(1)};
  const Tensor fits = all((sliding.before >= 0) & (-excess < Tensor::from(sliding.strides)));
  const std::optional<Dims> pads = ir::known_ints(joined({sliding.before, maximum(excess, 0)}));
  const std::optional<Dims> extra = ir::known_ints(maximum(-excess, 0));
  if (pads && extra && ir::known_ints(fits) == Dims{1}) {
    return e.emit({"ConvTranspose", attributes.with("pads", *pads).with("output_padding", *extra)},
                  operands);
  }
  const ir::Type whole{e.type().dtype, join(e.type().shape->sub(0, 2), Dims(*axes, kUnknown))};
  const Tensor result =
      pad_image(e.emit({"ConvTranspose", attributes}, operands, whole), -sliding.before, -excess);
  return ops::ensure_shape(result, *e.type().shape);
}

/// The cotangent slides over the image as a filter would, with examples and channels exchanged, and
/// strides and dilations too.
Form conv_weight_grad_form(const Export& e) {
  const std::optional<size_t> axes = spatial_axes(e);
  if (!axes) return custom_form(e);
  const int64_t groups = e.integer("groups");
  const Tensor& x = e.input(0);
  const Tensor size = spatial_size(x, *axes);
  const ExplicitWindow sliding = sliding_of(e, *axes, size, e.input(2));
  const Tensor examples = size_of(x, 0);
  const Tensor channels = truncate_divide(size_of(x, 1), groups);
  const Tensor grouped = swapaxes(reshape(x, joined({examples, groups, channels, size})), 0, 2);
  const Tensor image = reshape(grouped, joined({channels, examples * groups, size}));
  const Tensor touched =
      (spatial_size(e.input(1), *axes) - 1) * Tensor::from(sliding.strides) + sliding.reach;
  const Tensor filter = ops::ensure_shape(e.input(1), Dims(*axes + 2, kUnknown));
  const Tensor sums = conv(pad_image(image, sliding.before, touched - sliding.before - size),
                           swapaxes(filter, 0, 1),
                           {.strides = sliding.dilations, .dilations = sliding.strides}, groups);
  return ops::ensure_shape(swapaxes(sums, 0, 1), *e.type().shape);
}

ExplicitWindow pool_sliding(const Export& e) {
  const auto& kernel = e.node.attributes.get<Dims>("kernel");
  return sliding_of(e, kernel.size(), spatial_size(e.input(), kernel.size()),
                    Tensor::from(kernel.to_vector()));
}

Padded pooled_input(const Export& e, const ExplicitWindow& sliding, double value) {
  const auto& kernel = e.node.attributes.get<Dims>("kernel");
  Padded x = padded(e.input(), sliding, kernel, value);
  x.attributes = x.attributes.with("kernel_shape", kernel);
  return x;
}

Form max_pool_form(const Export& e) {
  const Padded x = pooled_input(e, pool_sliding(e), -HUGE_VAL);
  return e.emit({"MaxPool", x.attributes}, {x.image});
}

/// Where in the flattened input each window's largest element lies.
Tensor maximum_places(const Export& e, const ir::Type& pooled) {
  const ExplicitWindow sliding = pool_sliding(e);
  const Padded x = pooled_input(e, sliding, -HUGE_VAL);
  Tensor places = e.emit({"MaxPool", x.attributes}, {x.image},
                         ir::Types{pooled, {DType::kInt64, pooled.shape}})[1];
  if (ir::value_of(x.image) == ir::value_of(e.input())) return places;
  const Tensor numbers = reshape(arange(0, size_of(e.input())), shape_of(e.input()));
  return take(ravel(pad_image(numbers, sliding.before, sliding.after)), places);
}

Form max_select_form(const Export& e) {
  return take(ravel(e.input(1)), maximum_places(e, e.type()));
}

Form max_unpool_form(const Export& e) {
  const Tensor places = maximum_places(e, ir::type_of(e.input(1)));
  const Tensor empty = zeros(size_of(e.input()), e.type().dtype);
  return reshape(scatter(empty, places, e.input(1), 0, Combine::kAdd), shape_of(e.input()));
}

Form sum_pool_form(const Export& e) {
  const Padded x = pooled_input(e, pool_sliding(e), 0);
  return e.emit({"AveragePool", x.attributes.with("count_include_pad", 1)}, {x.image}) *
         product(e.node.attributes.get<Dims>("kernel"));
}

Form sum_unpool_form(const Export& e) {
  const ir::Attributes& attributes = e.node.attributes;
  const auto list = [&](std::string_view name) { return attributes.get<Dims>(name).to_vector(); };
  const Window window{list("strides"),
                      list("dilations"),
                      list("before"),
                      list("after"),
                      static_cast<Padding>(e.integer("padding")),
                      attributes.flag("ceil_mode")};
  const Tensor planes = shape_part(e.input(), 0, 2);
  const Tensor size = spatial_size(e.input(), list("kernel").size());
  const Tensor spread =
      conv_transpose(reshape(e.input(), joined({prod(planes), 1, size})),
                     ones(joined({1, 1, list("kernel")}), e.type().dtype), e.input(1), window);
  return reshape(spread, joined({planes, e.input(1)}));
}

/// LayerNormalization has its statistics in f32, whatever the input.
Form standardize_form(const Export& e) {
  if (e.type().dtype != DType::kFloat32) return e.expanded();
  const Tensors results =
      e.emit({"LayerNormalization", e.node.attributes}, {e.input(), ones(size_of(e.input(), -1))},
             ir::Types{e.type(0), e.type(1), e.type(1)});
  return Tensors{results[0], results[2]};
}

/// Whether the only part of a sequence that anything reads is its last step.
bool only_last_is_read(const ir::Value* sequence, const passes::Uses& uses) {
  return std::ranges::all_of(uses.of(sequence), [&](const ir::Node* reader) {
    return reader != nullptr && reader->is(ops::kTake) && reader->attributes.integer("axis") == 0 &&
           Match(reader->inputs[1]).ints() == Dims{-1};
  });
}

/// A recurrent op's input, weight and bias, taken back out of their product.
struct Projection {
  Tensor x;
  Tensor weight;
  Tensor bias;
};

Projection projection_of(const Tensor& projected, int64_t width) {
  const auto has_rank = [](Match value, size_t rank) {
    return value && value->type.shape && value->type.shape->size() == rank;
  };
  Match product = ir::value_of(projected);
  Tensor bias = zeros(width);
  if (const Match sum = product.as(ops::kAdd); sum && sum[1]->type.shape == Dims{width}) {
    bias = ir::wrap(sum[1].value());
    product = sum[0];
  }
  const Match weight = product.as(ops::kMatmul)[1];
  if (has_rank(product.as(ops::kMatmul)[0], 3) && has_rank(weight, 2) &&
      weight->type.shape->back() == width) {
    return {ir::wrap(product[0].value()), transpose(ir::wrap(weight.value())), bias};
  }
  return {projected, one_hot(arange(0, width), width), zeros(width)};
}

/// ONNX's ops give no gates, and no cells but the last; a gradient needs them, and gets a loop.
Form recurrent_form(const Export& e) {
  const bool is_lstm = e.node.is(ops::kLstm);
  const int64_t hidden = e.type().shape->back();
  const passes::Uses uses(*e.node.region);
  if (e.type().dtype != DType::kFloat32 || hidden == kUnknown ||
      !uses.of(e.node.output(is_lstm ? 2 : 1)).empty() ||
      (is_lstm && !only_last_is_read(e.node.output(1), uses))) {
    return e.expanded();
  }
  const int64_t width = (is_lstm ? 4 : 3) * hidden;
  const Projection projection = projection_of(e.input(), width);
  const Tensor inner_bias = is_lstm ? zeros(width) : concatenate({zeros(2 * hidden), e.input(2)});
  const auto directed = [](const Tensor& x) { return expand_dims(x, 0); };
  Tensors operands{projection.x, directed(projection.weight), directed(e.input(1)),
                   directed(concatenate({projection.bias, inner_bias})), Tensor()};
  if (is_lstm) operands.push_back(directed(e.input(2)));
  operands.push_back(directed(e.input(3)));

  Dims steps = *e.type().shape;
  steps.insert(1, 1);
  const ir::Type last{DType::kFloat32, steps.sub(1)};
  const ir::Attributes attributes{{"hidden_size", hidden}};
  const Tensor unread = zeros(Shape());
  if (!is_lstm) {
    const Tensor states = e.emit({"GRU", attributes.with("linear_before_reset", 1)}, operands,
                                 {DType::kFloat32, steps});
    return Tensors{squeeze(states, 1), unread};
  }
  const Tensors results =
      e.emit({"LSTM", attributes}, operands, ir::Types{{DType::kFloat32, steps}, last, last});
  return Tensors{squeeze(results[0], 1), results[2], unread};
}

Form with_own_attributes(const Export& e, std::string_view type) {
  return Operator{type, e.node.attributes};
}

Form suppression_form(const Export& e) {
  const auto single = [&](size_t i) { return astype(e.input(i), DType::kFloat32); };
  return e.emit({"NonMaxSuppression"},
                {single(0), single(1), ravel(e.input(4)), ravel(single(2)), ravel(single(3))});
}

}  // namespace

void add_layers_exporters(ExporterTable& table) {
  table.add(
      Takes::kNumbers,
      {
          {ops::kBatchNorm,
           [](const Export& e) { return with_own_attributes(e, "BatchNormalization"); }},
          {ops::kConv, conv_form},
          {ops::kConvTranspose, conv_transpose_form},
          {ops::kConvWeightGrad, conv_weight_grad_form},
          {ops::kGru, recurrent_form},
          {ops::kLogSoftmax, [](const Export& e) { return with_own_attributes(e, "LogSoftmax"); }},
          {ops::kLstm, recurrent_form},
          {ops::kMaxPool, max_pool_form},
          {ops::kMaxSelect, max_select_form},
          {ops::kMaxUnpool, max_unpool_form},
          {ops::kSoftmax, [](const Export& e) { return with_own_attributes(e, "Softmax"); }},
          {ops::kStandardize, standardize_form},
          {ops::kSumPool, sum_pool_form},
          {ops::kSumUnpool, sum_unpool_form},
      });

  table.add(Takes::kAll, {{ops::kNonMaxSuppression, suppression_form}});
}

}  // namespace pullback::onnx
