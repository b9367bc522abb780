// MediaPipe's custom ops. Their own kernels mostly take one picture, and these take a batch.
#include <cstring>

#include "formats/tflite/custom_options.h"
#include "formats/tflite/ops/layers.h"
#include "pullback/ops/image.h"
#include "pullback/ops/layers.h"

namespace pullback::tflite {
namespace {

/// The options of the convolution and the pools are a C struct of 32-bit integers.
struct WindowOptions {
  WindowOptions(const LiteNode& node, size_t count) {
    constexpr std::int32_t kSame = 1, kValid = 2;
    std::int32_t fields[6] = {};
    const std::string_view bytes = node.definition().custom_options;
    if (bytes.size() < count * sizeof(std::int32_t)) fail("its options are cut short");
    std::memcpy(fields, bytes.data(), count * sizeof(std::int32_t));
    if ((fields[0] != kSame && fields[0] != kValid) || fields[1] < 1 || fields[2] < 1 ||
        fields[5] < 0 || fields[5] >= kFusedActivationCount) {
      fail("its options are damaged");
    }
    window = {.strides = {fields[2], fields[1]},
              .padding = fields[0] == kSame ? Padding::kSameUpper : Padding::kExplicit};
    kernel = {fields[4], fields[3]};
    activation = static_cast<FusedActivation>(fields[5]);
  }

  Window window;
  Shape kernel;
  FusedActivation activation;
};

OpOutputs Convolution2dTransposeBias(const LiteNode& node) {
  const Window window = WindowOptions(node, 3).window;
  const Tensor x = channels_first(node.input(0, 4));
  const Tensor filter = transpose(node.input(1, 4), {3, 0, 1, 2});
  const Tensor strides = Tensor::from(window.strides);
  const Tensor gaps = stack({size_of(x, 2), size_of(x, 3)}) - 1;
  Tensor last = shape_part(filter, 2);
  // This differs from TensorFlow's size if a length is no multiple of the stride.
  if (window.padding == Padding::kSameUpper) last = minimum(last, gaps % strides + 1);
  const Tensor y = conv_transpose(x, filter, gaps * strides + last, window);
  return channels_last(y + ops::with_trailing_axes(node.input(2, 1), 2));
}

/// Where each window of `pooled` begins along `axis` of the whole image, which has this `length`.
Tensor window_starts(const Tensor& pooled, int64_t axis, const Tensor& length,
                     const WindowOptions& options) {
  const int64_t stride = options.window.strides[axis - 2];
  const Tensor reach = (size_of(pooled, axis) - 1) * stride + options.kernel[axis - 2];
  return ops::positions_along(pooled, axis) * stride - floor_divide(maximum(reach - length, 0), 2);
}

/// The second output is each maximum's place in its window, plus 0.1 so that it survives float16.
OpOutputs MaxPoolingWithArgmax2d(const LiteNode& node) {
  const WindowOptions options(node, 6);
  const Tensor x = channels_first(node.input(0, 4));
  const Tensor y = max_pool(x, options.kernel, options.window);
  const Tensor places = max_pool_indices(x, options.kernel, options.window);
  const Tensor width = size_of(x, 3);
  const Tensor rows = floor_divide(places, width) - window_starts(y, 2, size_of(x, 2), options);
  const Tensor columns = places % width - window_starts(y, 3, width, options);
  return {channels_last(activate(y, options.activation)),
          channels_last(astype(rows * options.kernel[1] + columns, x.dtype()) + 0.1)};
}

/// The result is as many times larger as the window is. A place outside it is skipped.
OpOutputs MaxUnpooling2d(const LiteNode& node) {
  const WindowOptions options(node, 5);
  if (options.kernel[0] < 1 || options.kernel[1] < 1) fail("its window is empty");
  const Tensor x = channels_first(node.input(0, 4));
  const Tensor within = astype(channels_first(node.input(1, 4)), DType::kInt64);
  const Tensor height = size_of(x, 2) * options.kernel[0];
  const Tensor width = size_of(x, 3) * options.kernel[1];
  const Tensor rows =
      window_starts(x, 2, height, options) + floor_divide(within, options.kernel[1]);
  const Tensor columns = window_starts(x, 3, width, options) + within % options.kernel[1];
  const Tensor is_inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width);
  const Tensor places = where(is_inside, rows * width + columns, height * width);
  const Tensor planes = shape_part(x, 0, 2);
  const Tensor flat = scatter_along_axis(zeros(joined({planes, height * width + 1}), x.dtype()),
                                         ops::merge_from(places, 2), ops::merge_from(x, 2), 2);
  return channels_last(reshape(slice(flat, 0, -1, 2), joined({planes, height, width})));
}

/// The `image` of the file read at points (x, y), which are [batch, height, width, 2] in pixels.
Tensor sample(const Tensor& image, const Tensor& points) {
  const Tensor extent = astype(stack({size_of(image, 2), size_of(image, 1)}), points.dtype());
  return channels_last(grid_sample(channels_first(image), (2 * points + 1) / extent - 1));
}

OpOutputs Resampler(const LiteNode& node) { return sample(node.input(0, 4), node.input(1, 4)); }

/// `points`, [batch, count, 2], under each 4 x 4 matrix of input 1, with its shift times `scale`.
Tensor transformed(const LiteNode& node, const Tensor& points, double scale = 1) {
  const Tensor columns = swapaxes(slice(reshape(node.input(1), {-1, 4, 4}), 0, 2, 1), 1, 2);
  const Tensor shift = slice(columns, 3, 4, 1);
  return matmul(points, slice(columns, 0, 2, 1)) + (scale == 1 ? shift : shift * scale);
}

/// A crop. The matrix maps its pixels to the image's; since version 2, by their centres.
OpOutputs TransformTensor(const LiteNode& node) {
  const Tensor image = node.input(0, 4);
  const Dims& shape = node.output_def().shape;
  if (shape.size() != 4) fail("its output must have 4 axes");
  const auto positions = [&](int64_t length) {
    return astype(arange(0, node.literal(length)), image.dtype());
  };
  const Shape plane{shape[1], shape[2]};
  const Tensor pixels = stack({broadcast_to(positions(shape[2]), plane),
                               broadcast_to(expand_dims(positions(shape[1]), 1), plane)},
                              -1);
  const double center = node.definition().version >= 2 ? 0.5 : 0;
  const Tensor points = reshape(transformed(node, reshape(pixels + center, {1, -1, 2})) - center,
                                joined({size_of(image, 0), plane, 2}));
  const Tensor last = astype(stack({size_of(image, 2), size_of(image, 1)}) - 1, image.dtype());
  return where(all((points >= 0) & (points <= last), -1, true), sample(image, points), 0);
}

/// Landmarks have two or three coordinates, of which the third stays as it is.
OpOutputs TransformLandmarks(const LiteNode& node) {
  const Tensor x = node.input();
  Tensor landmarks = x;
  double scale = 1;
  if (node.definition().version < 2) {
    const CustomOptions options(node.definition().custom_options);
    landmarks = reshape(x, joined({size_of(x, 0), -1, options.integer("dimensions", 3)}));
    scale = options.number("scale", 1);
  }
  const Tensor moved = transformed(node, slice(landmarks, 0, 2, 2), scale);
  return reshape(concatenate({moved, slice(landmarks, 2, INT64_MAX, 2)}, 2), shape_of(x));
}

/// The matrix of a crop around some landmarks, turned so that two of them lie at a given angle.
OpOutputs LandmarksToTransformMatrix(const LiteNode& node) {
  if (node.definition().version < 2) throw Unsupported("version 1");
  const CustomOptions options(node.definition().custom_options);
  const Tensor landmarks = reshape(node.input(), joined({size_of(node.input(), 0), -1, 3}));
  const auto coordinate = [&](const Shape& indices, int64_t axis) {
    return take(take(landmarks, axis, 2), Tensor::from(indices), 1);
  };
  const auto span = [&](int64_t axis) {
    return coordinate({options.integer("right_rotation_idx")}, axis) -
           coordinate({options.integer("left_rotation_idx")}, axis);
  };
  const Tensor angle = options.number("target_rotation_radians", 0) - atan2(span(1), span(0));
  const Tensor cosine = cos(angle);
  const Tensor sine = sin(angle);

  const Shape subset = options.integers("subset_idxs");
  if (subset.empty()) fail("it has no landmarks to crop around");
  const Tensor x = coordinate(subset, 0);
  const Tensor y = coordinate(subset, 1);
  // Along one axis of the turned crop: where it begins, and how long one of its pixels is.
  const auto bounds = [&](const Tensor& turned, std::string_view scale, std::string_view pixels) {
    const Tensor low = min(turned, 1, true);
    const Tensor high = max(turned, 1, true);
    const Tensor length = (high - low) * options.number(scale, 1);
    return std::pair((low + high - length) / 2, length / options.integer(pixels));
  };
  const auto [left, across] = bounds(cosine * x - sine * y, "scale_x", "output_width");
  const auto [top, down] = bounds(sine * x + cosine * y, "scale_y", "output_height");
  const Tensor zero = zeros_like(angle);
  const Tensor one = ones_like(angle);
  const Tensors rows{
      concatenate({cosine * across, sine * down, zero, cosine * left + sine * top}, 1),
      concatenate({-sine * across, cosine * down, zero, cosine * top - sine * left}, 1),
      concatenate({zero, zero, one, zero}, 1), concatenate({zero, zero, zero, one}, 1)};
  return stack(rows, 1);
}

}  // namespace

void add_mediapipe_importers(LiteImporters& table) {
  table.add(
      {
          {"Convolution2DTransposeBias", Convolution2dTransposeBias},
          {"MaxPoolingWithArgmax2D", MaxPoolingWithArgmax2d},
          {"MaxUnpooling2D", MaxUnpooling2d},
          {"Resampler", Resampler},
          {"TransformTensor", TransformTensor},
          {"TransformTensorBilinear", TransformTensor},
          {"TransformLandmarks", TransformLandmarks},
          {"Landmarks2TransformMatrix", LandmarksToTransformMatrix},
      },
      LiteFamily::kCustom);
}

}  // namespace pullback::tflite
