// Moving elements. The arrays are unsigned integers of the elements' width.

#define PER_THREAD 4

KERNEL void copy_strided(IN(from), OUT(to), Index size, Axes lengths, Axes from_strides,
                         Axes to_strides) {
  const Index first = GROUP_ID * (GROUP * PER_THREAD) + LANE;
  STORED(from) elements[PER_THREAD];
  Index offsets[PER_THREAD];
  UNROLL for (int k = 0; k < PER_THREAD; ++k) {
    if (first + k * GROUP >= size) continue;
    const Axes place = unravel(first + k * GROUP, lengths);
    elements[k] = from[offset_of(place, from_strides)];
    offsets[k] = offset_of(place, to_strides);
  }
  UNROLL for (int k = 0; k < PER_THREAD; ++k) {
    if (first + k * GROUP < size) to[offsets[k]] = elements[k];
  }
}

#define TILE 32

// The rows of each source matrix are consecutive, and so are the columns of each destination. A
// tile passes through the group's memory, so that both are touched in order.
KERNEL void copy_transposed(IN(from), OUT(to), Index rows, Index columns, Index from_step,
                            Index to_step, Axes tiles, Axes from_strides, Axes to_strides) {
  SHARED STORED(from) tile[TILE][TILE + 1];
  const Index across = (columns + TILE - 1) / TILE;
  const Index down = (rows + TILE - 1) / TILE;
  const Index left = GROUP_ID % across * TILE;
  const Index top = GROUP_ID / across % down * TILE;
  const Axes matrix = unravel(GROUP_ID / across / down, tiles);
  from += offset_of(matrix, from_strides);
  to += offset_of(matrix, to_strides);
  const int x = LANE % TILE;
  UNROLL for (int k = 0; k < TILE * TILE / GROUP; ++k) {
    const int y = LANE / TILE + k * (GROUP / TILE);
    if (top + y < rows && left + x < columns) tile[y][x] = from[(top + y) * from_step + left + x];
  }
  BARRIER();
  UNROLL for (int k = 0; k < TILE * TILE / GROUP; ++k) {
    const int y = LANE / TILE + k * (GROUP / TILE);
    if (top + x < rows && left + y < columns) to[(left + y) * to_step + top + x] = tile[x][y];
  }
}

KERNEL void fill(OUT(to), i64 bits, Index size, Axes lengths, Axes strides) {
  UNROLL for (int k = 0; k < PER_THREAD; ++k) {
    const Index i = (GROUP_ID * PER_THREAD + k) * GROUP + LANE;
    if (i < size) to[offset_of(unravel(i, lengths), strides)] = (STORED(to))bits;
  }
}

KERNEL void count_up(OUT(to), Index size) {
  if (THREAD_ID < size) to[THREAD_ID] = THREAD_ID;
}

KERNEL void require_all(IN(condition), Index size, FAULT) {
  if (THREAD_ID < size && !condition[THREAD_ID]) FAIL(0, 0);
}
