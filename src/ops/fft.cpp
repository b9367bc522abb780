#include "pullback/ops/fft.h"

#include "graph/all_ops.h"
#include "ops/rules.h"

namespace pullback::fft {
namespace {

using namespace ops;

int64_t complex_axis(const Tensor& x, int64_t axis) {
  if (x.has_rank()) normalize_axis(axis, std::max<int64_t>(x.rank() - 1, 0));
  return axis < 0 ? axis - 1 : axis;
}

/// A complex signal along the last axis but one, cut or padded to `length`.
Tensor signal_of(const Tensor& x, const std::optional<Operand>& length, int64_t axis) {
  Tensor signal = moveaxis(x, complex_axis(x, axis), -2);
  if (!length) return signal;
  const Tensor wanted = scalar(*length, DType::kInt64);
  const Tensor added = checked(wanted, wanted > 0, "a Fourier transform needs a positive length") -
                       size_of(signal, -2);
  const Tensor axes = arange(0, early_rank(x));
  return pad(signal, zeros_like(axes), where(equal(axes, early_rank(x) - 2), added, 0));
}

Tensor forward(const Tensor& signal) { return kFourier({signal}, {{"inverse", false}}); }

Tensor inverse(const Tensor& spectrum) {
  return kFourier({spectrum}, {{"inverse", true}}) *
         astype(1 / astype(size_of(spectrum, -2), DType::kFloat64), spectrum.dtype());
}

Tensor restored(const Tensor& signal, int64_t axis) {
  return moveaxis(signal, -2, complex_axis(signal, axis));
}

}  // namespace
}  // namespace pullback::fft

namespace pullback::ops {

using namespace fft;

/// The transform of [..., length, 2], unscaled in both directions, which makes each the other's
/// adjoint.
const Op kFourier(
    {.name = "fourier",
     .attributes = {{"inverse", kInt}},
     .dtypes = kFloats,
     .infer =
         [](const Inference& in) {
           const std::optional<Dims>& shape = in.shape(0);
           if (shape && (shape->size() < 2 || !ir::compatible(Dims{shape->back()}, Dims{2}))) {
             fail("a complex signal needs a last axis of 2, unlike {}", to_string(in.type(0)));
           }
           return first_type(in);
         },
     .vjp =
         [](Vjp& v) {
           return kFourier({v.cotangent()}, {{"inverse", !v.attributes.flag("inverse")}});
         }});

}  // namespace pullback::ops

namespace pullback::fft {

Tensor fft(const Tensor& x, const std::optional<Operand>& length, int64_t axis) {
  return restored(forward(signal_of(x, length, axis)), axis);
}

Tensor ifft(const Tensor& x, const std::optional<Operand>& length, int64_t axis) {
  return restored(inverse(signal_of(x, length, axis)), axis);
}

Tensor rfft(const Tensor& x, const std::optional<Operand>& length, int64_t axis) {
  const Tensor spectrum = forward(signal_of(stack({x, zeros_like(x)}, -1), length, axis));
  return restored(slice(spectrum, 0, floor_divide(size_of(spectrum, -2), 2) + 1, -2), axis);
}

Tensor irfft(const Tensor& x, const std::optional<Operand>& length, int64_t axis) {
  const Tensor count =
      length ? scalar(*length, DType::kInt64) : 2 * (size_of(x, complex_axis(x, axis)) - 1);
  // Each term but the first and the middle one stands for its mirror image too.
  const Tensor twice = 2 * arange(0, count);
  const Tensor weights =
      where(twice > count, 0, where(equal(twice, 0) | equal(twice, count), 1, 2));
  const Tensor spectrum = signal_of(x, count, axis) * expand_dims(astype(weights, x.dtype()), 1);
  return take(restored(inverse(spectrum), axis), 0, -1);
}

}  // namespace pullback::fft
