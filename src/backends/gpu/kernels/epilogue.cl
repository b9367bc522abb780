// What becomes of a product's sums on their way into `y`. The host's side is in epilogue.h.
#include "quads.cl"

#if ACTIVATION
#define T VALUE(y)
#include "float_ops.cl"
#undef T
#define ACTIVATE(name, x) JOIN(name##_, VALUE(y))(x)

DEVICE Value activated(Value x) {
  return ACTIVATION == 1   ? ACTIVATE(gelu, x)
         : ACTIVATION == 2 ? ACTIVATE(hard_swish, x)
         : ACTIVATION == 3 ? ACTIVATE(sigmoid, x)
         : ACTIVATION == 4 ? ACTIVATE(silu, x)
                           : ACTIVATE(tanh, x);
}
#else
#define activated(x) (x)
#endif

// The bits of `steps`. They are no options, which would multiply the variants.
#define SCALES 1
#define ADDS_BIAS 2
#define ADDS_ADDEND 4
#define GATES 8
#define CLAMPS 16

typedef struct {
  GLOBAL STORED(y) * y;
  const GLOBAL STORED(y) * bias;
  const GLOBAL STORED(y) * addend;
  const GLOBAL STORED(y) * gate;
  int steps;
  Real alpha, low, high;
} Target;

// From the kernel's first parameters.
#define TARGET \
  { y, bias, addend, gate, steps, alpha, low, high }

// Where a quad goes: its offset in `y`, its place in the bias, and how many of the four exist.
typedef struct {
  Index offset, column, count;
} Slot;

#define EACH_QUAD UNROLL for (int q = 0; q < count; ++q)

// Each step is taken for all the quads together, so that their loads are in flight at once.
DEVICE void store_sums(Target to, Quad* sums, const Slot* slots, int count, Index step) {
  if (to.steps & SCALES) {
    EACH_QUAD EACH(j) sums[q].at[j] *= (Value)to.alpha;
  }
  if (to.steps & ADDS_BIAS) {
    EACH_QUAD {
      const Quad bias = read_y(to.bias + slots[q].column, 1, slots[q].count);
      EACH(j) sums[q].at[j] += bias.at[j];
    }
  }
  if (to.steps & ADDS_ADDEND) {
    EACH_QUAD {
      const Quad addend = read_y(to.addend + slots[q].offset, step, slots[q].count);
      EACH(j) sums[q].at[j] += addend.at[j];
    }
  }
  if (to.steps & GATES) {
    EACH_QUAD {
      const Quad gate = read_y(to.gate + slots[q].offset, step, slots[q].count);
      EACH(j) if (gate.at[j] <= to.low || gate.at[j] >= to.high) sums[q].at[j] = 0;
    }
  }
  if (to.steps & CLAMPS) {
    EACH_QUAD EACH(j) {
      const Value sum = sums[q].at[j];
      sums[q].at[j] = sum < to.low ? to.low : sum > to.high ? to.high : sum;
    }
  }
  EACH_QUAD {
    EACH(j) sums[q].at[j] = activated(sums[q].at[j]);
    write_y(to.y + slots[q].offset, step, slots[q].count, sums[q]);
  }
}
