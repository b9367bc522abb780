// The elementwise ops on the float type T, which the includer defines: `add_f32` and so on. Each
// op that has a function here runs on the GPU.
#define F(name) JOIN(name##_, T)

DEVICE T F(add)(T a, T b) { return a + b; }
DEVICE T F(subtract)(T a, T b) { return a - b; }
DEVICE T F(multiply)(T a, T b) { return a * b; }
DEVICE T F(divide)(T a, T b) { return a / b; }
DEVICE T F(negative)(T x) { return -x; }
DEVICE T F(abs)(T x) { return fabs(x); }
DEVICE T F(sign)(T x) { return x > 0 ? (T)1 : x < 0 ? (T)-1 : x + 0; }
DEVICE T F(floor)(T x) { return floor(x); }
DEVICE T F(ceil)(T x) { return ceil(x); }
DEVICE T F(round)(T x) { return rint(x); }
DEVICE T F(maximum)(T a, T b) { return a < b || b != b ? b : a; }
DEVICE T F(minimum)(T a, T b) { return a > b || b != b ? b : a; }
DEVICE T F(clip)(T x, T low, T high) { return F(minimum)(F(maximum)(x, low), high); }
DEVICE T F(where)(i32 condition, T a, T b) { return condition ? a : b; }

DEVICE i32 F(equal)(T a, T b) { return a == b; }
DEVICE i32 F(less)(T a, T b) { return a < b; }
DEVICE i32 F(less_equal)(T a, T b) { return a <= b; }
DEVICE i32 F(isnan)(T x) { return x != x; }
DEVICE i32 F(isinf)(T x) { return fabs(x) == (T)INFINITY; }

DEVICE T F(sqrt)(T x) { return sqrt(x); }
DEVICE T F(exp)(T x) { return exp(x); }
DEVICE T F(expm1)(T x) { return expm1(x); }
DEVICE T F(log)(T x) { return log(x); }
DEVICE T F(log1p)(T x) { return log1p(x); }
DEVICE T F(sin)(T x) { return sin(x); }
DEVICE T F(cos)(T x) { return cos(x); }
DEVICE T F(tan)(T x) { return tan(x); }
DEVICE T F(asin)(T x) { return asin(x); }
DEVICE T F(acos)(T x) { return acos(x); }
DEVICE T F(atan)(T x) { return atan(x); }
DEVICE T F(atan2)(T y, T x) { return atan2(y, x); }
DEVICE T F(sinh)(T x) { return sinh(x); }
DEVICE T F(cosh)(T x) { return cosh(x); }
DEVICE T F(tanh)(T x) { return tanh(x); }
DEVICE T F(asinh)(T x) { return asinh(x); }
DEVICE T F(acosh)(T x) { return acosh(x); }
DEVICE T F(atanh)(T x) { return atanh(x); }
DEVICE T F(erf)(T x) { return erf(x); }
DEVICE T F(erfc)(T x) { return erfc(x); }

// Exporters write norms and GELU with small powers, and so do those ops' gradients.
DEVICE T F(power)(T x, T y) { return y == 1 ? x : y == 2 ? x * x : y == 3 ? x * x * x : pow(x, y); }

DEVICE T F(fmod)(T a, T b) { return fmod(a, b); }
DEVICE T F(truncate_divide)(T a, T b) { return trunc(a / b); }

DEVICE T F(remainder)(T a, T b) {
  const T rest = fmod(a, b);
  return rest == 0 ? copysign(rest, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

DEVICE T F(floor_divide)(T a, T b) {
  if (b == 0) return a / b;
  const T rest = fmod(a, b);
  const T quotient = round((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
  return quotient == 0 ? copysign((T)0, a / b) : quotient;
}

DEVICE T F(relu)(T x) { return x < 0 ? (T)0 : x; }
DEVICE T F(softplus)(T x) { return F(relu)(x) + log1p(exp(-fabs(x))); }
DEVICE T F(hard_swish)(T x) { return x * F(clip)(fma(x, (T)1 / 6, (T)0.5f), 0, 1); }

DEVICE T F(sigmoid)(T x) {
  const T odds = exp(x > 40 ? (T)40 : x);
  return odds / (1 + odds);
}

DEVICE T F(silu)(T x) { return x * F(sigmoid)(x); }
DEVICE T F(normal_distribution)(T x) { return erfc(x * (T)-0.70710678118654752) / 2; }
DEVICE T F(gelu)(T x) { return x * F(normal_distribution)(x); }

DEVICE T F(gelu_slope)(T x) {
  return F(normal_distribution)(x) + x * exp(-x * x / 2) * (T)0.39894228040143268;
}

// Floats become integers by truncation, and saturate. NaN becomes 0.
DEVICE i32 F(to_i32)(T x) {
  return x != x ? 0 : x >= 0x1p31f ? 0x7fffffff : (i32)(x < -0x1p31f ? (T)-0x1p31f : x);
}

DEVICE i64 F(to_i64)(T x) {
  return x != x ? 0 : x >= 0x1p63f ? (i64)(~(u64)0 >> 1) : (i64)(x < -0x1p63f ? (T)-0x1p63f : x);
}

DEVICE u64 F(to_u64)(T x) { return x >= 0x1p64f ? ~(u64)0 : x > 0 ? (u64)x : 0; }

#undef F
