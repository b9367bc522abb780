#include "backends/cpu/lowering/int8_ops.h"

#include "graph/all_ops.h"
#include "ops/rules.h"
#include "ops/window.h"

namespace pullback::ops {
namespace {

std::vector<ir::AttributeSpec> with_levels(std::vector<ir::AttributeSpec> specs) {
  specs.insert(specs.end(), {{"zero", kInt}, {"low", kInt}, {"high", kInt}});
  return specs;
}

Attributes with_levels(const Attributes& attributes, const Levels& levels) {
  return attributes.with("zero", levels.zero).with("low", levels.low).with("high", levels.high);
}

/// The shape that `op` gives, and its errors, if the first `count` operands were floats.
std::optional<Dims> shape_as_floats(const Op& op, const Inference& in, size_t count) {
  const ir::Type types[] = {{DType::kFloat32, in.shape(0)}, {DType::kFloat32, in.shape(count - 1)}};
  const ir::Type* const operands[] = {&types[0], &types[1]};
  const auto no_content = [](size_t) { return std::optional<Dims>(); };
  return op.infer(Inference(op, in.attributes, std::span(operands, count), no_content))[0].shape;
}

Types broadcast_levels(const Inference& in) {
  return {{DType::kUInt8, shape_as_floats(kAdd, in, 2)}};
}

Types operand_type(const Inference& in) { return {in.array(0)}; }

}  // namespace

const Op kPackFilterInt8({.name = "pack_filter_int8",
                          .attributes = window_specs({"groups", kInt}),
                          .flags = kLowered,
                          .infer = operand_type});

const Op kConvInt8(
    {.name = "conv_int8",
     .attributes = with_levels(window_specs({"groups", kInt})),
     .flags = kLowered,
     .infer = [](const Inference& in) -> Types {
       return {{in.size() > 4 ? DType::kUInt8 : DType::kInt32, shape_as_floats(kConv, in, 2)}};
     },
     .multiply_adds = [](const RunShapes& s) { return kConv.multiply_adds(s); }});

const Op kAddInt8(
    {.name = "add_int8",
     .attributes = with_levels({{"a_scale", kFloat}, {"b_scale", kFloat}, {"offset", kFloat}}),
     .flags = kLowered,
     .infer = broadcast_levels});

const Op kMultiplyInt8(
    {.name = "multiply_int8",
     .attributes = with_levels({{"a_zero", kFloat}, {"b_zero", kFloat}, {"scale", kFloat}}),
     .flags = kLowered,
     .infer = broadcast_levels});

const Op kCombineInt8(
    {.name = "combine_int8",
     .attributes = {{"kind", kInt}, {"a_zero", kInt}, {"b_zero", kInt}, {"gain", kInt}},
     .flags = kLowered,
     .infer = broadcast_levels});

const Op kQuantizeInt8({.name = "quantize_int8",
                        .attributes = {{"nan", kInt}},
                        .flags = kLowered,
                        .infer = [](const Inference& in) -> Types {
                          return {{DType::kUInt8, in.shape(0)}};
                        }});

const Op kGlobalAveragePoolInt8(
    {.name = "global_average_pool_int8",
     .attributes = {{"zero", kInt}},
     .flags = kLowered,
     .infer = [](const Inference& in) -> Types {
       const Dims& image = *in.shape(0);
       return {{DType::kFloat32, join(image.sub(0, 2), Dims(image.size() - 2, 1))}};
     }});

const Op kMaxPoolInt8({.name = "max_pool_int8",
                       .attributes = window_specs({"kernel", kInts}),
                       .flags = kLowered,
                       .infer = [](const Inference& in) -> Types {
                         return {{DType::kUInt8, shape_as_floats(kMaxPool, in, 1)}};
                       }});

const Op kShiftInt8(
    {.name = "shift_int8", .flags = kLowered, .infer = [](const Inference& in) -> Types {
       return {{in.type(0).dtype == DType::kInt8 ? DType::kUInt8 : DType::kInt8, in.shape(0)}};
     }});

const Op kLookupInt8({.name = "lookup_int8", .flags = kLowered, .infer = operand_type});

Requantization Requantization::in_integers(const FixedPoint& factors, const Tensor& bounds) {
  const Tensor members = stack({factors.multiplier, factors.above, factors.below, factors.shift});
  const int64_t pairs = divide_up(members.dim(1), 2) + FactorTable::kPadding;
  const Tensor padded = pad(members, {0, 0}, {0, 2 * pairs - members.dim(1)});
  return {
      copy(transpose(reshape(padded, {FactorTable::kMembers, pairs, 2}), {2, 0, 1})), bounds, {}};
}

Tensor pack_filter_int8(const Tensor& filter, const Tensor& zero, const Attributes& conv) {
  return kPackFilterInt8({filter, zero}, conv);
}

Tensor conv_int8(const Tensor& x, const Tensor& zero, const Tensor& packed, const Tensor& bias,
                 const Attributes& conv, const std::optional<Requantization>& requantization) {
  if (!requantization) return kConvInt8({x, packed, zero, bias}, with_levels(conv, {}));
  return kConvInt8({x, packed, zero, bias, requantization->factors, requantization->rest},
                   with_levels(conv, requantization->levels));
}

Tensor add_int8(const Tensor& a, double a_scale, const Tensor& b, double b_scale, double offset,
                const Levels& levels) {
  return kAddInt8(
      {a, b},
      with_levels({{"a_scale", a_scale}, {"b_scale", b_scale}, {"offset", offset}}, levels));
}

Tensor multiply_int8(const Tensor& a, double a_zero, const Tensor& b, double b_zero, double scale,
                     const Levels& levels) {
  return kMultiplyInt8(
      {a, b}, with_levels({{"a_zero", a_zero}, {"b_zero", b_zero}, {"scale", scale}}, levels));
}

Tensor combine_int8(const Tensor& a, const Tensor& b, const Combination& combination,
                    const Requantization& requantization) {
  return kCombineInt8({a, b, requantization.factors, requantization.rest},
                      {{"kind", int64_t{combination.kind}},
                       {"a_zero", combination.a_zero},
                       {"b_zero", combination.b_zero},
                       {"gain", combination.gain}});
}

Tensor quantize_int8(const Tensor& x, const Tensor& scale, const Tensor& zero, int64_t nan) {
  return kQuantizeInt8({x, scale, zero}, {{"nan", nan}});
}

Tensor global_average_pool_int8(const Tensor& x, int64_t zero) {
  return kGlobalAveragePoolInt8({x}, {{"zero", zero}});
}

Tensor max_pool_int8(const Tensor& x, const Attributes& pool) { return kMaxPoolInt8({x}, pool); }

Tensor shift_int8(const Tensor& x) { return kShiftInt8({x}); }

Tensor lookup_int8(const Tensor& x, const Tensor& table) { return kLookupInt8({x, table}); }

}  // namespace pullback::ops
