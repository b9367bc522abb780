// Combining one value from each thread of a row of a group.
//
// DEFINE_REDUCTION(name, T, COMBINE) defines `T name(T value, int width, LOCAL T* room)`. The group
// is cut into rows of `width` lanes, a power of two, and each thread gets the result of its row.
// All threads of the group must call it. `room` has GROUP elements, and is free again afterwards.

#ifdef __OPENCL_VERSION__

#define DEFINE_REDUCTION(name, T, COMBINE)                                    \
  DEVICE T name(T value, int width, LOCAL T* room) {                          \
    const int column = LANE & (width - 1);                                    \
    room[LANE] = value;                                                       \
    BARRIER();                                                                \
    for (int step = width / 2; step > 0; step /= 2) {                         \
      if (column < step) room[LANE] = COMBINE(room[LANE], room[LANE + step]); \
      BARRIER();                                                              \
    }                                                                         \
    value = room[LANE - column];                                              \
    BARRIER();                                                                \
    return value;                                                             \
  }

#else

// The 32 lanes of a warp exchange values without memory.
#define DEFINE_REDUCTION(name, T, COMBINE)                                            \
  DEVICE T name(T value, int width, T* room) {                                        \
    UNROLL for (int step = 16; step > 0; step /= 2) {                                 \
      if (step < width) {                                                             \
        const T other = __shfl_xor_sync(0xffffffff, value, step);                     \
        value = COMBINE(value, other);                                                \
      }                                                                               \
    }                                                                                 \
    if (width <= 32) return value;                                                    \
    if (LANE % 32 == 0) room[LANE / 32] = value;                                      \
    BARRIER();                                                                        \
    room += (LANE & -width) / 32;                                                     \
    value = room[0];                                                                  \
    for (int warp = 1; warp < width / 32; ++warp) value = COMBINE(value, room[warp]); \
    BARRIER();                                                                        \
    return value;                                                                     \
  }

#endif

#define PLUS(a, b) ((a) + (b))
// Both give NaN if either operand is.
#define LARGER(a, b) ((a) > (b) || (a) != (a) ? (a) : (b))
#define SMALLER(a, b) ((a) < (b) || (a) != (a) ? (a) : (b))
