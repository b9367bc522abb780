// The elementwise ops on the integer type T, whose unsigned twin is U. The includer defines both.
// Arithmetic that may overflow is unsigned, so that it wraps. Bools are an i32 of 0 or 1.
#define F(name) JOIN(name##_, T)

DEVICE T F(add)(T a, T b) { return (T)((U)a + (U)b); }
DEVICE T F(subtract)(T a, T b) { return (T)((U)a - (U)b); }
DEVICE T F(multiply)(T a, T b) { return (T)((U)a * (U)b); }
DEVICE T F(negative)(T x) { return (T)(0 - (U)x); }
DEVICE T F(abs)(T x) { return x > 0 ? x : F(negative)(x); }
DEVICE i32 F(is_negative)(T x) { return x != 0 && !(x > 0); }
DEVICE T F(sign)(T x) { return (x > 0) - F(is_negative)(x); }
DEVICE T F(maximum)(T a, T b) { return MAX(a, b); }
DEVICE T F(minimum)(T a, T b) { return MIN(a, b); }
DEVICE T F(relu)(T x) { return x > 0 ? x : 0; }
DEVICE T F(clip)(T x, T low, T high) { return F(minimum)(F(maximum)(x, low), high); }
DEVICE T F(where)(i32 condition, T a, T b) { return condition ? a : b; }

DEVICE i32 F(equal)(T a, T b) { return a == b; }
DEVICE i32 F(less)(T a, T b) { return a < b; }
DEVICE i32 F(less_equal)(T a, T b) { return a <= b; }
DEVICE i32 F(logical_not)(T x) { return x == 0; }

DEVICE T F(bitwise_and)(T a, T b) { return a & b; }
DEVICE T F(bitwise_or)(T a, T b) { return a | b; }
DEVICE T F(bitwise_xor)(T a, T b) { return a ^ b; }
DEVICE T F(bitwise_not)(T x) { return ~x; }
DEVICE T F(left_shift)(T a, T b) { return (U)b < 8 * sizeof(T) ? (T)((U)a << b) : 0; }
DEVICE T F(right_shift)(T a, T b) { return (U)b < 8 * sizeof(T) ? a >> b : (T)-F(is_negative)(a); }

// The generator reports a divisor of zero, and an index that is out of range.
DEVICE T F(truncate_divide)(T a, T b) {
  return b == 0 ? 0 : F(is_negative)(b) && b == (T)-1 ? F(negative)(a) : a / b;
}

DEVICE T F(fmod)(T a, T b) { return F(subtract)(a, F(multiply)(F(truncate_divide)(a, b), b)); }

DEVICE i32 F(rounds_up)(T a, T b) {
  return F(fmod)(a, b) != 0 && F(is_negative)(a) != F(is_negative)(b);
}

DEVICE T F(floor_divide)(T a, T b) { return F(truncate_divide)(a, b) - F(rounds_up)(a, b); }
DEVICE T F(remainder)(T a, T b) { return F(fmod)(a, b) + (F(rounds_up)(a, b) ? b : 0); }

// Even a bad index gives one that a later kernel can read at.
DEVICE T F(wrap_index)(T index, T length) {
  const T wrapped = F(is_negative)(index) ? F(add)(index, length) : index;
  return (U)wrapped < (U)length ? wrapped : 0;
}

DEVICE T F(power)(T base, T exponent) {
  if (F(is_negative)(exponent)) return F(abs)(base) != 1 ? 0 : exponent & 1 ? base : 1;
  U result = 1;
  for (U factor = base; exponent != 0; exponent >>= 1, factor *= factor) {
    if (exponent & 1) result *= factor;
  }
  return (T)result;
}

#undef F
