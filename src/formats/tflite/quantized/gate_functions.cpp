#include "formats/tflite/quantized/gate_functions.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "tensor/function_ref.h"

namespace pullback::tflite {
namespace {

// Numbers have 15 bits behind the point, unless a comment gives them some before it.
constexpr int kOne = INT16_MAX;
constexpr int kHalf = 1 << 14;

int fixed(double number, int integer_bits = 0) {
  return static_cast<int>(std::lround(std::ldexp(number, 15 - integer_bits)));
}

int saturated(int x) { return std::clamp<int>(x, INT16_MIN, INT16_MAX); }
int times(int a, int b) { return saturated((a * b + kHalf) >> 15); }
int halved(int x, int shift) { return (x + (1 << (shift - 1)) - (x < 0 ? 1 : 0)) >> shift; }

/// By a Taylor series around -1/8, for an `x` from -1/4 up to 0.
int exp_near_zero(int x) {
  const int offset = x + fixed(0.125);
  const int squared = times(offset, offset);
  const int higher = halved(times(squared, squared), 2) + times(squared, offset);
  const int series = offset + halved(times(higher, fixed(1.0 / 3)) + squared, 1);
  const int centre = fixed(std::exp(-0.125));
  return saturated(centre + times(centre, series));
}

/// Each bit of the whole quarters in `x` brings a constant factor.
int exp_of_negative(int x, int integer_bits) {
  constexpr int kMostBits = 5;
  const int quarter = fixed(0.25, integer_bits);
  if (x < -(quarter << (kMostBits + 2))) return 0;
  const int rest = (x & (quarter - 1)) - quarter;
  int result = exp_near_zero(rest * (1 << integer_bits));
  for (int bit = 0; bit < std::min(integer_bits, kMostBits) + 2; ++bit) {
    static constexpr double
        kFactors[] = {0.7788007830714049,   0.6065306597126334,  0.36787944117144233,
                      0.1353352832366127,   0.01831563888873418, 3.354626279025118e-4,
                      1.1253517471925912e-7};  // exp(-1/4), exp(-1/2) and so on.
    if (((rest - x) & (quarter << bit)) != 0) result = times(result, fixed(kFactors[bit]));
  }
  return result;
}

/// 2 / (1 + x) by three steps of Newton's method, with 2 bits before the point.
int twice_reciprocal(int x) {
  const int divisor = (x + kOne + 1) / 2;
  int result = fixed(48.0 / 17, 2) + times(divisor, fixed(-32.0 / 17, 2));
  for (int step = 0; step < 3; ++step)
    result += saturated(4 * times(result, fixed(1, 2) - times(divisor, result)));
  return result;
}

Tensor table_of(FunctionRef<int(int)> function) {
  std::vector<std::int16_t> table;
  for (int x = INT16_MIN; x <= INT16_MAX; ++x)
    table.push_back(static_cast<std::int16_t>(function(x)));
  return Tensor::from(table);
}

}  // namespace

Tensor sigmoid_table() {
  return table_of([](int x) {
    if (x == 0) return kHalf;
    const int upper = saturated(2 * twice_reciprocal(exp_of_negative(-std::abs(x), 3)));
    return x > 0 ? upper : kOne - upper;
  });
}

Tensor tanh_table(int integer_bits) {
  return table_of([&](int x) {
    if (x == 0) return 0;
    // One more bit before the point doubles the input.
    const int ratio = twice_reciprocal(exp_of_negative(-std::abs(x), integer_bits + 1));
    return saturated(4 * (ratio - fixed(1, 2))) * (x > 0 ? 1 : -1);
  });
}

}  // namespace pullback::tflite
