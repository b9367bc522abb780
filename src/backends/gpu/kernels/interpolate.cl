// Interpolation along one axis, or at points of an image.

// `x` is [outer, length, inner] and `y` is [outer, positions, inner], both without gaps.
KERNEL void blend(OUT(y), IN(x), IN(indices), IN(weights), Index size, Index length,
                  Index positions, Index inner, Index taps, FAULT) {
  if (THREAD_ID >= size) return;
  const Count slice = (Count)THREAD_ID / (Count)inner;
  const Index first = slice % (Count)positions * taps;
  x += slice / (Count)positions * length * inner + (THREAD_ID - slice * inner);
  VALUE(y) sum = 0;
  for (Index tap = first; tap < first + taps; ++tap) {
    const i64 index = LOAD(indices, tap);
    if (index < 0 || index >= length) {
      FAIL(index, length);
    } else {
      sum = fma(LOAD(x, (Index)index * inner), LOAD(weights, tap), sum);
    }
  }
  STORE(y, THREAD_ID, sum);
}

// The values of the enum `Outside`.
#define ZEROS 0
#define REFLECT 2

// The two pixels along one axis that make up the value at a point.
typedef struct {
  Index indices[2];
  Real weights[2];
} Neighbours;

DEVICE Neighbours neighbours_of(Real point, Index length, int outside, int align_corners) {
  Neighbours near = {{0, 0}, {0, 0}};
  const Real share = (point + 1) / 2;
  const Real position = align_corners ? share * ((Real)length - 1) : share * (Real)length - 0.5f;
  if (!(fabs(position) < INFINITY)) return near;
  const Real before = floor(position);
  near.weights[0] = 1 - (position - before);
  near.weights[1] = 1 - near.weights[0];
  UNROLL for (int i = 0; i < 2; ++i) {
    const i64 index = (i64)MIN(MAX(before + i, -0x1p62f), 0x1p62f);
    if (index >= 0 && index < length) {
      near.indices[i] = index;
    } else if (outside == REFLECT) {
      const i64 period = MAX(2 * (i64)length - (align_corners ? 2 : 0), 1);
      const i64 phase = (index % period + period) % period;
      near.indices[i] = phase < length ? phase : period - phase - (align_corners ? 0 : 1);
    } else {
      near.indices[i] = index < 0 ? 0 : length - 1;
      if (outside == ZEROS) near.weights[i] = 0;
    }
  }
  return near;
}

// `lengths` are those of `y` in its memory's order. Along each of those axes, `x_strides` move to
// another plane of the image, and `grid_strides` to another point.
KERNEL void bilinear_sample(OUT(y), IN(x), IN(grid), Index size, Axes lengths, Axes x_strides,
                            Axes grid_strides, Index height, Index width, Index row_step,
                            Index column_step, int outside, int align_corners) {
  if (THREAD_ID >= size) return;
  const Axes place = unravel(THREAD_ID, lengths);
  x += offset_of(place, x_strides);
  grid += offset_of(place, grid_strides);
  const Neighbours down = neighbours_of(LOAD(grid, 1), height, outside, align_corners);
  const Neighbours across = neighbours_of(LOAD(grid, 0), width, outside, align_corners);
  Real sum = 0;
  UNROLL for (int tap = 0; tap < 4; ++tap) {
    const Index pixel = down.indices[tap / 2] * row_step + across.indices[tap % 2] * column_step;
    sum = fma(LOAD(x, pixel), down.weights[tap / 2] * across.weights[tap % 2], sum);
  }
  STORE(y, THREAD_ID, sum);
}
