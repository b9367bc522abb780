#include "pullback/ops/quantize.h"

#include <cfloat>
#include <cmath>

#include "ops/quantize.h"
#include "ops/rules.h"
#include "tensor/convert.h"

namespace pullback {
namespace {

using namespace ops;

// `round` and `astype`, marked as the steps at which a quantiser loses the gradient. Their rules
// serve only a straight-through gradient.

const Op kQuantize({.name = "quantize",
                    .dtypes = kFloats,
                    .flags = kQuantizes | kStopsGradient,
                    .infer = first_type,
                    .vjp = [](Vjp& v) { return v.cotangent(); },
                    .expand = [](const Tensors& in, const Attributes&) -> Tensors {
                      return {round(in[0])};
                    }});

const Op kAsQuantized({.name = "as_quantized",
                       .attributes = {{"dtype", kDType}},
                       .dtypes = kFloats,
                       .flags = kQuantizes | kStopsGradient,
                       .infer = [](const Inference& in) -> Types {
                         in.common_dtype();
                         return {{in.attributes.get<DType>("dtype"), in.shape(0)}};
                       },
                       .vjp = [](Vjp& v) { return astype(v.cotangent(), v.input().dtype()); },
                       .expand = [](const Tensors& in, const Attributes& attributes) -> Tensors {
                         return {astype(in[0], attributes.get<DType>("dtype"))};
                       }});

/// The lowest and highest finite values of a dtype.
std::pair<double, double> range_of(DType dtype) {
  if (item_size(dtype) == 1) {
    std::pair<double, double> range{HUGE_VAL, -HUGE_VAL};
    for (int code = 0; code <= UINT8_MAX; ++code) {
      const auto byte = static_cast<std::uint8_t>(code);
      double value = 0;
      convert(&byte, dtype, &value, DType::kFloat64, 1);
      if (std::isfinite(value))
        range = {std::min(range.first, value), std::max(range.second, value)};
    }
    return range;
  }
  if (is_integer(dtype)) {
    const double count = std::ldexp(1.0, 8 * static_cast<int>(item_size(dtype)));
    return is_signed_integer(dtype) ? std::pair(-count / 2, count / 2 - 1)
                                    : std::pair(0.0, count - 1);
  }
  if (dtype == DType::kFloat16) return {-0x1.ffcp15, 0x1.ffcp15};
  if (dtype == DType::kBFloat16) return {-0x1.fep127, 0x1.fep127};
  const double largest = dtype == DType::kFloat32 ? FLT_MAX : DBL_MAX;
  return {-largest, largest};
}

/// A float type that holds the values of `x` and the bounds of `dtype`.
DType carrier(const Tensor& x, DType dtype) {
  const bool is_narrow =
      item_size(dtype) < 4 && (item_size(x.dtype()) < 4 || x.dtype() == DType::kFloat32);
  return is_narrow ? DType::kFloat32 : DType::kFloat64;
}

/// `x` within the range of `dtype`, and yet to be cast to it.
Tensor clamped(const Tensor& x, DType dtype) {
  if (dtype == DType::kString || dtype == DType::kBool)
    fail("cannot saturate to {}", dtype_name(dtype));
  const auto [low, high] = range_of(dtype);
  // The cast drops this margin, which lets a straight-through gradient pass at the last step too.
  const double margin = is_integer(dtype) ? 0.25 : 0;
  return clip(x, low - margin, high + margin);
}

}  // namespace

Tensor saturate(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype && is_integer(dtype)) return x;
  const Tensor wide = astype(x, carrier(x, dtype));
  return astype(clamped(is_integer(dtype) ? round(wide) : wide, dtype), dtype);
}

Tensor quantize(const Tensor& x, const Tensor& scale, const Tensor& zero_point) {
  const Tensor ratio = x / scale;
  const DType dtype = zero_point.dtype();
  const Tensor steps = astype(ratio, carrier(ratio, dtype));
  const Tensor zero = astype(zero_point, steps.dtype());
  if (!is_integer(dtype)) return astype(clamped(steps + zero, dtype), dtype);
  return as_quantized(clamped(kQuantize({steps}) + zero, dtype), dtype);
}

Tensor ops::as_quantized(const Tensor& x, DType dtype) {
  return kAsQuantized({x}, {{"dtype", dtype}});
}

Tensor dequantize(const Tensor& x, const Tensor& scale, const Tensor& zero_point) {
  const DType wide = compute_type(scale.dtype());
  const Tensor steps =
      zero_point.defined() ? astype(x, wide) - astype(zero_point, wide) : astype(x, wide);
  return astype(steps * astype(scale, wide), scale.dtype());
}

}  // namespace pullback
