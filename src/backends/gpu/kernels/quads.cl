// Four neighbouring values, in the type that the operand `y` is computed in.
//
// The option WHOLE promises that the elements of each quad are consecutive and aligned, and that
// none is cut short. One instruction then moves all four.

#define QUAD_OF(T)                                 \
  struct __attribute__((aligned(4 * sizeof(T)))) { \
    T at[4];                                       \
  }
#define EACH(j) UNROLL for (int j = 0; j < 4; ++j)

typedef VALUE(y) Value;
typedef QUAD_OF(Value) Quad;

DEVICE Quad quad_of(Value value) {
  Quad quad;
  EACH(j) quad.at[j] = value;
  return quad;
}

// Defines `read_x`, which reads the first `count` of four elements and gives zeros for the rest.
#define DEFINE_READ(x)                                                        \
  typedef QUAD_OF(STORED(x)) x##_quad;                                        \
  DEVICE Quad read_##x(const GLOBAL STORED(x) * x, Index step, Index count) { \
    x##_quad stored = {{0, 0, 0, 0}};                                         \
    if (WHOLE) {                                                              \
      if (count > 0) stored = *(const GLOBAL x##_quad*)x;                     \
    } else {                                                                  \
      EACH(j) if (j < count) stored.at[j] = x[j * step];                      \
    }                                                                         \
    Quad quad;                                                                \
    EACH(j) quad.at[j] = JOIN(load_, STORED(x))(stored.at[j]);                \
    return quad;                                                              \
  }

DEFINE_READ(y)

DEVICE void write_y(GLOBAL STORED(y) * y, Index step, Index count, Quad quad) {
  y_quad stored;
  EACH(j) stored.at[j] = JOIN(store_, STORED(y))(quad.at[j]);
  if (WHOLE) {
    if (count > 0) *(GLOBAL y_quad*)y = stored;
  } else {
    EACH(j) if (j < count) y[j * step] = stored.at[j];
  }
}

// For each float type `fma`, and for integers the plain operators.
#define multiply_add_f32 fma
#define multiply_add_f64 fma
#define multiply_add_i32(a, b, c) ((i32)((u32)(a) * (u32)(b) + (u32)(c)))
#define multiply_add_i64(a, b, c) ((i64)((u64)(a) * (u64)(b) + (u64)(c)))
#define multiply_add_u64(a, b, c) ((a) * (b) + (c))
#define MULTIPLY_ADD JOIN(multiply_add_, VALUE(y))
