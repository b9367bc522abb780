#include "backends/cpu/lowering/match_quantized.h"

#include <algorithm>
#include <cmath>

#include "graph/all_ops.h"
#include "graph/builder.h"
#include "graph/module.h"
#include "ops/rules.h"

namespace pullback::passes {
namespace {

bool is_level(double number, DType dtype) {
  const double level = number + static_cast<double>(unsigned_shift(dtype));
  return level >= 0 && level <= UINT8_MAX && number == std::floor(number);
}

bool is_zero_point(Match zero, DType dtype) {
  const Array* literal = literal_of(zero.value());
  if (literal == nullptr) return zero.as(ops::kAstype) && zero[0]->type.dtype == dtype;
  const Array numbers = clone(*literal, DType::kFloat64);
  return std::ranges::all_of(std::span(numbers.as<double>(), numbers.size()),
                             [&](double number) { return is_level(number, dtype); });
}

bool is_scale(std::optional<double> number) {
  return number && *number > 0 && std::isnormal(static_cast<float>(*number));
}

/// What is clipped to the range of `bytes` and cast to them: round(x) + zero.
Match rounded_sum(Match bytes) {
  const Match clipped = bytes.as(ops::kAstype)[0].as(ops::kClip);
  const Match sum = clipped[0].as(ops::kAdd);
  const DType dtype = bytes->type.dtype;
  const auto truncates_to = [&](Match bound, int64_t level) {
    return std::trunc(bound.number().value_or(NAN)) ==
           static_cast<double>(level - unsigned_shift(dtype));
  };
  const bool fits = is_byte(dtype) && sum[0].as(ops::kRound) &&
                    sum->type.dtype == DType::kFloat32 && truncates_to(clipped[1], 0) &&
                    truncates_to(clipped[2], UINT8_MAX);
  return fits ? sum : Match();
}

}  // namespace

bool is_per_channel(Match operand, const Dims& shape, std::optional<size_t> axis) {
  if (!operand->type.is_static() || operand->type.shape->size() > shape.size()) return false;
  const Dims& own = *operand->type.shape;
  for (size_t i = 0; i < own.size(); ++i) {
    const size_t along = i + shape.size() - own.size();
    if (own[i] != 1 && (along != axis || own[i] != shape[along])) return false;
  }
  return true;
}

std::optional<Dequantizer> Dequantizer::of(Match value, std::optional<size_t> axis) {
  Dequantizer found;
  const DType dtype = value->type.dtype;
  if (dtype != DType::kFloat32 && dtype != DType::kFloat64 && dtype != DType::kInt32) return {};
  if (value.as(ops::kMultiply) && dtype == DType::kFloat32) {
    found.scale = value[1];
    value = value[0];
  }
  if (value.as(ops::kAstype) && value[0]->type.dtype == DType::kInt32) value = value[0];
  if (value.as(ops::kSubtract)) {
    found.zero = value[1];
    value = value[0];
  }
  found.bytes = value.as(ops::kAstype)[0];
  if (!found.bytes || !is_byte(found.bytes->type.dtype) || !found.bytes->type.shape) return {};
  const ir::Type& type = found.bytes->type;
  if (found.zero &&
      !(is_per_channel(found.zero, *type.shape, axis) && is_zero_point(found.zero, type.dtype)))
    return {};
  if (found.scale && !(found.scale->node->fixed && is_per_channel(found.scale, *type.shape, axis) &&
                       std::isfinite(found.scale.number().value_or(1))))
    return {};
  return found;
}

std::optional<LiteralDequantizer> LiteralDequantizer::of(Match value) {
  const std::optional<Dequantizer> found = Dequantizer::of(value);
  if (!found || value->type.dtype != DType::kFloat32) return {};
  const std::optional<double> zero = found->zero ? found->zero.number() : 0;
  const std::optional<double> scale = found->scale ? found->scale.number() : 1;
  if (!zero || !scale || !is_scale(scale)) return {};
  const auto shift = static_cast<double>(unsigned_shift(found->bytes->type.dtype));
  return LiteralDequantizer{found->bytes, static_cast<float>(*zero + shift),
                            static_cast<float>(*scale)};
}

int64_t Quantizer::level_of(float x) const {
  return static_cast<int64_t>(
      std::clamp(std::nearbyint(x / scale) + static_cast<float>(levels.zero),
                 static_cast<float>(levels.low), static_cast<float>(levels.high)));
}

std::optional<Quantizer> Quantizer::of(Match bytes) {
  const Match sum = rounded_sum(bytes);
  const std::optional<double> zero = sum[1].number();
  const DType dtype = bytes->type.dtype;
  if (!zero || !is_level(*zero, dtype)) return {};
  Quantizer found{sum[0][0]};
  found.levels.zero = static_cast<int64_t>(*zero) + unsigned_shift(dtype);
  if (const std::optional<double> scale = found.input.as(ops::kDivide)[1].number();
      scale && is_scale(scale)) {
    found.scale = static_cast<float>(*scale);
    found.input = found.input[0];
  }
  // Rounding keeps the order of numbers, so a clamp before it is a clamp of the levels.
  for (; found.input.as(ops::kRelu, ops::kClip); found.input = found.input[0]) {
    const bool is_relu = found.input->node->is(ops::kRelu);
    const double low = is_relu ? 0 : found.input[1].number().value_or(NAN);
    const double high = is_relu ? INFINITY : found.input[2].number().value_or(NAN);
    if (std::isnan(low) || std::isnan(high) || low > high) break;
    found.levels = {found.levels.zero, found.level_of(static_cast<float>(low)),
                    found.level_of(static_cast<float>(high))};
  }
  const std::optional<Dims>& shape = found.input->type.shape;
  if (!shape || !bytes->type.shape || shape->size() != bytes->type.shape->size()) return {};
  return found;
}

std::optional<ScaledIntegers> ScaledIntegers::of(Match value) {
  const Match shifted = value.as(ops::kAstype)[0].as(ops::kRightShift);
  const Match sum = shifted[0].as(ops::kAdd);
  const Match product = sum[0].as(ops::kMultiply);
  const Match half = sum[1].as(ops::kWhere);
  const Match is_negative = half[0].as(ops::kLess);
  const Match input = product[0].as(ops::kAstype)[0];
  if (!input || !is_negative[0].same(product) || !is_negative[1].equals(0) ||
      value->type.dtype != DType::kInt32 || input->type.dtype != DType::kInt32 ||
      product->type.dtype != DType::kInt64 || !input->type.shape) {
    return {};
  }
  const ScaledIntegers found{input, {product[1], half[2], half[1], shifted[1]}};
  const auto is_frozen = [](Match member) { return member->node->fixed; };
  return std::ranges::all_of(found.members, is_frozen) ? std::optional(found) : std::nullopt;
}

bool ScaledIntegers::is_per_channel(std::optional<size_t> axis) const {
  return std::ranges::all_of(members, [&](Match member) {
    return passes::is_per_channel(member, *input->type.shape, axis);
  });
}

std::optional<IntegerQuantizer> IntegerQuantizer::of(Match bytes) {
  const Match clipped = bytes.as(ops::kAstype)[0].as(ops::kClip);
  const Match sum = clipped[0].as(ops::kAdd);
  const std::optional<double> zero = sum ? sum[1].number() : 0;
  const DType dtype = bytes->type.dtype;
  if (!clipped || !is_byte(dtype) || !zero || !is_level(*zero, dtype)) return {};
  const std::optional<ScaledIntegers> scaled = ScaledIntegers::of(sum ? sum[0] : clipped[0]);
  const auto is_bound = [](Match bound) {
    return bound->node->fixed && bound->type.shape == Dims();
  };
  if (!scaled || !is_bound(clipped[1]) || !is_bound(clipped[2])) return {};
  return IntegerQuantizer{*scaled, unsigned_shift(dtype), static_cast<int64_t>(*zero), clipped[1],
                          clipped[2]};
}

ops::Requantization IntegerQuantizer::build(ir::Rewriter& copies,
                                            const std::vector<ScaledIntegers>& factors,
                                            int64_t channels) const {
  const ir::Scope frozen(copies.target().root());
  const auto member = [&](size_t i) {
    Tensors parts;
    for (const ScaledIntegers& factor : factors)
      parts.push_back(broadcast_to(ravel(copies[factor.members[i].value()]), channels));
    return concatenate(parts);
  };
  const Tensor bounds =
      stack({scalar(zero, DType::kInt32), copies[low.value()], copies[high.value()]});
  return ops::Requantization::in_integers({member(0), member(1), member(2), member(3)},
                                          bounds + shift);
}

std::optional<DynamicQuantizer> DynamicQuantizer::of(Match bytes) {
  const Match sum = rounded_sum(bytes);
  const Match ratio = sum[0][0].as(ops::kDivide);
  if (!ratio || bytes->type.dtype != DType::kUInt8 || !ratio[0]->type.shape) return {};
  const auto is_single = [&](Match number) {
    return is_per_channel(number, *ratio[0]->type.shape, {});
  };
  if (!is_single(ratio[1]) || !is_single(sum[1]) || !is_zero_point(sum[1], DType::kUInt8))
    return {};
  return DynamicQuantizer{ratio[0], ratio[1], sum[1]};
}

}  // namespace pullback::passes
