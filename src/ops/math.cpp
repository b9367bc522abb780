#include "pullback/ops/math.h"

#include <numbers>

#include "ops/rules.h"
#include "pullback/grad.h"
#include "tensor/convert.h"

namespace pullback {
namespace {

int bit_width(const Tensor& x) {
  if (!is_integer(x.dtype()) || x.dtype() > DType::kUInt64)
    fail("expected integers of whole bytes, but got {}", dtype_name(x.dtype()));
  return 8 * static_cast<int>(item_size(x.dtype()));
}

/// The bits of an integer at the low end of a uint64.
Tensor bits_of(const Tensor& x) {
  return astype(x, DType::kUInt64) & (UINT64_MAX >> (64 - bit_width(x)));
}

Tensor rotated(const Tensor& x, const Tensor& count) {
  const int width = bit_width(x);
  const Tensor left = astype(count % width, DType::kUInt64);
  return astype(left_shift(bits_of(x), left) | right_shift(bits_of(x), width - left), x.dtype());
}

Tensor as_count(const Operand& count) {
  return astype(ir::as_tensor(count, DType::kInt64), DType::kInt64);
}

/// A function that is rounded to its operand's dtype once.
Tensor in_compute_type(const Tensor& x, Tensor (*function)(const Tensor&)) {
  return is_float(x.dtype()) ? astype(function(astype(x, compute_type(x.dtype()))), x.dtype())
                             : function(x);
}

}  // namespace

Tensor trunc(const Tensor& x) { return truncate_divide(x, 1); }
Tensor exp2(const Tensor& x) { return power(2, x); }

Tensor log2(const Tensor& x) {
  return in_compute_type(x, [](const Tensor& wide) { return log(wide) / std::numbers::ln2; });
}

Tensor log10(const Tensor& x) {
  return in_compute_type(x, [](const Tensor& wide) { return log(wide) / std::numbers::ln10; });
}

Tensor hypot(const Operand& a, const Operand& b) {
  const Tensors sides = ir::unify({a, b});
  const Tensor longer = stop_gradient(maximum(abs(sides[0]), abs(sides[1])));
  const Tensor ordinary = (longer > 0) & isfinite(longer);
  const auto share = [&](const Tensor& side) {
    return square(where(ordinary, side, 1) / where(ordinary, longer, 1));
  };
  return longer * sqrt(share(sides[0]) + share(sides[1]));
}

Tensor logaddexp(const Operand& a, const Operand& b) {
  // Which operand is the larger is a mask, so that a tie has the derivatives of the smooth
  // function.
  const Tensors terms = ir::unify({a, b});
  const Tensor first_wins = terms[0] > terms[1];
  const Tensor larger = where(first_wins, terms[0], terms[1]);
  const Tensor smaller = where(first_wins, terms[1], terms[0]);
  return larger + log1p(exp(smaller - where(isinf(smaller), 0, larger)));
}

Tensor isclose(const Operand& a, const Operand& b, double rtol, double atol) {
  const Tensors sides = ir::unify({a, b});
  const Tensor first = astype(sides[0], DType::kFloat64);
  const Tensor second = astype(sides[1], DType::kFloat64);
  return equal(first, second) |
         ((abs(first - second) <= atol + rtol * abs(second)) & isfinite(second));
}

Tensor allclose(const Operand& a, const Operand& b, double rtol, double atol) {
  return all(isclose(a, b, rtol, atol));
}

Tensor rotate_left(const Tensor& x, const Operand& count) { return rotated(x, as_count(count)); }
Tensor rotate_right(const Tensor& x, const Operand& count) { return rotated(x, -as_count(count)); }

Tensor bitwise_count(const Tensor& x) {
  // Neighbouring fields are added until each byte holds its own count, and a product sums those.
  Tensor counts = bits_of(x);
  int shift = 1;
  for (const std::uint64_t fields :
       {0x5555555555555555U, 0x3333333333333333U, 0x0f0f0f0f0f0f0f0fU}) {
    counts = (counts & fields) + (right_shift(counts, shift) & fields);
    shift *= 2;
  }
  return astype(right_shift(counts * 0x0101010101010101U, 56), x.dtype());
}

Tensor relu6(const Tensor& x) { return clip(x, 0, 6); }
Tensor selu(const Tensor& x) { return 1.0507009873554805 * elu(x, 1.6732632423543772); }
Tensor softsign(const Tensor& x) { return x / (1 + abs(x)); }
Tensor log_sigmoid(const Tensor& x) { return -softplus(-x); }
Tensor hard_sigmoid(const Tensor& x, double slope) { return clip(x * slope + 0.5, 0, 1); }
Tensor mish(const Tensor& x) { return x * tanh(softplus(x)); }

Tensor rational_tanh(const Tensor& x) {
  const Tensor side = where(x < 0, -1, ones_like(x));
  const Tensor y = x * side * (2.0 / 3);
  return 1.7159 * side * (1 - 1 / (1 + y + square(y) + 1.41645 * square(square(y))));
}

}  // namespace pullback
