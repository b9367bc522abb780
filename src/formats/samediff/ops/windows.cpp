// Convolutions, pools and other windows that slide over images.
#include "formats/samediff/node.h"
#include "graph/all_ops.h"
#include "ops/rules.h"
#include "ops/shapes.h"
#include "pullback/ops/layers.h"
#include "pullback/ops/spatial.h"

namespace pullback::samediff {
namespace {

using namespace ops;

/// Input `i` as [outputs, inputs, kernel...], from the order that the last argument names.
Tensor filter(const SdNode& node, size_t i, size_t rank) {
  enum WeightsFormat : std::uint8_t { kKernelFirst, kKernelLast, kKernelBetween };
  Tensor weight = ensure_shape(node.input_like_first(i), Dims(rank + 2, kUnknown));
  switch (const int64_t order = node.integer(4 * rank + 2, kKernelFirst)) {
    case kKernelFirst:
      return moveaxis(moveaxis(weight, -2, 0), -1, 0);
    case kKernelLast:
      return weight;
    case kKernelBetween:
      return moveaxis(weight, -1, 1);
    default:
      fail("there is no order of weights number {}", order);
  }
}

/// The arguments of an op with a window of `rank` axes: its size, strides, padding and dilations,
/// the mode of padding, and then, after `skipped` others, whether the channels come last.
struct WindowArguments {
  WindowArguments(const SdNode& node, size_t rank, size_t skipped = 0)
      : kernel(node.integers(0, rank)),
        window{.strides = node.integers(rank, rank), .dilations = node.integers(3 * rank, rank)},
        channels_last(node.integer(4 * rank + 1 + skipped, 0) != 0) {
    enum Mode : std::uint8_t { kValid, kSame, kCausal };
    const int64_t mode = node.integer(4 * rank);
    const Shape padding = node.integers(2 * rank, rank);
    if (skipped > 0) node.ignore(kIntegers, 4 * rank + 1);  // Only an average uses it.
    if (mode == kValid) {
      window.before = window.after = padding;
    } else if (mode == kSame) {
      window.padding = Padding::kSameUpper;
    } else if (mode == kCausal && rank == 1) {
      const int64_t width = filter(node, 1, rank).dim(2);
      if (width == kUnknown) fail("the width of its filter is not known before the run");
      window.before = {product({width - 1, window.dilations[0]})};
    } else {
      fail("there is no mode of padding number {}", mode);
    }
    image = ensure_shape(node.input(), Dims(rank + 2, kUnknown));
    if (channels_last) image = moveaxis(image, -1, 1);
  }

  /// An image of ours as the op gives it, with a bias if that is defined.
  [[nodiscard]] Tensor result(const Tensor& y, const Tensor& bias = {}) const {
    const Tensor sum = bias.defined() ? y + with_trailing_axes(ravel(bias), axes_after(y, 1)) : y;
    return channels_last ? moveaxis(sum, 1, -1) : sum;
  }

  Shape kernel;
  Window window;
  bool channels_last;
  Tensor image;  ///< With the channels first.
};

template <size_t kRank>
OpOutputs Conv(const SdNode& node) {
  const WindowArguments sliding(node, kRank);
  return sliding.result(conv(sliding.image, filter(node, 1, kRank), sliding.window),
                        node.optional_input(2));
}

Tensor depthwise(const SdNode& node, const WindowArguments& sliding) {
  const Tensor weight = swapaxes(filter(node, 1, 2), 0, 1);
  if (weight.dim(0) == kUnknown) fail("its number of channels is not known before the run");
  return conv(sliding.image,
              reshape(weight, joined({-1, 1, size_of(weight, 2), size_of(weight, 3)})),
              sliding.window, weight.dim(0));
}

OpOutputs DepthwiseConv(const SdNode& node) {
  const WindowArguments sliding(node, 2);
  return sliding.result(depthwise(node, sliding), node.optional_input(2));
}

/// Either of the pointwise weights and the bias may be left out.
OpOutputs SeparableConv(const SdNode& node) {
  const WindowArguments sliding(node, 2);
  const Tensor y = depthwise(node, sliding);
  if (!node.has_input(2) || node.input(2).rank() != 4) {
    return sliding.result(y, node.optional_input(2));
  }
  return sliding.result(conv(y, filter(node, 2, 2)), node.optional_input(3));
}

template <size_t kRank>
OpOutputs Deconv(const SdNode& node) {
  const WindowArguments sliding(node, kRank);
  const Window& window = sliding.window;
  const Tensor weight = filter(node, 1, kRank);
  const auto spatial = [](const Tensor& x) { return slice(shape_of(x), 2, INT64_MAX, 0); };
  const Tensor strides = Tensor::from(window.strides);
  Tensor size = spatial(sliding.image) * strides;
  if (window.padding == Padding::kExplicit) {
    const Tensor span = (spatial(weight) - 1) * Tensor::from(window.dilations) + 1;
    size = size - strides + span - 2 * Tensor::from(window.before);
  }
  return sliding.result(conv_transpose(sliding.image, weight, size, window),
                        node.optional_input(2));
}

template <size_t kRank>
OpOutputs MaxPool(const SdNode& node) {
  const WindowArguments sliding(node, kRank, 1);
  return sliding.result(max_pool(sliding.image, sliding.kernel, sliding.window));
}

template <size_t kRank>
OpOutputs AveragePool(const SdNode& node) {
  const WindowArguments sliding(node, kRank, 1);
  const bool counts_padding = node.integer(4 * kRank + 1, 0) != 0;
  return sliding.result(
      average_pool(sliding.image, sliding.kernel, sliding.window, counts_padding));
}

/// The indices count through each example as it is laid out.
OpOutputs MaxPoolWithIndices(const SdNode& node) {
  const WindowArguments sliding(node, 2, 1);
  const Tensor& x = sliding.image;
  const Tensor pixels = max_pool_indices(x, sliding.kernel, sliding.window);
  const Tensor channels = positions_along(x, 1);
  return {
      sliding.result(max_pool(x, sliding.kernel, sliding.window)),
      sliding.result(sliding.channels_last ? pixels * size_of(x, 1) + channels
                                           : channels * size_of(x, 2) * size_of(x, 3) + pixels)};
}

OpOutputs ImageToColumns(const SdNode& node) {
  if (node.real(0, 0) != 0) fail("it pads with another value than zero");
  const WindowArguments sliding(node, 2, 2);
  return extract_patches(sliding.image, sliding.kernel, sliding.window);
}

/// Takes the strides, the padding, the size of the image and the dilations.
OpOutputs ColumnsToImage(const SdNode& node) {
  node.ignore(kIntegers, 8);  // A mode of padding, which ND4J does not read either.
  const Shape padding = node.integers(2, 2);
  return fold_patches(node.input(), node.integers(4, 2),
                      {node.integers(0, 2), node.integers(6, 2), padding, padding});
}

Padding same_if(int64_t flag) { return flag != 0 ? Padding::kSameUpper : Padding::kExplicit; }

OpOutputs ImagePatches(const SdNode& node) {
  const Window window{.strides = node.integers(2, 2),
                      .dilations = node.integers(4, 2),
                      .padding = same_if(node.integer(6))};
  const Tensor patches = extract_patches(channels_first(node.input()), node.integers(0, 2), window);
  return merge_from(transpose(patches, {0, 4, 5, 2, 3, 1}), 3);
}

/// The rates and the strides have an entry for each of the image's four axes.
OpOutputs Dilation(const SdNode& node) {
  for (const size_t of_batch_or_channels : {1, 4, 5, 8})
    node.ignore(kIntegers, of_batch_or_channels);
  const Window window{.strides = node.integers(6, 2),
                      .dilations = node.integers(2, 2),
                      .padding = same_if(node.integer(0))};
  return channels_last(
      dilation(channels_first(node.input()), moveaxis(node.input(1), -1, 0), window));
}

/// The channels come last, and the argument is how far the window reaches to each side.
OpOutputs ResponseNorm(const SdNode& node) {
  const int64_t size = product({2, node.integer(0)}) + 1;
  const ResponseNormOptions options{node.real(1) * static_cast<double>(size), node.real(2),
                                    node.real(0)};
  return channels_last(local_response_norm(channels_first(node.input()), size, options));
}

template <size_t kRank>
OpOutputs Upsample(const SdNode& node) {
  // The constructor that takes one scale saves nothing else, and means the channels to come first.
  const bool has_one_scale = node.integer_count() == 1;
  node.ignore(kIntegers, kRank + 1);  // Java code for three axes adds one that ND4J does not read.
  const int64_t first = node.integer(kRank, has_one_scale ? 1 : 0) != 0 ? 2 : 1;
  Tensor x = node.input();
  for (size_t i = 0; i < kRank; ++i) {
    x = repeat_each(x, node.integer(has_one_scale ? 0 : i), first + static_cast<int64_t>(i));
  }
  return x;
}

template <Tensor (*kMove)(const Tensor&, int64_t)>
OpOutputs MoveBlocks(const SdNode& node) {
  if (node.integer(1) == 0) return kMove(node.input(), node.integer(0));
  return channels_last(kMove(channels_first(node.input()), node.integer(0)));
}

/// `x` with the margins of its two spatial axes added, or with a negative `sign` removed.
Tensor with_margins(const SdNode& node, const Tensor& x, int64_t sign) {
  const Tensor margins = pad(reshape(node.indices(1), {2, 2}) * sign, {1, 0}, {1, 0});
  return pad(x, take(margins, 0, 1), take(margins, 1, 1));
}

Shape blocks_of(const SdNode& node) {
  if (node.integer(1, node.integer(0)) != node.integer(0)) fail("its blocks are not square");
  return {node.integer(0), node.integer(0)};
}

OpOutputs SpaceToBatch(const SdNode& node) {
  return space_to_batch(with_margins(node, node.input(), 1), blocks_of(node), {1, 2});
}

OpOutputs BatchToSpace(const SdNode& node) {
  return with_margins(node, batch_to_space(node.input(), blocks_of(node), {1, 2}), -1);
}

}  // namespace

void add_windows_importers(Importers& table) {
  table.add({
      {"conv1d", Conv<1>, &ops::kConv},
      {"conv2d", Conv<2>, &ops::kConv},
      {"conv3dnew", Conv<3>, &ops::kConv},
      {"depthwise_conv2d", DepthwiseConv},
      {"sconv2d", SeparableConv},
      {"deconv2d", Deconv<2>, &ops::kConvTranspose},
      {"deconv3d", Deconv<3>, &ops::kConvTranspose},
      {"maxpool2d", MaxPool<2>, &ops::kMaxPool},
      {"maxpool3dnew", MaxPool<3>, &ops::kMaxPool},
      {"avgpool2d", AveragePool<2>},
      {"avgpool3dnew", AveragePool<3>},
      {"max_pool_with_argmax", MaxPoolWithIndices},
      {"im2col", ImageToColumns},
      {"col2im", ColumnsToImage},
      {"extract_image_patches", ImagePatches},
      {"dilation2d", Dilation},
      {"lrn", ResponseNorm},
      {"upsampling2d", Upsample<2>},
      {"upsampling3d", Upsample<3>},
      {"space_to_depth", MoveBlocks<space_to_depth>},
      {"depth_to_space", MoveBlocks<depth_to_space>},
      {"space_to_batch", SpaceToBatch},
      {"batch_to_space", BatchToSpace},
  });
}

}  // namespace pullback::samediff
