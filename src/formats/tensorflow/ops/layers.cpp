// Convolutions, pools and normalisations. Our images have their channels first, and the transposes
// around each op cost nothing.
#include "formats/tensorflow/node.h"
#include "graph/all_ops.h"
#include "ops/batch_norm.h"
#include "pullback/grad.h"
#include "pullback/ops/spatial.h"

namespace pullback::tensorflow {
namespace {

/// Where a node's images have their channels, and how many spatial axes.
struct DataFormat {
  DataFormat(const TfNode& node, size_t spatial)
      : spatial(spatial),
        channels_first(node.choice("data_format", {"NHWC", "NDHWC", "NCHW", "NCDHW"}) >= 2) {}

  /// That of an op with "3D" in its name, or else that of two dimensions.
  explicit DataFormat(const TfNode& node)
      : DataFormat(node, node.definition().op.find("3D") == std::string_view::npos ? 2 : 3) {}

  [[nodiscard]] Tensor ours(const Tensor& x) const {
    return channels_first ? x : moveaxis(x, -1, 1);
  }
  [[nodiscard]] Tensor theirs(const Tensor& x) const {
    return channels_first ? x : moveaxis(x, 1, -1);
  }
  [[nodiscard]] Tensor input(const TfNode& node, size_t i = 0) const {
    return ours(node.input(i, spatial + 2));
  }
  [[nodiscard]] int64_t first_spatial() const { return channels_first ? 2 : 1; }

  /// Of a list with an entry for each axis, those for the spatial ones. The others must be
  /// `neutral`. An empty list stays empty.
  [[nodiscard]] Shape spatial_part(const Shape& all, std::string_view name,
                                   int64_t neutral = 1) const {
    if (all.empty()) return all;
    if (all.size() != spatial + 2) {
      fail("{} needs {} entries, not {}", name, spatial + 2, all.size());
    }
    if (all[0] != neutral || all[channels_first ? 1 : spatial + 1] != neutral) {
      throw Unsupported(fmt::format("{} along the batch or the channels", name));
    }
    return Dims(all).sub(first_spatial(), first_spatial() + spatial).to_vector();
  }

  size_t spatial;
  bool channels_first;
};

Window window_of(const TfNode& node, const DataFormat& layout, const Shape& strides) {
  if (strides.empty()) fail("it has no strides");
  node.require("padding");
  const std::string_view dilations = node.has("rates") ? "rates" : "dilations";
  Window window{.strides = layout.spatial_part(strides, "strides"),
                .dilations = layout.spatial_part(node.integers(dilations), dilations)};
  const size_t padding = node.choice("padding", {"VALID", "SAME", "EXPLICIT"});
  const Shape pairs = node.integers("explicit_paddings");
  if (padding == 1) window.padding = Padding::kSameUpper;
  if (padding != 2) return window;
  if (pairs.empty()) fail("it has no explicit_paddings");
  for (size_t i = 0; i < pairs.size(); ++i) {
    (i % 2 == 0 ? window.before : window.after).push_back(pairs[i]);
  }
  window.before = layout.spatial_part(window.before, "padding", 0);
  window.after = layout.spatial_part(window.after, "padding", 0);
  return window;
}

Window window_of(const TfNode& node, const DataFormat& layout) {
  return window_of(node, layout, node.integers("strides"));
}

/// From [kernel..., inputs, outputs] to [outputs, inputs, kernel...].
Tensor filter_of(const Tensor& filter, const DataFormat& layout) {
  const auto spatial = static_cast<int64_t>(layout.spatial);
  return transpose(filter, join({spatial + 1, spatial}, iota(layout.spatial)).to_vector());
}

/// From [height, width, channels, multiplier] to a filter with a group for each channel.
std::pair<Tensor, int64_t> depthwise_filter(const TfNode& node) {
  const Tensor filter = node.input(1, 4);
  if (filter.dim(2) == kUnknown) {
    throw Unsupported("a number of channels that is not known before the run");
  }
  return {reshape(transpose(filter, {2, 3, 0, 1}), joined({-1, 1, shape_part(filter, 0, 2)})),
          filter.dim(2)};
}

int64_t groups_of(int64_t channels, const Tensor& filter) {
  return channels > 0 && filter.dim(1) > 0 ? std::max<int64_t>(channels / filter.dim(1), 1) : 1;
}

TfOutputs Conv(const TfNode& node) {
  const DataFormat layout(node);
  const Tensor x = layout.input(node);
  const Tensor filter = filter_of(node.input(1, layout.spatial + 2), layout);
  const DType exact = is_float(x.dtype()) ? x.dtype() : DType::kFloat64;
  const Tensor y = conv(astype(x, exact), astype(filter, exact), window_of(node, layout),
                        groups_of(x.dim(1), filter));
  return layout.theirs(astype(y, x.dtype()));
}

TfOutputs DepthwiseConv(const TfNode& node) {
  const DataFormat layout(node);
  const auto [filter, groups] = depthwise_filter(node);
  return layout.theirs(conv(layout.input(node), filter, window_of(node, layout), groups));
}

/// Input 0 is the shape of the result or only its spatial part; in the oldest version, an image.
TfOutputs ConvBackpropInput(const TfNode& node) {
  const DataFormat layout(node);
  Tensor size = node.is("Conv3DBackpropInput") ? shape_of(node.input()) : node.input(0, 1);
  int64_t channels = kUnknown;
  if (size.dim(0) != static_cast<int64_t>(layout.spatial)) {
    channels =
        ir::known_ints(take(size, layout.channels_first ? 1 : -1)).value_or(Dims{kUnknown})[0];
    size = slice(size, layout.first_spatial(), layout.first_spatial() + layout.spatial, 0);
  }
  Tensor filter;
  int64_t groups = 1;
  if (node.is("DepthwiseConv2dNativeBackpropInput")) {
    std::tie(filter, groups) = depthwise_filter(node);
  } else {
    filter = filter_of(node.input(1, layout.spatial + 2), layout);
    groups = groups_of(channels, filter);
  }
  return layout.theirs(
      conv_transpose(layout.input(node, 2), filter, size, window_of(node, layout), groups));
}

/// Input 1 is the shape of the filter.
TfOutputs ConvBackpropFilter(const TfNode& node) {
  const DataFormat layout(node);
  const Tensor x = layout.input(node);
  const Tensor shape =
      ops::ensure_shape(node.indices(1), {static_cast<int64_t>(layout.spatial) + 2});
  const Tensor filter = zeros(shape, x.dtype());
  const Tensor ours = filter_of(filter, layout);
  const Tensor y = conv(x, ours, window_of(node, layout), groups_of(x.dim(1), ours));
  return grad(y, {filter}, {layout.input(node, 2)});
}

Tensor max_pooled(const TfNode& node, const DataFormat& layout, const Tensor& x) {
  const bool as_inputs = node.is("MaxPoolV2");
  const Shape kernel = as_inputs ? node.known_integers(1) : node.integers("ksize");
  const Shape strides = as_inputs ? node.known_integers(2) : node.integers("strides");
  return max_pool(x, layout.spatial_part(kernel, "ksize"), window_of(node, layout, strides));
}

Tensor average_pooled(const TfNode& node, const DataFormat& layout, const Tensor& x) {
  const Shape kernel = layout.spatial_part(node.integers("ksize"), "ksize");
  return average_pool(x, kernel, window_of(node, layout));
}

using Pooled = Tensor (*)(const TfNode&, const DataFormat&, const Tensor&);

template <Pooled kPooled>
TfOutputs Pool(const TfNode& node) {
  const DataFormat layout(node);
  return layout.theirs(kPooled(node, layout, layout.input(node)));
}

/// The last input is the cotangent. The first is the image, or for an average only its shape.
template <Pooled kPooled>
TfOutputs PoolGrad(const TfNode& node) {
  const DataFormat layout(node);
  const Tensor cotangent = layout.input(node, node.input_count() - 1);
  const Tensor image =
      kPooled == max_pooled ? node.input() : zeros(node.input(), cotangent.dtype());
  const Tensor x = layout.ours(ops::ensure_shape(image, Dims(layout.spatial + 2, kUnknown)));
  return layout.theirs(grad(kPooled(node, layout, x), {x}, {cotangent})[0]);
}

/// An index counts the elements of one image, or of all, with the channels last.
TfOutputs MaxPoolWithArgmax(const TfNode& node) {
  const DataFormat layout(node);
  const Tensor x = layout.input(node);
  const Shape kernel = layout.spatial_part(node.integers("ksize"), "ksize");
  const Window window = window_of(node, layout);
  const Tensor counted = shape_part(node.input(), node.flag("include_batch_in_index") ? 0 : 1);
  const Tensor places =
      broadcast_to(reshape(arange(0, prod(counted)), counted), shape_of(node.input()));
  const Tensor chosen = ops::max_select(x, layout.ours(places), kernel, window);
  return {layout.theirs(max_pool(x, kernel, window)),
          astype(layout.theirs(chosen), node.dtype("Targmax", DType::kInt64))};
}

TfOutputs Dilation2D(const TfNode& node) {
  if (node.input(1, 3).dim(0) == kUnknown || node.input(1, 3).dim(1) == kUnknown) {
    throw Unsupported("a filter whose size is not known before the run");
  }
  const DataFormat layout(node);
  return layout.theirs(
      dilation(layout.input(node), moveaxis(node.input(1, 3), 2, 0), window_of(node, layout)));
}

/// Each patch becomes the last axis, in the order row, column, channel.
TfOutputs ExtractImagePatches(const TfNode& node) {
  const DataFormat layout(node);
  const Shape kernel = layout.spatial_part(node.integers("ksizes"), "ksizes");
  const Tensor patches = extract_patches(layout.input(node), kernel, window_of(node, layout));
  return ops::merge_from(transpose(patches, {0, 4, 5, 2, 3, 1}), 3);
}

template <Tensor (*kFunction)(const Tensor&, int64_t)>
TfOutputs move_depth(const TfNode& node) {
  const DataFormat layout(node);
  return layout.theirs(kFunction(layout.input(node), node.integer("block_size")));
}

/// The blocks of SpaceToBatch or its inverse, and the amounts that are padded or cropped.
struct BatchBlocks {
  explicit BatchBlocks(const TfNode& node) {
    const bool is_square = node.input_count() == 2;
    lengths = is_square ? Tensor::from(Shape(2, node.integer("block_size"))) : node.input(1, 1);
    const int64_t count = is_square ? 2 : node.axis_count(1);
    axes = iota(count + 1).sub(1).to_vector();
    const Tensor others = ops::early_rank(node.input()) - 1 - count;
    const Tensor given = node.indices(is_square ? 1 : 2);
    const Tensor margins = unless_negative(given, given, "a padding or crop is negative");
    const Tensor pairs = pad(margins, {1, 0}, joined({others, 0}));
    before = take(pairs, 0, 1);
    after = take(pairs, 1, 1);
  }

  Tensor lengths;
  Shape axes;
  Tensor before;
  Tensor after;
};

TfOutputs SpaceToBatch(const TfNode& node) {
  const BatchBlocks blocks(node);
  return space_to_batch(pad(node.input(), blocks.before, blocks.after), blocks.lengths,
                        blocks.axes);
}

TfOutputs BatchToSpace(const TfNode& node) {
  const BatchBlocks blocks(node);
  return pad(batch_to_space(node.input(), blocks.lengths, blocks.axes), -blocks.before,
             -blocks.after);
}

TfOutputs LRN(const TfNode& node) {
  const DataFormat layout(node);
  const int64_t size = product({2, node.integer("depth_radius", 5)}) + 1;
  return layout.theirs(
      local_response_norm(layout.input(node), size,
                          {.alpha = node.number("alpha", 1) * static_cast<double>(size),
                           .beta = node.number("beta", 0.5),
                           .bias = node.number("bias", 1)}));
}

/// Outputs 1 and 2 are the next running statistics, and the rest is kept for TensorFlow's gradient.
TfOutputs FusedBatchNorm(const TfNode& node) {
  const DataFormat layout(node, node.text("data_format", "NHWC").size() == 5 ? 3 : 2);
  const Tensor scale = node.input(1);
  const Tensor x = astype(layout.input(node), scale.dtype());
  const double momentum = 1 - node.number("exponential_avg_factor", 1);
  Tensor used_mean = node.input(3);
  Tensor used_variance = node.input(4);
  Tensor next_mean = used_mean;
  Tensor next_variance = used_variance;
  if (node.flag("is_training", true)) {
    const Tensor axes = Tensor::from(join({0}, iota(layout.spatial + 2).sub(2)).to_vector());
    const Tensor count = astype(prod(take(shape_of(x), axes)), x.dtype());
    const auto blend = [&](const Tensor& old, const Tensor& seen) {
      return momentum == 0 ? seen : old * momentum + seen * (1 - momentum);
    };
    used_mean = mean(x, axes);
    used_variance = var(x, axes);
    next_mean = blend(next_mean, used_mean);
    next_variance = blend(next_variance, used_variance * (count / maximum(count - 1, 1)));
  }
  const Tensor y = ops::batch_norm_with_momentum(
      {x, scale, node.input(2), used_mean, used_variance}, node.number("epsilon", 1e-4), momentum);
  Tensors outputs{layout.theirs(astype(y, node.input().dtype())), next_mean, next_variance,
                  identity(used_mean), identity(used_variance)};
  if (node.is("FusedBatchNormV3")) outputs.push_back(scalar(0, scale.dtype()));
  return outputs;
}

constexpr std::string_view kNormOutputs =
    "y batch_mean batch_variance reserve_space_1 reserve_space_2 reserve_space_3";

}  // namespace

void add_layers_importers(Importers& table) {
  table.add({
      {"Conv2D", Conv, &ops::kConv},
      {"Conv3D", Conv, &ops::kConv},
      {"DepthwiseConv2dNative", DepthwiseConv},
      {"Conv2DBackpropInput", ConvBackpropInput, &ops::kConvTranspose},
      {"Conv3DBackpropInput", ConvBackpropInput, &ops::kConvTranspose},
      {"Conv3DBackpropInputV2", ConvBackpropInput, &ops::kConvTranspose},
      {"DepthwiseConv2dNativeBackpropInput", ConvBackpropInput},
      {"MaxPool", Pool<max_pooled>, &ops::kMaxPool},
      {"MaxPoolV2", Pool<max_pooled>, &ops::kMaxPool},
      {"MaxPool3D", Pool<max_pooled>, &ops::kMaxPool},
      {"MaxPoolWithArgmax", MaxPoolWithArgmax, nullptr, "output argmax"},
      {"AvgPool", Pool<average_pooled>},
      {"AvgPool3D", Pool<average_pooled>},
      {"Conv2DBackpropFilter", ConvBackpropFilter},
      {"Conv3DBackpropFilterV2", ConvBackpropFilter},
      {"MaxPoolGrad", PoolGrad<max_pooled>},
      {"MaxPool3DGrad", PoolGrad<max_pooled>},
      {"AvgPoolGrad", PoolGrad<average_pooled>},
      {"AvgPool3DGrad", PoolGrad<average_pooled>},
      {"Dilation2D", Dilation2D},
      {"ExtractImagePatches", ExtractImagePatches},
      {"SpaceToDepth", move_depth<space_to_depth>},
      {"DepthToSpace", move_depth<depth_to_space>},
      {"SpaceToBatch", SpaceToBatch},
      {"SpaceToBatchND", SpaceToBatch},
      {"BatchToSpace", BatchToSpace},
      {"BatchToSpaceND", BatchToSpace},
      {"LRN", LRN},
      {"FusedBatchNorm", FusedBatchNorm, &ops::kBatchNorm, kNormOutputs},
      {"FusedBatchNormV2", FusedBatchNorm, &ops::kBatchNorm, kNormOutputs},
      {"FusedBatchNormV3", FusedBatchNorm, &ops::kBatchNorm, kNormOutputs},
  });
}

}  // namespace pullback::tensorflow
