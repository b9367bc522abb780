// Conversions between dtypes.
#include "formats/onnx/ops/shared.h"
#include "graph/all_ops.h"
#include "ops/strings.h"
#include "pullback/ops/array.h"
#include "pullback/ops/quantize.h"

namespace pullback::onnx {
namespace {

Tensor to_power_of_two(const Tensor& x, size_t rounding, bool saturates) {
  Tensor size = abs(astype(x, DType::kFloat64));
  if (saturates) size = clip(size, 0x1p-127, 0x1p127);
  Tensor power = astype(astype(size, DType::kFloat8E8M0), DType::kFloat64);
  if (rounding == 0) power = where(power < size, power * 2, power);
  if (rounding == 1) power = where(power > size, power / 2, power);
  return astype(power, DType::kFloat8E8M0);
}

/// A float as an integer of 2 or 4 bits. ONNX leaves the result open if it is out of range; its
/// reference implementation and `ml_dtypes` give 0.
Tensor to_small_integer(const Tensor& x, DType dtype) {
  const auto [low, high] = ops::finite_range(dtype);
  const Tensor wide = widened(x);
  return astype(where((wide > low - 1) & (wide < high + 1), wide, 0), dtype);
}

Tensor cast(const OnnxNode& node, DType dtype) {
  Tensor x = node.input();
  const bool saturates = node.flag("saturate", true);
  const size_t rounding = node.choice("round_mode", {"up", "down", "nearest"});
  if (x.dtype() == dtype) return x;
  if (dtype == DType::kString) return ops::format_numbers(x);
  if (x.dtype() == DType::kString)
    x = ops::parse_numbers(x, is_float(dtype) ? DType::kFloat64 : dtype);
  if (dtype == DType::kFloat8E8M0) return to_power_of_two(x, rounding, saturates);
  if (is_float(x.dtype()) && dtype >= DType::kInt4 && dtype <= DType::kUInt2) {
    return to_small_integer(x, dtype);
  }
  return is_float8(dtype) && saturates ? saturate(x, dtype) : astype(x, dtype);
}

/// Before opset 6 the type was given by its name.
OpOutputs Cast(const OnnxNode& node) {
  if (node.opset() >= 6 || node.tensor("to").dtype() != DType::kString)
    return cast(node, node.dtype("to"));
  const size_t number =
      node.choice("to", {"UNDEFINED", "FLOAT", "UINT8", "INT8", "UINT16", "INT16", "INT32", "INT64",
                         "STRING", "BOOL", "FLOAT16", "DOUBLE", "UINT32", "UINT64"});
  return cast(node, to_dtype(static_cast<int64_t>(number)));
}

OpOutputs BitCast(const OnnxNode& node) { return bitcast(node.input(), node.dtype("to")); }
OpOutputs CastLike(const OnnxNode& node) { return cast(node, node.input(1).dtype()); }

}  // namespace

void add_cast_importers(Importers& table) {
  table.add(kDefaultDomain, {
                                {"BitCast", BitCast},
                                {"Cast", Cast, &ops::kAstype},
                                {"CastLike", CastLike, &ops::kAstype},
                            });
}

}  // namespace pullback::onnx
