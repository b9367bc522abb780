// Small or thin matrix products, for which tiles would be mostly empty.
#define WHOLE 0
#include "epilogue.cl"
#include "group.cl"

DEFINE_REDUCTION(total, Value, PLUS)

// Each of the `count` results is a dot product, which `width` threads of each of `parts` groups
// share. With `along_depth` those threads are neighbours, and otherwise the results are.
KERNEL void multiply_dots(OUT(y), IN(bias), IN(addend), IN(gate), int steps, Real alpha, Real low,
                          Real high, IN(a), IN(b), Axes lengths, Axes a_strides, Axes b_strides,
                          Axes y_strides, Index count, Index columns, Index depth, Index a_step,
                          Index b_step, int width, int along_depth, Index parts) {
  SHARED Value room[GROUP];
  const int across = GROUP / width;
  const int share = along_depth ? LANE % width : LANE / across;
  const Index result = GROUP_ID / parts * across + (along_depth ? LANE / width : LANE % across);
  const Index part = GROUP_ID % parts;
  const Axes place = unravel(MIN(result, count - 1), lengths);
  a += offset_of(place, a_strides);
  b += offset_of(place, b_strides);
  const Index jump = width * parts;
  Value sum = 0;
  for (Index first = part * width + share; first < depth; first += 8 * jump) {
    Value left[8], right[8];
    UNROLL for (int i = 0; i < 8; ++i) {
      const Index k = first + i * jump;
      left[i] = k < depth ? LOAD(a, k * a_step) : 0;
      right[i] = k < depth ? LOAD(b, k * b_step) : 0;
    }
    UNROLL for (int i = 0; i < 8; ++i) sum = MULTIPLY_ADD(left[i], right[i], sum);
  }
  Quad quad = quad_of(total_spaced(sum, width, along_depth ? 1 : across, room));
  if (share != 0 || result >= count) return;
  const Slot slot = {part * count + offset_of(place, y_strides), result % columns, 1};
  const Target target = TARGET;
  store_sums(target, &quad, &slot, 1, 1);
}
