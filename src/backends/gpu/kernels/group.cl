// Combining one value from each thread of a row of a group.
//
// DEFINE_REDUCTION(name, T, COMBINE) defines `T name(T value, int width, LOCAL T* room)`. The group
// is cut into rows of `width` lanes, a power of two, and each thread gets the result of its row.
// All threads of the group must call it. `room` has GROUP elements, and is free again afterwards.
//
// It also defines `name_spaced(value, width, spacing, room)`, for rows whose lanes lie `spacing`
// apart, which is a power of two as well.

#ifdef __OPENCL_VERSION__

// Two steps, since barriers in a loop are slow to compile.
#define DEFINE_SPACED_REDUCTION(name, T, COMBINE)                                       \
  DEVICE T name(T value, int width, int spacing, LOCAL T* room) {                       \
    const int span = width * spacing;                                                   \
    const int reach = MIN(span, 16 * spacing);                                          \
    room[LANE] = value;                                                                 \
    BARRIER();                                                                          \
    if ((LANE & (span - 1)) < reach) {                                                  \
      for (int i = reach; i < span; i += reach) value = COMBINE(value, room[LANE + i]); \
      room[LANE] = value;                                                               \
    }                                                                                   \
    BARRIER();                                                                          \
    room += (LANE & -span) + (LANE & (spacing - 1));                                    \
    value = room[0];                                                                    \
    for (int i = spacing; i < reach; i += spacing) value = COMBINE(value, room[i]);     \
    BARRIER();                                                                          \
    return value;                                                                       \
  }

#else

// The 32 lanes of a warp exchange values without memory.
#define DEFINE_SPACED_REDUCTION(name, T, COMBINE)                              \
  DEVICE T name(T value, int width, int spacing, T* room) {                    \
    const int span = width * spacing;                                          \
    UNROLL for (int step = 16; step > 0; step /= 2) {                          \
      if (step >= spacing && step < span) {                                    \
        const T other = __shfl_xor_sync(0xffffffff, value, step);              \
        value = COMBINE(value, other);                                         \
      }                                                                        \
    }                                                                          \
    const int reach = MAX(spacing, 32);                                        \
    if (span <= reach) return value;                                           \
    room[LANE] = value;                                                        \
    BARRIER();                                                                 \
    room += (LANE & -span) + (LANE & (reach - 1));                             \
    value = room[0];                                                           \
    for (int i = reach; i < span; i += reach) value = COMBINE(value, room[i]); \
    BARRIER();                                                                 \
    return value;                                                              \
  }

#endif

#define DEFINE_REDUCTION(name, T, COMBINE)           \
  DEFINE_SPACED_REDUCTION(name##_spaced, T, COMBINE) \
  DEVICE T name(T value, int width, LOCAL T* room) { return name##_spaced(value, width, 1, room); }

#define PLUS(a, b) ((a) + (b))
// Both give NaN if either operand is.
#define LARGER(a, b) ((a) > (b) || (a) != (a) ? (a) : (b))
#define SMALLER(a, b) ((a) < (b) || (a) != (a) ? (a) : (b))
