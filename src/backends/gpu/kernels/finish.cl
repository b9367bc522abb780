#include "epilogue.cl"

DEFINE_READ(parts)

// Adds up `count` arrays like `y`, which has no gaps, and applies the epilogue. One part may be `y`
// itself. Each quad is shared by `width` threads.
KERNEL void finish_sums(OUT(y), IN(bias), IN(addend), IN(gate), int steps, Real alpha, Real low,
                        Real high, IN(parts), Index count, Index rows, Index columns, int width) {
  SHARED Quad room[GROUP];
  const int across = GROUP / width;
  const Count quad = GROUP_ID * across + LANE % across;
  const Count per_row = (columns + 3) / 4;
  const Index row = quad / per_row;
  const Index column = quad % per_row * 4;
  const Slot slot = {row * columns + column, column, row < rows ? columns - column : 0};
  Quad sum = quad_of(0);
#pragma unroll 4
  for (Index part = LANE / across; part < count; part += width) {
    const Quad term = read_parts(parts + part * rows * columns + slot.offset, 1, slot.count);
    EACH(j) sum.at[j] += term.at[j];
  }
  room[LANE] = sum;
  BARRIER();
  if (LANE >= across) return;
  for (int i = LANE + across; i < GROUP; i += across) EACH(j) sum.at[j] += room[i].at[j];
  const Target target = TARGET;
  store_sums(target, &sum, &slot, 1, 1);
}
