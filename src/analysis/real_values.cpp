#include "analysis/real_values.h"

#include "analysis/quantized_ops.h"
#include "graph/access.h"
#include "ops/rules.h"
#include "pullback/ops/quantize.h"

namespace pullback::analysis {
namespace {

bool is_byte(DType dtype) { return dtype == DType::kInt8 || dtype == DType::kUInt8; }

}  // namespace

const ir::Value* real_value(const ir::Value* value) {
  if (value->type.kind != Kind::kArray || !is_integer(value->type.dtype)) return value;
  const ir::Module& module = *value->node->region->module;
  const ir::Value* real = module.find(module.name_of(value).append(kRealSuffix));
  return real != nullptr ? real : value;
}

std::optional<InputGrid> InputGrid::of(const ir::Value* input) {
  const std::optional<DequantizeSite> site = DequantizeSite::of(*real_value(input)->node, {});
  if (!site || site->operands[0].levels != input) return std::nullopt;
  const Array scale = constant_of(spread_source(site->operands[0].scale).value);
  const ir::Value* zero = spread_source(site->operands[0].zero).value;
  const Array level = zero != nullptr ? constant_of(zero) : Array::scalar(0, DType::kInt32);
  if (!scale.defined() || scale.size() != 1 || !level.defined()) return std::nullopt;
  return InputGrid{input->type.dtype, scale.item(), level.item()};
}

std::pair<double, double> InputGrid::range() const {
  const auto [low, high] = ops::finite_range(dtype);
  return {(low - zero) * scale, (high - zero) * scale};
}

bool InputGrid::takes_as_levels(DType data) const {
  return data == dtype || (is_byte(data) && is_byte(dtype));
}

Array InputGrid::levels_of(const Array& data) const {
  if (data.dtype == dtype) return data;
  const Tensor numbers = astype(ir::wrap(data), DType::kFloat64);
  if (!takes_as_levels(data.dtype))
    return ir::array_of(quantize(numbers, scalar(scale, DType::kFloat64), scalar(zero, dtype)));
  const double shift = ops::finite_range(dtype).first - ops::finite_range(data.dtype).first;
  return ir::array_of(astype(numbers + shift, dtype));
}

}  // namespace pullback::analysis
