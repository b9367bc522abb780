#include "graph/all_ops.h"
#include "ops/rules.h"

namespace pullback {
namespace {

using namespace ops;
using ir::unify;

Tensor unless_beaten(Vjp& v, const Tensor& beaten) {
  return where(beaten, 0, where(equal(v.input(0), v.input(1)), v.cotangent() * 0.5, v.cotangent()));
}

Tensor logical(const Op& op, const Operand& a, const Operand& b) {
  const Tensors operands = unify({a, b});
  if (operands[0].dtype() != DType::kBool) {
    fail("a logical op takes bools, not {}", dtype_name(operands[0].dtype()));
  }
  return op(operands);
}

}  // namespace

const Op ops::kAdd(elementwise("add", kNumbers, [](Vjp& v) { return v.cotangent(); }));

const Op ops::kSubtract(elementwise("subtract", kNumbers, [](Vjp& v) {
  return v.operand == 0 ? v.cotangent() : -v.cotangent();
}));

const Op ops::kMultiply(elementwise("multiply", kNumbers,
                                    [](Vjp& v) { return v.cotangent() * v.input(1 - v.operand); }));

const Op ops::kDivide(elementwise("divide", kFloats, [](Vjp& v) {
  return v.operand == 0 ? v.cotangent() / v.input(1) : -v.cotangent() * (v.output() / v.input(1));
}));

const Op ops::kTruncateDivide(fails_on_integers(elementwise("truncate_divide", kNumbers)));
const Op ops::kFloorDivide(fails_on_integers(elementwise("floor_divide", kNumbers)));

const Op ops::kRemainder(fails_on_integers(elementwise("remainder", kNumbers, [](Vjp& v) {
  return v.operand == 0 ? v.cotangent() : -v.cotangent() * floor_divide(v.input(0), v.input(1));
})));

const Op ops::kFmod(fails_on_integers(elementwise("fmod", kNumbers, [](Vjp& v) {
  return v.operand == 0 ? v.cotangent() : -v.cotangent() * truncate_divide(v.input(0), v.input(1));
})));

// Where the formula would give 0 * infinity, the limit is 0.
const Op ops::kPower(fails_on_integers(elementwise("power", kNumbers, [](Vjp& v) {
  const Tensor& base = v.input(0);
  const Tensor& exponent = v.input(1);
  if (v.operand == 0) {
    const Tensor safe = where(equal(exponent, 0) & equal(base, 0), 1, base);
    return v.cotangent() * (exponent * power(safe, exponent - 1));
  }
  return v.cotangent() * (v.output() * log(where(equal(base, 0) & (exponent >= 0), 1, base)));
})));

const Op ops::kAtan2(elementwise("atan2", kFloats, [](Vjp& v) {
  const Tensor share = v.cotangent() / (square(v.input(0)) + square(v.input(1)));
  return v.operand == 0 ? share * v.input(1) : -share * v.input(0);
}));

const Op ops::kMaximum(elementwise("maximum", kNumbers, [](Vjp& v) {
  return unless_beaten(v, v.input(v.operand) < v.input(1 - v.operand));
}));

const Op ops::kMinimum(elementwise("minimum", kNumbers, [](Vjp& v) {
  return unless_beaten(v, v.input(v.operand) > v.input(1 - v.operand));
}));

const Op ops::kClip(elementwise("clip", kNumbers, [](Vjp& v) {
  const Tensor& x = v.input(0);
  const Tensor& low = v.input(1);
  const Tensor& high = v.input(2);
  // The rule reads the result rather than `x`, so that `x` need not be kept.
  if (v.operand == 0) return where((v.output() <= low) | (v.output() >= high), 0, v.cotangent());
  return where(v.operand == 1 ? (x <= low) & (low < high) : (x >= high) | (low >= high),
               v.cotangent(), 0);
}));

const Op ops::kWhere({.name = "where",
                      .flags = kElementwise | kNeverFails,
                      .infer = [](const Inference& in) -> Types {
                        if (in.array(0).dtype != DType::kBool) {
                          fail("the condition of where must be bool, not {}",
                               to_string(in.type(0)));
                        }
                        return {{in.common_dtype(1), broadcast_shape(in)}};
                      },
                      .vjp =
                          [](Vjp& v) {
                            return v.operand == 1 ? where(v.input(0), v.cotangent(), 0)
                                                  : where(v.input(0), 0, v.cotangent());
                          }});

const Op ops::kEqual(predicate("equal", kAnyDType));
const Op ops::kLess(predicate("less", kOrdered));
const Op ops::kLessEqual(predicate("less_equal", kOrdered));

const Op ops::kBitwiseAnd(elementwise("bitwise_and", kBits));
const Op ops::kBitwiseOr(elementwise("bitwise_or", kBits));
const Op ops::kBitwiseXor(elementwise("bitwise_xor", kBits));
const Op ops::kLeftShift(elementwise("left_shift", kIntegers));
const Op ops::kRightShift(elementwise("right_shift", kIntegers));
const Op ops::kWrapIndex(fails_on_integers(elementwise("wrap_index", kIntegers)));

Tensor add(const Operand& a, const Operand& b) { return kAdd(unify({a, b})); }
Tensor subtract(const Operand& a, const Operand& b) { return kSubtract(unify({a, b})); }
Tensor multiply(const Operand& a, const Operand& b) { return kMultiply(unify({a, b})); }

Tensor divide(const Operand& a, const Operand& b) {
  Tensors operands = unify({a, b});
  if (is_integer(operands[0].dtype()) && operands[0].dtype() == operands[1].dtype()) {
    for (Tensor& operand : operands) operand = astype(operand, DType::kFloat32);
  }
  return kDivide(operands);
}

Tensor truncate_divide(const Operand& a, const Operand& b) {
  return kTruncateDivide(unify({a, b}));
}
Tensor floor_divide(const Operand& a, const Operand& b) { return kFloorDivide(unify({a, b})); }
Tensor remainder(const Operand& a, const Operand& b) { return kRemainder(unify({a, b})); }
Tensor fmod(const Operand& a, const Operand& b) { return kFmod(unify({a, b})); }
Tensor power(const Operand& a, const Operand& b) { return kPower(unify({a, b})); }
Tensor atan2(const Operand& y, const Operand& x) { return kAtan2(unify({y, x})); }

Tensor maximum(const Operand& a, const Operand& b) {
  const Tensors operands = unify({a, b});
  return (operands[0].dtype() == DType::kBool ? kBitwiseOr : kMaximum)(operands);
}

Tensor minimum(const Operand& a, const Operand& b) {
  const Tensors operands = unify({a, b});
  return (operands[0].dtype() == DType::kBool ? kBitwiseAnd : kMinimum)(operands);
}

Tensor clip(const Tensor& x, const Operand& low, const Operand& high) {
  return kClip(unify({x, low, high}));
}

Tensor where(const Tensor& condition, const Operand& a, const Operand& b) {
  const Tensors arms = unify({a, b});
  return kWhere({condition, arms[0], arms[1]});
}

Tensor equal(const Operand& a, const Operand& b) { return kEqual(unify({a, b})); }
Tensor not_equal(const Operand& a, const Operand& b) { return logical_not(equal(a, b)); }
Tensor less(const Operand& a, const Operand& b) { return kLess(unify({a, b})); }
Tensor less_equal(const Operand& a, const Operand& b) { return kLessEqual(unify({a, b})); }
Tensor greater(const Operand& a, const Operand& b) { return kLess(unify({b, a})); }
Tensor greater_equal(const Operand& a, const Operand& b) { return kLessEqual(unify({b, a})); }

Tensor logical_and(const Operand& a, const Operand& b) { return logical(kBitwiseAnd, a, b); }
Tensor logical_or(const Operand& a, const Operand& b) { return logical(kBitwiseOr, a, b); }
Tensor logical_xor(const Operand& a, const Operand& b) { return logical(kBitwiseXor, a, b); }
Tensor bitwise_and(const Operand& a, const Operand& b) { return kBitwiseAnd(unify({a, b})); }
Tensor bitwise_or(const Operand& a, const Operand& b) { return kBitwiseOr(unify({a, b})); }
Tensor bitwise_xor(const Operand& a, const Operand& b) { return kBitwiseXor(unify({a, b})); }
Tensor left_shift(const Operand& a, const Operand& b) { return kLeftShift(unify({a, b})); }
Tensor right_shift(const Operand& a, const Operand& b) { return kRightShift(unify({a, b})); }

Tensor ops::wrap_index(const Tensor& indices, const Tensor& length) {
  if (!is_integer(indices.dtype()))
    fail("indices must be integers, not {}", dtype_name(indices.dtype()));
  return kWrapIndex({astype(indices, DType::kInt64), astype(length, DType::kInt64)});
}

}  // namespace pullback
