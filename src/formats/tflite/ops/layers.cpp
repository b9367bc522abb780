// Products, convolutions, pools, norms and resizing.
#include "formats/tflite/ops/layers.h"

#include "graph/all_ops.h"
#include "pullback/ops/image.h"
#include "pullback/ops/math.h"

namespace pullback::tflite {

FusedActivation activation_of(const LiteNode& node) {
  return static_cast<FusedActivation>(node.choice("activation", kFusedActivationCount));
}

Tensor activate(const Tensor& x, FusedActivation activation) {
  switch (activation) {
    case FusedActivation::kRelu:
      return is_float(x.dtype()) ? relu(x) : maximum(x, 0);
    case FusedActivation::kReluN1To1:
      return clip(x, -1, 1);
    case FusedActivation::kRelu6:
      return relu6(x);
    case FusedActivation::kTanh:
      return tanh(x);
    case FusedActivation::kSignBit:
      return astype(x < 0, x.dtype());
    case FusedActivation::kNone:
      break;
  }
  return x;
}

Window window_of(const LiteNode& node, size_t spatial) {
  Window window{.strides = {node.integer("stride_h"), node.integer("stride_w")}};
  if (spatial == 3) window.strides.insert(window.strides.begin(), node.integer("stride_d"));
  if (node.choice("padding", 2) == 0) window.padding = Padding::kSameUpper;
  return window;
}

int64_t channels_of(const LiteNode& node) {
  const int64_t known = node.input(0, 4).dim(3);
  const Dims& declared = node.input_def().signature;
  return known == kUnknown && declared.size() == 4 ? declared[3] : known;
}

namespace {

Window dilated_window(const LiteNode& node, size_t spatial = 2) {
  Window window = window_of(node, spatial);
  if (spatial == 3) window.dilations = {node.integer("dilation_d", 1)};
  window.dilations.push_back(node.integer("dilation_h", 1));
  window.dilations.push_back(node.integer("dilation_w", 1));
  return window;
}

/// A convolution's result with the input `bias` and the activation, in the file's layout.
Tensor finish_image(const LiteNode& node, Tensor y, size_t bias) {
  if (node.has_input(bias)) y = y + ops::with_trailing_axes(node.input(bias, 1), y.rank() - 2);
  return channels_last(activate(y, activation_of(node)));
}

OpOutputs Conv2d(const LiteNode& node) {
  const Tensor filter = channels_first(node.input(1, 4));
  const int64_t groups =
      filter.dim(1) > 0 ? std::max<int64_t>(channels_of(node) / filter.dim(1), 1) : 1;
  return finish_image(
      node, conv(channels_first(node.input(0, 4)), filter, dilated_window(node), groups), 2);
}

/// The filter is [1, height, width, outputs].
OpOutputs DepthwiseConv2d(const LiteNode& node) {
  const Tensor filter = transpose(node.input(1, 4), {3, 0, 1, 2});
  const int64_t multiplier = node.integer("depth_multiplier");
  int64_t groups = channels_of(node);
  if (groups == kUnknown && multiplier > 0 && filter.dim(0) > 0)
    groups = filter.dim(0) / multiplier;
  if (groups == kUnknown) throw Unsupported("channels that are not known before the run");
  return finish_image(
      node, conv(channels_first(node.input(0, 4)), filter, dilated_window(node), groups), 2);
}

OpOutputs Conv3d(const LiteNode& node) {
  const Tensor filter = transpose(node.input(1, 5), {4, 3, 0, 1, 2});
  return finish_image(node, conv(channels_first(node.input(0, 5)), filter, dilated_window(node, 3)),
                      2);
}

// A transposed convolution takes the shape of its result, the filter, the image and the bias.

OpOutputs TransposeConv(const LiteNode& node) {
  const Tensor filter = transpose(node.input(1, 4), {3, 0, 1, 2});
  return finish_image(node,
                      conv_transpose(channels_first(node.input(2, 4)), filter,
                                     slice(node.indices(0), 1, 3, 0), window_of(node)),
                      3);
}

OpOutputs Conv3dTranspose(const LiteNode& node) {
  const Tensor filter = transpose(node.input(1, 5), {4, 3, 0, 1, 2});
  return finish_image(node,
                      conv_transpose(channels_first(node.input(2, 5)), filter,
                                     slice(node.indices(0), 1, 4, 0), dilated_window(node, 3)),
                      3);
}

/// Unless the axes are kept, the input is cut into rows as long as those of the weights.
OpOutputs FullyConnected(const LiteNode& node) {
  static_cast<void>(node.choice("weights_format", 1));
  const Tensor weights = node.input(1, 2);
  Tensor x = node.input();
  const bool is_rows = x.has_rank() && x.rank() == 2 && x.dim(1) == weights.dim(1);
  if (!node.flag("keep_num_dims") && !is_rows) x = reshape(x, joined({-1, size_of(weights, 1)}));
  Tensor y = matmul(x, transpose(weights));
  if (node.has_input(2)) {
    const Tensor bias = node.input(2);
    y = y + (bias.has_rank() && bias.rank() == 1 ? bias : ravel(bias));
  }
  return activate(y, activation_of(node));
}

OpOutputs BatchMatmul(const LiteNode& node) {
  const auto operand = [&](size_t i, std::string_view adjoint) {
    const Tensor x = node.input(i);
    // Narrow integers without a scale are summed in the type of the output.
    const Tensor wide = is_float(x.dtype()) ? x : astype(x, node.output_dtype());
    return node.flag(adjoint) ? swapaxes(wide, -1, -2) : wide;
  };
  return matmul(operand(0, "adj_x"), operand(1, "adj_y"));
}

Tensor largest(const Tensor& x, const Shape& kernel, const Window& window) {
  return max_pool(x, kernel, window);
}
Tensor average(const Tensor& x, const Shape& kernel, const Window& window) {
  return average_pool(x, kernel, window);
}
/// The gradient of a window of zeros is zero.
Tensor root_mean_square(const Tensor& x, const Shape& kernel, const Window& window) {
  const Tensor squares = average_pool(square(x), kernel, window);
  return where(equal(squares, 0), 0, sqrt(where(equal(squares, 0), 1, squares)));
}

template <Tensor (*kPool)(const Tensor&, const Shape&, const Window&)>
OpOutputs Pool2d(const LiteNode& node) {
  const Shape kernel{node.integer("filter_height"), node.integer("filter_width")};
  const Tensor y = kPool(channels_first(node.input(0, 4)), kernel, window_of(node));
  return channels_last(activate(y, activation_of(node)));
}

OpOutputs Softmax(const LiteNode& node) {
  const auto beta = node.option<float>("beta");
  return softmax(beta == 1 ? node.input() : node.input() * beta);
}

OpOutputs LogSoftmax(const LiteNode& node) { return log_softmax(node.input()); }

/// A length counts as 1e-6 at least.
OpOutputs L2Normalization(const LiteNode& node) {
  const Tensor x = node.input();
  return activate(x * rsqrt(maximum(sum(square(x), -1, true), 1e-12)), activation_of(node));
}

OpOutputs LocalResponseNormalization(const LiteNode& node) {
  const auto number = [&](std::string_view name) -> tensorflow::NamedAttribute {
    return {name, std::vector{node.option<float>(name)}};
  };
  return node.as_tensorflow(
      {node.attribute("depth_radius"), number("bias"), number("alpha"), number("beta")});
}

OpOutputs ResizeBilinear(const LiteNode& node) {
  const bool corners = node.flag("align_corners");
  const bool centers = node.flag("half_pixel_centers");
  if (corners && centers) fail("align_corners and half_pixel_centers exclude each other");
  node.ignore({"new_height", "new_width"});  // The size has been an input since the first release.
  const Alignment alignment = corners   ? Alignment::kCorners
                              : centers ? Alignment::kCenters
                                        : Alignment::kOrigin;
  return resize(node.input(0, 4), node.indices(1), {1, 2}, {.alignment = alignment});
}

OpOutputs ResizeNearestNeighbor(const LiteNode& node) {
  const auto flag = [&](std::string_view name) -> tensorflow::NamedAttribute {
    return {name, Shape{node.flag(name) ? 1 : 0}};
  };
  return node.as_tensorflow({flag("align_corners"), flag("half_pixel_centers")});
}

OpOutputs MoveDepth(const LiteNode& node) {
  return node.as_tensorflow({node.attribute("block_size")});
}

constexpr std::string_view kConv3dSlots =
    "padding stride_d stride_w stride_h activation dilation_d dilation_w dilation_h";
constexpr std::string_view kPoolSlots =
    "padding stride_w stride_h filter_width filter_height activation";

}  // namespace

void add_layers_importers(LiteImporters& table) {
  table.add({
      {"FULLY_CONNECTED", FullyConnected, nullptr,
       "activation weights_format keep_num_dims asymmetric_quantize_inputs quantized_bias_type"},
      {"BATCH_MATMUL", BatchMatmul, &ops::kMatmul, "adj_x adj_y asymmetric_quantize_inputs"},
      {"CONV_2D", Conv2d, &ops::kConv,
       "padding stride_w stride_h activation dilation_w dilation_h quantized_bias_type"},
      {"DEPTHWISE_CONV_2D", DepthwiseConv2d, nullptr,
       "padding stride_w stride_h depth_multiplier activation dilation_w dilation_h"},
      {"TRANSPOSE_CONV", TransposeConv, &ops::kConvTranspose,
       "padding stride_w stride_h activation quantized_bias_type"},
      {"CONV_3D", Conv3d, &ops::kConv, kConv3dSlots},
      {"CONV_3D_TRANSPOSE", Conv3dTranspose, &ops::kConvTranspose, kConv3dSlots},
      {"MAX_POOL_2D", Pool2d<largest>, &ops::kMaxPool, kPoolSlots},
      {"AVERAGE_POOL_2D", Pool2d<average>, nullptr, kPoolSlots},
      {"L2_POOL_2D", Pool2d<root_mean_square>, nullptr, kPoolSlots},
      {"SOFTMAX", Softmax, &ops::kSoftmax, "beta"},
      {"LOG_SOFTMAX", LogSoftmax, &ops::kLogSoftmax},
      {"L2_NORMALIZATION", L2Normalization, nullptr, "activation"},
      {"LOCAL_RESPONSE_NORMALIZATION", LocalResponseNormalization, nullptr,
       "depth_radius bias alpha beta", "LRN"},
      {"RESIZE_BILINEAR", ResizeBilinear, nullptr,
       "new_height new_width align_corners half_pixel_centers"},
      {"RESIZE_NEAREST_NEIGHBOR", ResizeNearestNeighbor, nullptr,
       "align_corners half_pixel_centers", "ResizeNearestNeighbor"},
      {"SPACE_TO_DEPTH", MoveDepth, nullptr, "block_size", "SpaceToDepth"},
      {"DEPTH_TO_SPACE", MoveDepth, nullptr, "block_size", "DepthToSpace"},
      same_as("SPACE_TO_BATCH_ND", "SpaceToBatchND"),
      same_as("BATCH_TO_SPACE_ND", "BatchToSpaceND"),
  });
}

}  // namespace pullback::tflite
