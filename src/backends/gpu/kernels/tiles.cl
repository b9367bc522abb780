// Matrix products and convolutions, a tile of results for each group. See `Contraction` in tiles.h.
#include "epilogue.cl"
#include "tile_products.cl"

// The values of the option DIRECTION.
#define FORWARD 0
#define TRANSPOSED 1
#define WEIGHT_GRAD 2

#define ROWS (32 * WARPS_DOWN)
#define COLUMNS (GROUP / WARPS_DOWN)
// The quads of each tile that a thread fetches.
#define A_QUADS (ROWS * DEPTH / 4 / GROUP)
#define B_QUADS (COLUMNS * DEPTH / 4 / GROUP)
// The first spatial axis among those of the rows and of the depth: pixels start with the example.
#define ROW_SHIFT (DIRECTION != WEIGHT_GRAD)
#define DEPTH_SHIFT (DIRECTION == WEIGHT_GRAD)
#define EACH_SPATIAL(s) UNROLL for (int s = 0; s < SPATIAL; ++s)

#ifndef __OPENCL_VERSION__
// It bounds the registers, so that one group computes while another waits at a barrier.
#undef KERNEL
#define KERNEL extern "C" __global__ __launch_bounds__(GROUP, GROUP == 128 ? 3 : 2)
#endif

typedef QUAD_OF(STORED(a)) Fetched;

// The rows or the depth: its axes, their strides in `a` and in the other array that has them, and
// how far each spatial one moves in the image.
typedef struct {
  Axes lengths, strides, other_strides, moves;
} Nest;

// A row's or a step's share of an element's offset in `a`, and of its position in the image.
typedef struct {
  Count offset, other_offset;
  Count at[SPATIAL + 1];
} Share;

DEVICE Share share_of(Index i, Nest nest, int shift, Axes origin) {
  nest.lengths.rank = SPATIAL + 1;
  Axes place = unravel(i, nest.lengths);
  Share share;
  share.other_offset = offset_of(place, nest.other_strides);
  EACH_SPATIAL(s) {
    share.at[s] = place.at[s + shift] = place.at[s + shift] * nest.moves.at[s] + origin.at[s];
  }
  share.offset = offset_of(place, nest.strides);
  return share;
}

DEVICE bool is_inside(Share row, Share step, Axes image) {
  bool inside = true;
  EACH_SPATIAL(s) inside &= row.at[s] + step.at[s] < (Count)image.at[s];
  return inside;
}

DEVICE Index size_of(Nest nest) {
  Index size = nest.lengths.at[SPATIAL];
  EACH_SPATIAL(s) size *= nest.lengths.at[s];
  return size;
}

// All of a thread's quads start at one step, so that it unravels only one in each round.
DEVICE int step_of(int layout) {
  return layout == ALONG_LINES ? LANE / (GROUP / DEPTH) : LANE % (DEPTH / 4) * 4;
}

DEVICE int line_of(int layout, int q) {
  return layout == ALONG_LINES ? 4 * (LANE % (GROUP / DEPTH) + q * (GROUP / DEPTH))
                               : LANE / (DEPTH / 4) + q * (GROUP / (DEPTH / 4));
}

// Lines past the end repeat the last ones, and their results are dropped.
DEVICE Index line_to_read(int layout, int q, Index first, Index count) {
  return MIN(first + line_of(layout, q), count - (layout == ALONG_LINES ? 4 : 1));
}

DEVICE void fetch(Fetched* to, int layout, int j, const GLOBAL STORED(a) * from, bool exists) {
  if (layout == SCATTERED) {
    to->at[j] = exists ? *from : 0;
  } else {
    EACH(i) to->at[i] = 0;
    if (exists) *to = *(const GLOBAL Fetched*)from;
  }
}

DEVICE void put(Tile tile, int q, Fetched fetched, Value scale) {
  const int line = line_of(tile.layout, q);
  const int step = step_of(tile.layout);
  Quad quad;
  EACH(j) quad.at[j] = JOIN(load_, STORED(a))(fetched.at[j]) * scale;
  *quad_in(tile, line / 4, step / 4, (tile.layout == ALONG_LINES ? step : line) % 4) = quad;
}

#define FETCHES(layout) (layout == SCATTERED ? 4 : 1)

KERNEL void multiply_tiles(OUT(y), IN(bias), IN(addend), IN(gate), int steps, Real alpha, Real low,
                           Real high, IN(a), IN(b), Axes batch, Axes a_batch, Axes b_batch,
                           Axes y_batch, Index bias_step, Axes row_lengths, Axes a_rows,
                           Axes y_rows, Axes row_moves, Axes depth_lengths, Axes a_depth,
                           Axes b_depth, Axes depth_moves, Index columns, Index b_column,
                           Index y_column, Axes image, Axes origin, Axes periods, Index tiles_down,
                           Index parts, Index part_size) {
  SHARED Quad a_room[QUADS_IN_TILE(ROWS)];
  SHARED Quad b_room[QUADS_IN_TILE(COLUMNS)];
  const Tile a_tile = {a_room, ROWS, A_LAYOUT};
  const Tile b_tile = {b_room, COLUMNS, B_LAYOUT};
  Nest rows = {row_lengths, a_rows, y_rows, row_moves};
  Nest depth = {depth_lengths, a_depth, b_depth, depth_moves};
  Axes corner = origin;  // PoCL's threads share a parameter that is a struct, so none is changed.

  Count rest = GROUP_ID;
  const Count tiles_across = (columns + COLUMNS - 1) / COLUMNS;
  const Index left = rest % tiles_across * COLUMNS;
  rest /= tiles_across;
  const Index top = rest % tiles_down * ROWS;
  rest /= tiles_down;
  const Index part = rest % parts;
  rest /= parts;
  Index y_first = part * part_size;
  bool has_taps = true;
#if DIRECTION == TRANSPOSED
  // The pixels whose positions leave one remainder by the stride meet only every `period`th tap.
  // Each such phase is a convolution of its own, with a stride of 1.
  EACH_SPATIAL(s) {
    const Index stride = row_moves.at[s], dilation = depth_moves.at[s], period = periods.at[s];
    const Index length = row_lengths.at[s + 1], taps = depth_lengths.at[s];
    const Count phases = MIN(stride, length);
    const Index phase = rest % phases;
    rest /= phases;
    const Index reach = phase - origin.at[s];
    Index tap = 0;
    while (tap < taps && (reach - tap * dilation) % stride != 0) ++tap;
    has_taps &= tap < taps;
    y_first += phase * y_rows.at[s + 1];
    b += tap * b_depth.at[s];
    corner.at[s] = (reach - tap * dilation) / stride;
    rows.lengths.at[s + 1] = (length - phase - 1) / stride + 1;
    rows.other_strides.at[s + 1] *= phases;
    rows.moves.at[s] = 1;
    depth.lengths.at[s] = MAX(taps - tap - 1, 0) / period + 1;
    depth.other_strides.at[s] *= MIN(period, taps);
    depth.moves.at[s] = -(dilation / (stride / period));
  }
#endif
  const Axes matrix = unravel(rest, batch);
  a += offset_of(matrix, a_batch);
  b += offset_of(matrix, b_batch);
  y_first += offset_of(matrix, y_batch);
  const Index row_count = size_of(rows);
  const Index step_count = has_taps && top < row_count ? size_of(depth) : 0;
  const Index per_part = (step_count + parts * DEPTH - 1) / (parts * DEPTH) * DEPTH;
  const Index first = part * per_part;
  const Index last = MIN(first + per_part, step_count);

  Share a_lines[A_QUADS];
  Count b_lines[B_QUADS];
  UNROLL for (int q = 0; q < A_QUADS; ++q) {
    a_lines[q] = share_of(line_to_read(A_LAYOUT, q, top, row_count), rows, ROW_SHIFT, corner);
  }
  UNROLL for (int q = 0; q < B_QUADS; ++q) {
    b_lines[q] = line_to_read(B_LAYOUT, q, left, columns) * b_column;
  }

  const Axes nowhere = {0};
  Quad sums[8];
#if CORES == SPLIT_F32
  // The operands are scaled up, so that even the rest of a subnormal number keeps its bits. A tile
  // with a sum that is not finite is computed again, plainly: an infinity has no rest.
  bool plainly = false;
again:
  const Value scale = plainly ? 1.0f : 0x1p23f;
#else
  const bool plainly = false;
  const Value scale = 1;
#endif
  UNROLL for (int q = 0; q < 8; ++q) sums[q] = quad_of(0);
  // Each round fetches a pair of tiles, and meanwhile multiplies those of the round before.
  for (Index start = first; start < last + DEPTH; start += DEPTH) {
    Fetched a_fetched[A_QUADS], b_fetched[B_QUADS];
    UNROLL for (int j = 0; j < FETCHES(A_LAYOUT); ++j) {
      const Index k = start + step_of(A_LAYOUT) + j;
      const Share step = share_of(k, depth, DEPTH_SHIFT, nowhere);
      UNROLL for (int q = 0; q < A_QUADS; ++q) {
        fetch(&a_fetched[q], A_LAYOUT, j, a + (Index)(a_lines[q].offset + step.offset),
              (k < last) & is_inside(a_lines[q], step, image));
      }
    }
    UNROLL for (int j = 0; j < FETCHES(B_LAYOUT); ++j) {
      const Index k = start + step_of(B_LAYOUT) + j;
      const Count offset = share_of(k, depth, DEPTH_SHIFT, nowhere).other_offset;
      UNROLL for (int q = 0; q < B_QUADS; ++q) {
        fetch(&b_fetched[q], B_LAYOUT, j, b + (Index)(b_lines[q] + offset), k < last);
      }
    }
    if (start > first) add_tile_product(sums, a_tile, b_tile, last - start + DEPTH, plainly);
    BARRIER();
    UNROLL for (int q = 0; q < A_QUADS; ++q) put(a_tile, q, a_fetched[q], scale);
    UNROLL for (int q = 0; q < B_QUADS; ++q) put(b_tile, q, b_fetched[q], scale);
    BARRIER();
  }
#if CORES == SPLIT_F32
  f32 nothing = 0;
  UNROLL for (int q = 0; q < 8; ++q) EACH(j) nothing = fma(sums[q].at[j], 0.0f, nothing);
  if (!plainly && __syncthreads_or(nothing != 0)) {
    plainly = true;
    goto again;
  }
  UNROLL for (int q = 0; q < 8; ++q) EACH(j) sums[q].at[j] *= plainly ? 1.0f : 0x1p-46f;
#endif

  if (top + 4 * ROW_BLOCK >= row_count) return;
  Slot slots[8];
  EACH(i) {
    const Index row = top + 4 * ROW_BLOCK + i;
    const Index offset = y_first + (Index)share_of(row, rows, ROW_SHIFT, nowhere).other_offset;
    UNROLL for (int side = 0; side < 2; ++side) {
      const Index column = left + 4 * COLUMN_BLOCK(side);
      const Slot slot = {offset + column * y_column, (Index)rest * bias_step + column,
                         row < row_count ? columns - column : 0};
      slots[2 * i + side] = slot;
    }
  }
  const Target target = TARGET;
  store_sums(target, sums, slots, 8, y_column);
}
