#include "pullback/ops/init.h"

#include <cmath>

#include "ops/rules.h"
#include "pullback/ops/linalg.h"
#include "pullback/ops/matrix.h"

namespace pullback::init {
namespace {

double fan_of(const Dims& shape, Fan fan) {
  if (shape.size() < 2) return static_cast<double>(product(shape));
  const bool is_filter = shape.size() > 2;
  const auto inputs = static_cast<double>(shape[is_filter ? 1 : 0]);
  const auto outputs = static_cast<double>(shape[is_filter ? 0 : 1]);
  const double count = fan == Fan::kIn    ? inputs
                       : fan == Fan::kOut ? outputs
                                          : (inputs + outputs) / 2;
  return count * static_cast<double>(product(shape.sub(2)));
}

}  // namespace

Tensor variance_scaling(const random::Generator& generator, const Shape& shape,
                        const Scaling& scaling) {
  if (!(scaling.scale >= 0)) fail("the scale of a variance cannot be {}", scaling.scale);
  const double stddev = std::sqrt(scaling.scale / std::max(fan_of(shape, scaling.fan), 1.0));
  switch (scaling.distribution) {
    case Distribution::kUniform:
      return random::uniform(generator, shape, -std::sqrt(3) * stddev, std::sqrt(3) * stddev,
                             scaling.dtype);
    case Distribution::kTruncatedNormal: {
      constexpr double kNarrowing =
          0.8796256610342398;  // What cutting at 2 leaves of a deviation of 1.
      return random::truncated_normal(generator, shape, 0, stddev / kNarrowing, scaling.dtype);
    }
    default:
      return random::normal(generator, shape, 0, stddev, scaling.dtype);
  }
}

Tensor xavier(const random::Generator& generator, const Shape& shape, Distribution distribution,
              DType dtype) {
  return variance_scaling(generator, shape, {1, Fan::kAverage, distribution, dtype});
}

Tensor he(const random::Generator& generator, const Shape& shape, Distribution distribution,
          DType dtype) {
  return variance_scaling(generator, shape, {2, Fan::kIn, distribution, dtype});
}

Tensor orthogonal(const random::Generator& generator, const Shape& shape, double gain,
                  DType dtype) {
  if (shape.size() < 2) fail("orthogonal weights need two axes or more, not {}", to_string(shape));
  const int64_t rows = shape[0];
  const int64_t columns = product(Dims(shape).sub(1));
  const linalg::Qr parts = linalg::qr(random::normal(
      generator, {std::max(rows, columns), std::min(rows, columns)}, 0, 1, DType::kFloat64));
  // With a positive diagonal in `r`, every orthogonal matrix is as likely as any other.
  const Tensor q = where(diagonal(parts.r) < 0, -parts.q, parts.q);
  return astype(reshape(copy(rows < columns ? transpose(q) : q), shape) * gain, dtype);
}

}  // namespace pullback::init
