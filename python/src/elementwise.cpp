#include "pullback/ops/elementwise.h"

#include "bindings.h"
#include "graph/access.h"
#include "ops/writes.h"
#include "pullback/ops/math.h"
#include "pullback/tensor_array.h"

namespace pullback::python {
namespace {

template <class... Operands>
struct Entry {
  const char* name;
  Tensor (*function)(const Operands&...);
  const char* doc;
};

constexpr Entry<Tensor> kUnary[] = {
    {"identity", identity, "`x` itself, of any kind. It costs nothing in a plan."},
    {"negative", negative, "-x."},
    {"abs", abs, "|x|."},
    {"sign", sign, "-1, 0 or 1; NaN for NaN."},
    {"floor", floor, "The nearest integer that is not above `x`."},
    {"ceil", ceil, "The nearest integer that is not below `x`."},
    {"round", round, "The nearest integer, with halves going to the even one."},
    {"square", square, "x * x."},
    {"reciprocal", reciprocal, "1 / x."},
    {"sqrt", sqrt, "The square root."},
    {"rsqrt", rsqrt, "1 / sqrt(x)."},
    {"exp", exp, "e to the power `x`."},
    {"expm1", expm1, "exp(x) - 1, accurate near zero."},
    {"log", log, "The natural logarithm."},
    {"log1p", log1p, "log(1 + x), accurate near zero."},
    {"sin", sin, "The sine."},
    {"cos", cos, "The cosine."},
    {"tan", tan, "The tangent."},
    {"asin", asin, "The inverse sine."},
    {"acos", acos, "The inverse cosine."},
    {"atan", atan, "The inverse tangent."},
    {"sinh", sinh, "The hyperbolic sine."},
    {"cosh", cosh, "The hyperbolic cosine."},
    {"tanh", tanh, "The hyperbolic tangent."},
    {"asinh", asinh, "The inverse hyperbolic sine."},
    {"acosh", acosh, "The inverse hyperbolic cosine."},
    {"atanh", atanh, "The inverse hyperbolic tangent."},
    {"erf", erf, "The error function."},
    {"erfc", erfc, "1 - erf(x), accurate for large `x`."},
    {"trunc", trunc, "The nearest integer toward zero."},
    {"exp2", exp2, "2 to the power `x`."},
    {"log2", log2, "The logarithm to base 2."},
    {"log10", log10, "The logarithm to base 10."},
    {"isnan", isnan, "Whether each element is NaN."},
    {"isinf", isinf, "Whether each element is infinite."},
    {"isfinite", isfinite, "Whether each element is neither NaN nor infinite."},
    {"sigmoid", sigmoid, "1 / (1 + exp(-x))."},
    {"softplus", softplus, "log(1 + exp(x)), without overflow."},
    {"relu", relu, "max(x, 0), with a gradient of 0 at 0."},
    {"silu", silu, "x * sigmoid(x)."},
    {"gelu", gelu, "`x` times the standard normal distribution function of `x`."},
    {"gelu_tanh", gelu_tanh, "The approximation of `gelu` by a hyperbolic tangent."},
    {"relu6", relu6, "min(max(x, 0), 6)."},
    {"selu", selu, "`elu`, scaled so that a layer keeps a mean of 0 and a variance of 1."},
    {"softsign", softsign, "x / (1 + |x|)."},
    {"log_sigmoid", log_sigmoid, "log(sigmoid(x)), without overflow."},
    {"hard_swish", hard_swish, "x * hard_sigmoid(x)."},
    {"mish", mish, "x * tanh(softplus(x))."},
    {"rational_tanh", rational_tanh, "Anguita's rational approximation of 1.7159 * tanh(2 x / 3)."},
    {"bitwise_count", bitwise_count, "The number of bits that are set."},
    {"logical_not", logical_not, "Not, of bools."},
    {"bitwise_not", bitwise_not, "Each bit of an integer or bool, flipped."},
};

constexpr Entry<Operand, Operand> kBinary[] = {
    {"add", add, "a + b."},
    {"subtract", subtract, "a - b."},
    {"multiply", multiply, "a * b."},
    {"divide", divide, "a / b. Integers are divided as float32."},
    {"truncate_divide", truncate_divide,
     "a / b rounded toward zero. An integer division by zero is an error."},
    {"floor_divide", floor_divide, "a / b rounded down."},
    {"remainder", remainder, "What `floor_divide` leaves: it has the sign of `b`."},
    {"fmod", fmod, "What `truncate_divide` leaves: it has the sign of `a`."},
    {"power", power, "`a` to the power `b`."},
    {"hypot", hypot, "sqrt(a^2 + b^2), without overflow."},
    {"logaddexp", logaddexp, "log(exp(a) + exp(b)), without overflow."},
    {"maximum", maximum, "The larger operand, or NaN if either is. A tie splits the gradient."},
    {"minimum", minimum, "The smaller operand, or NaN if either is. A tie splits the gradient."},
    {"equal", equal, "a == b. Strings are compared too."},
    {"not_equal", not_equal, "a != b."},
    {"less", less, "a < b."},
    {"less_equal", less_equal, "a <= b."},
    {"greater", greater, "a > b."},
    {"greater_equal", greater_equal, "a >= b."},
    {"logical_and", logical_and, "And, of bools."},
    {"logical_or", logical_or, "Or, of bools."},
    {"logical_xor", logical_xor, "Exclusive or, of bools."},
    {"bitwise_and", bitwise_and, "And, of each bit."},
    {"bitwise_or", bitwise_or, "Or, of each bit."},
    {"bitwise_xor", bitwise_xor, "Exclusive or, of each bit."},
    {"left_shift", left_shift,
     "`a` shifted left by `b` bits. A count that is negative or too large shifts every bit out."},
    {"right_shift", right_shift, "`a` shifted right by `b` bits, keeping its sign."},
};

}  // namespace

void bind_elementwise(nb::module_& module) {
  const auto out = "out"_a = nb::none();
  module.def(
      "identity", [](const TensorArray& array) { return identity(array); }, "x"_a);
  for (const auto& op : kUnary) {
    const auto call = [&op, own = ir::find_op(op.name)](Argument<Tensor> x, Argument<Tensor> into) {
      if (into.object.is_none()) return op.function(x);
      const Tensor operand = x;
      return ops::compute_into(destination_from(into.object), own, {operand},
                               [&] { return op.function(operand); });
    };
    module.def(op.name, call, "x"_a, nb::kw_only(), out, op.doc);
  }
  for (const auto& op : kBinary) {
    const auto call = [&op, own = ir::find_op(op.name)](Argument<Operand> a, Argument<Operand> b,
                                                        Argument<Tensor> into) {
      if (into.object.is_none()) return op.function(a, b);
      const Tensors operands = ir::unify({a.get(), b.get()});
      return ops::compute_into(destination_from(into.object), own, operands,
                               [&] { return op.function(operands[0], operands[1]); });
    };
    module.def(op.name, call, "a"_a, "b"_a, nb::kw_only(), out, op.doc);
  }
  define(module, "hard_sigmoid", hard_sigmoid, "slope * x + 1/2, clipped to [0, 1].", "x"_a,
         "slope"_a = 1.0 / 6);
  define(module, "rotate_left", rotate_left,
         "The bits of `x` moved left, with those that leave coming in on the right.", "x"_a,
         "count"_a);
  define(module, "rotate_right", rotate_right, "The inverse of `rotate_left`.", "x"_a, "count"_a);
  define(module, "isclose", isclose, "Whether |a - b| <= atol + rtol * |b|.", "a"_a, "b"_a,
         "rtol"_a = 1e-5, "atol"_a = 1e-8);
  define(module, "allclose", allclose, "Whether `isclose` holds everywhere.", "a"_a, "b"_a,
         "rtol"_a = 1e-5, "atol"_a = 1e-8);
  define(module, "astype", astype,
         "`x` converted to `dtype`. Floats become integers by truncation; integers wrap.", "x"_a,
         "dtype"_a);
  define(module, "leaky_relu", leaky_relu, "`x` where it is positive, else `slope * x`.", "x"_a,
         "slope"_a = 0.01);
  define(module, "elu", elu, "`x` where it is positive, else `alpha * expm1(x)`.", "x"_a,
         "alpha"_a = 1.0);
  define(module, "atan2", atan2, "The angle of the point (x, y).", "y"_a, "x"_a);
  define(module, "clip", clip, "min(max(x, low), high). At a bound the gradient goes to the bound.",
         "x"_a, "low"_a, "high"_a);
  define(module, "where", where, "`a` where the bool `condition` holds, else `b`.", "condition"_a,
         "a"_a, "b"_a);
}

}  // namespace pullback::python
