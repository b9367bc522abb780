#include "pullback/ops/quantize.h"

#include "graph/all_ops.h"
#include "ops/quantize.h"
#include "ops/rules.h"
#include "tensor/convert.h"

namespace pullback {
namespace {

using namespace ops;

// `round` and `astype`, marked as the steps at which a quantiser loses the gradient. Their rules
// serve only a straight-through gradient.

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
  const auto [low, high] = finite_range(dtype);
  // The cast drops this margin, which lets a straight-through gradient pass at the last step too.
  const double margin = is_integer(dtype) ? 0.25 : 0;
  return clip(x, low - margin, high + margin);
}

}  // namespace

const Op ops::kQuantize({.name = "quantize",
                         .dtypes = kFloats,
                         .flags = kQuantizes | kStopsGradient,
                         .infer = first_type,
                         .vjp = [](Vjp& v) { return v.cotangent(); },
                         .expand = [](const Tensors& in, const Attributes&) -> Tensors {
                           return {round(in[0])};
                         }});

const Op ops::kAsQuantized({.name = "as_quantized",
                            .attributes = {{"dtype", kDType}},
                            .dtypes = kFloats,
                            .flags = kQuantizes | kStopsGradient,
                            .infer = [](const Inference& in) -> Types {
                              in.common_dtype();
                              return {{in.attributes.get<DType>("dtype"), in.shape(0)}};
                            },
                            .vjp = [](Vjp& v) { return astype(v.cotangent(), v.input().dtype()); },
                            .expand = [](const Tensors& in,
                                         const Attributes& attributes) -> Tensors {
                              return {astype(in[0], attributes.get<DType>("dtype"))};
                            }});

/// Marks the integers of a weight whose file lets a product round its other operand to 8 bits.
const Op ops::kAllowsInt8({.name = "allows_int8",
                           .dtypes = kIntegers,
                           .flags = kMovesData | kView | kRearranges | kNeverFails | kStopsGradient,
                           .infer = first_type,
                           .expand = [](const Tensors& in, const Attributes&) { return in; }});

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
