#include "pullback/ops/image.h"

#include <cmath>

#include "graph/all_ops.h"
#include "ops/ranked.h"
#include "ops/rules.h"
#include "ops/sampling.h"
#include "ops/shapes.h"
#include "pullback/ops/quantize.h"
#include "tensor/convert.h"

namespace pullback {
namespace {

using namespace ops;

/// How far the kernel reaches to each side.
int64_t support(Interpolation interpolation) {
  return interpolation == Interpolation::kCubic ? 2 : 1;
}

/// The weights of the pixels at `offsets` from the one before each position. Which piece of the
/// kernel applies follows from the offset, so that the slope is right at whole positions too.
Tensor kernel_weights(const Tensor& offsets, const Tensor& fractions, const Operand& stretch,
                      Interpolation interpolation, double slope) {
  const Tensor distance = where(offsets > 0, offsets - fractions, fractions - offsets) / stretch;
  if (interpolation == Interpolation::kLinear) return where(distance <= 1, 1 - distance, 0);
  const Tensor inner = ((slope + 2) * distance - (slope + 3)) * square(distance) + 1;
  const Tensor outer = slope * (distance - 1) * square(distance - 2);
  return where(distance <= 1, inner, where(distance < 2, outer, 0));
}

Taps spread(const Tensor& positions, const Tensor& reach, const Operand& stretch,
            Interpolation interpolation, double slope) {
  const Tensor column = expand_dims(positions, -1);
  const Tensor offsets = astype(arange(1 - reach, reach + 1), positions.dtype());
  return {astype(floor(column) + offsets, DType::kInt64),
          kernel_weights(offsets, column - floor(column), stretch, interpolation, slope)};
}

Tensor nearest_indices(const Tensor& positions, Rounding rounding) {
  // A scale comes from a file as a float32, so a position that misses a tie by no more than that
  // rounding is meant to be the tie.
  const Tensor ties = round(2 * positions) / 2;
  const Tensor meant =
      where(abs(positions - ties) <= (abs(positions) + 1) * 0x1p-24, ties, positions);
  const bool upward = rounding == Rounding::kHalfDown || rounding == Rounding::kUp;
  const double half = rounding == Rounding::kHalfDown || rounding == Rounding::kHalfUp ? 0.5 : 0;
  return astype(upward ? ceil(meant - half) : floor(meant + half), DType::kInt64);
}

Tensor is_inside(const Tensor& indices, const Tensor& length) {
  return (indices >= 0) & (indices < length);
}

Tensor reflected(const Tensor& indices, const Tensor& length, bool about_centers) {
  const Tensor period = maximum(2 * length - (about_centers ? 2 : 0), 1);
  const Tensor phase = indices % period;
  return where(phase < length, phase, period - phase - (about_centers ? 0 : 1));
}

/// `function` of `x` as floats, with the dtype of `x`.
Tensor as_floats(const Tensor& x, FunctionRef<Tensor(const Tensor&)> function) {
  if (is_float(x.dtype())) return astype(function(astype(x, compute_type(x.dtype()))), x.dtype());
  return saturate(function(astype(x, DType::kFloat64)), x.dtype());
}

/// `grid_sample` for floats of known rank.
Tensor sample_by_taps(const Tensor& image, const Tensor& points, const GridSampleOptions& options) {
  const int64_t spatial = image.rank() - 2;
  std::vector<Taps> axes;
  for (int64_t i = 0; i < spatial; ++i) {
    const Tensor length = size_of(image, i + 2);
    const Tensor extent = astype(length, points.dtype());
    const Tensor share = (take(points, spatial - 1 - i, -1) + 1) / 2;
    axes.push_back(taps_at(options.align_corners ? share * (extent - 1) : share * extent - 0.5,
                           length, options));
  }
  const Tensor examples = with_trailing_axes(arange(0, size_of(image, 0)), spatial);
  return moveaxis(sum(Pixels(image).weighted(examples, axes), -2), -1, 1);
}

Types bilinear_type(const Inference& in) {
  const Dims image = in.shape(0).value_or(Dims(4, kUnknown));
  const Dims grid = in.shape(1).value_or(Dims(4, kUnknown));
  if (image.size() != 4 || !ir::compatible(grid, Dims{kUnknown, kUnknown, kUnknown, 2}))
    fail("the grid {} does not fit the image {}", to_string(in.type(1)), to_string(in.type(0)));
  return {{in.common_dtype(),
           join(ir::broadcast(image.sub(0, 1), grid.sub(0, 1)), {image[1], grid[1], grid[2]})}};
}

}  // namespace

/// The usual kind of `grid_sample`: linear, on two spatial axes.
const Op ops::kBilinearSample(
    {.name = "bilinear_sample",
     .attributes = {{"outside", kInt}, {"align_corners", kInt}},
     .dtypes = kFloats,
     .infer = bilinear_type,
     .expand = [](const Tensors& in, const Attributes& attributes) -> Tensors {
       return {sample_by_taps(
           in[0], in[1],
           {Interpolation::kLinear, static_cast<Outside>(attributes.integer("outside")),
            attributes.flag("align_corners")})};
     }});

/// Takes the boxes, the scores, the overlap, the lowest score and the limit.
const Op ops::kNonMaxSuppression(
    {.name = "non_max_suppression",
     .dtypes = kFloats,
     .flags = kStopsGradient,
     .infer = [](const Inference& in) -> Types {
       in.common_dtype(0, 3);
       const Dims scores = in.shape(1).value_or(Dims(3, kUnknown));
       if (scores.size() != 3 || !ir::compatible(in.shape(0), Dims{scores[0], scores[2], 4})) {
         fail("the boxes {} do not fit the scores {}", to_string(in.type(0)),
              to_string(in.type(1)));
       }
       return {{DType::kInt64, Dims{kUnknown, 3}}};
     }});

/// Takes an array, and the indices and weights, both [positions, taps], of the slices along `axis`
/// that are added up for each position.
const Op ops::kBlend({.name = "blend",
                      .attributes = {{"axis", kInt}, {"taps", kInt}},
                      .dtypes = kFloats,
                      .infer = [](const Inference& in) -> Types {
                        std::optional<Dims> shape = in.shape(0);
                        const Dims table{kUnknown, in.attributes.integer("taps")};
                        if (!ir::compatible(in.shape(1), table) ||
                            !ir::compatible(in.shape(1), in.shape(2))) {
                          fail("cannot blend by {} and {}", to_string(in.type(1)),
                               to_string(in.type(2)));
                        }
                        if (shape) {
                          (*shape)[normalize_axis(in.attributes.integer("axis"), shape->size())] =
                              in.shape(1).value_or(table)[0];
                        }
                        return {{in.common_dtype(0, 0), shape}};
                      },
                      .expand = [](const Tensors& in, const Attributes& attributes) -> Tensors {
                        const int64_t axis = attributes.integer("axis");
                        const Tensor weights = with_trailing_axes(in[2], axes_after(in[0], axis));
                        const auto term = [&](int64_t tap) {
                          return take(in[0], take(in[1], tap, 1), axis) * take(weights, tap, 1);
                        };
                        Tensor total = term(0);
                        for (int64_t tap = 1; tap < attributes.integer("taps"); ++tap)
                          total = total + term(tap);
                        return {total};
                      }});

Tensor ops::aligned_positions(const Tensor& length, const Tensor& count, const Tensor& scale,
                              Alignment alignment) {
  const auto exact = [](const Tensor& x) { return astype(x, DType::kFloat64); };
  const Tensor outputs = exact(arange(0, count));
  if (alignment == Alignment::kCorners)
    return outputs * exact(length - 1) / exact(maximum(count - 1, 1));
  return alignment == Alignment::kOrigin ? outputs / exact(scale)
                                         : (outputs + 0.5) / exact(scale) - 0.5;
}

Tensor ops::resample(const Tensor& x, int64_t axis, const Tensor& positions, const Tensor& scale,
                     const ResizeOptions& options) {
  const Tensor length = size_of(x, axis);
  const auto read = [&](const Tensor& indices) {
    return take(x, clip(indices, 0, length - 1), axis);
  };
  if (options.interpolation == Interpolation::kNearest)
    return read(nearest_indices(positions, options.rounding));

  const int64_t reach = support(options.interpolation);
  const Tensor stretch = options.antialias ? maximum(1 / astype(scale, positions.dtype()), 1)
                                           : scalar(1, positions.dtype());
  Taps taps = spread(positions, astype(ceil(reach * stretch), DType::kInt64), stretch,
                     options.interpolation, options.cubic_slope);
  if (options.exclude_outside)
    taps.weights = where(is_inside(taps.indices, length), taps.weights, 0);
  if (options.exclude_outside || options.antialias)
    taps.weights = taps.weights / sum(taps.weights, 1, true);
  const Tensor weights = astype(taps.weights, x.dtype());
  if (!options.antialias) {
    return kBlend({x, clip(taps.indices, 0, length - 1), weights},
                  {{"axis", axis}, {"taps", 2 * reach}});
  }
  return sum(read(taps.indices) * with_trailing_axes(weights, axes_after(x, axis)),
             axis < 0 ? axis : axis + 1);
}

Tensor resize(const Tensor& x, const Ints& size, const Shape& axes, const ResizeOptions& options) {
  const Tensor counts = ensure_shape(size.tensor(), {std::ssize(axes)});
  const auto resized = [&](Tensor y) {
    // An enlarged image is largest at the last axis that is taken, so that is the outermost.
    for (size_t i = axes.size(); i-- > 0;) {
      const Tensor length = size_of(y, axes[i]);
      const Tensor count = take(counts, static_cast<int64_t>(i));
      const Tensor scale = astype(count, DType::kFloat64) / astype(length, DType::kFloat64);
      y = resample(y, axes[i], aligned_positions(length, count, scale, options.alignment), scale,
                   options);
    }
    return y;
  };
  return options.interpolation == Interpolation::kNearest ? resized(x) : as_floats(x, resized);
}

ops::Taps ops::taps_at(const Tensor& positions, const Tensor& length,
                       const GridSampleOptions& options) {
  Taps taps;
  if (options.interpolation == Interpolation::kNearest) {
    taps.indices = expand_dims(astype(round(positions), DType::kInt64), -1);
    taps.weights = ones(shape_of(taps.indices), positions.dtype());
  } else {
    const Tensor reach = scalar(support(options.interpolation), DType::kInt64);
    taps = spread(positions, reach, 1, options.interpolation, ResizeOptions().cubic_slope);
  }
  if (options.outside == Outside::kReflect)
    return {reflected(taps.indices, length, options.align_corners), taps.weights};
  if (options.outside == Outside::kZeros)
    taps.weights = where(is_inside(taps.indices, length), taps.weights, 0);
  return {clip(taps.indices, 0, length - 1), taps.weights};
}

ops::Pixels::Pixels(const Tensor& image)
    : shape_(shape_of(image)), rows_(as_matrix(moveaxis(image, 1, -1))) {}

Tensor ops::Pixels::weighted(const Tensor& examples, const std::vector<Taps>& axes) const {
  Tensor rows = expand_dims(wrap_index(examples, take(shape_, 0)), -1);
  Tensor weights = ones(1, rows_.dtype());
  for (size_t i = 0; i < axes.size(); ++i) {
    const Tensor length = take(shape_, static_cast<int64_t>(i) + 2);
    rows = merge_from(expand_dims(rows * length, -1) + expand_dims(axes[i].indices, -2), -2);
    weights = merge_from(
        expand_dims(weights, -1) * expand_dims(astype(axes[i].weights, rows_.dtype()), -2), -2);
  }
  return take(rows_, rows) * expand_dims(weights, -1);
}

Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridSampleOptions& options) {
  if (!x.has_rank() && !grid.has_rank()) {
    return once_ranked({x, grid}, x.dtype(),
                       [=](const Tensors& in) { return grid_sample(in[0], in[1], options); });
  }
  const int64_t spatial = (x.has_rank() ? x : grid).rank() - 2;
  if (spatial < 1) fail("grid_sample takes an image, not {}", to_string(ir::type_of(x)));
  const Tensor image = ensure_shape(x, Dims(spatial + 2, kUnknown));
  const Tensor points = ensure_shape(astype(grid, compute_type(grid.dtype())),
                                     join(Dims(spatial + 1, kUnknown), {spatial}));
  return as_floats(image, [&](const Tensor& floats) {
    if (spatial != 2 || options.interpolation != Interpolation::kLinear ||
        floats.dtype() != points.dtype())
      return sample_by_taps(floats, points, options);
    return kBilinearSample({floats, points}, {{"outside", static_cast<int64_t>(options.outside)},
                                              {"align_corners", options.align_corners}});
  });
}

Tensor non_max_suppression(const Tensor& boxes, const Tensor& scores,
                           const SuppressionOptions& options) {
  return kNonMaxSuppression({boxes, scores, scalar(options.overlap, scores.dtype()),
                             scalar(options.min_score.value_or(-HUGE_VAL), scores.dtype()),
                             scalar(options.limit.value_or(INT64_MAX), DType::kInt64)});
}

}  // namespace pullback
