// The product of two tiles in a group's memory, by plain arithmetic or on NVIDIA's tensor cores.
//
// An operand's tile has DEPTH steps of the sum for each of its lines, which are the result's rows
// or columns. It is read in blocks of 4 lines by 4 steps. Each 32 threads make 32 x 32 results, of
// which a thread has the four rows of one block, and the columns of two. That is how tensor cores
// share out their results, once rows and columns are renumbered.

#define DEPTH 32

// An operand's quads run along its depth or along its lines. Those of one that is SCATTERED run
// along the depth too, but are gathered element by element.
#define SCATTERED 0
#define ALONG_DEPTH 1
#define ALONG_LINES 2

// The values of the option CORES.
#define PLAIN 0
#define SPLIT_F32 1
#define AS_BF16 2
#define AS_F16 3

typedef struct {
  LOCAL Quad* quads;
  int lines;
  int layout;
} Tile;

// A quad of padding after each four rows spreads the blocks over the banks.
#define QUADS_IN_TILE(lines) ((lines)*DEPTH / 4 + (lines) / 4)

// The quad `i` of a block.
DEVICE LOCAL Quad* quad_in(Tile tile, int line_block, int step_block, int i) {
  return tile.quads + (tile.layout == ALONG_LINES
                           ? step_block * (tile.lines + 1) + i * (tile.lines / 4) + line_block
                           : line_block * (DEPTH + 1) + i * (DEPTH / 4) + step_block);
}

typedef struct {
  Value at[4][4];  // By line, and then by step.
} Block;

DEVICE Block read_block(Tile tile, int line_block, int step_block) {
  Block block;
  EACH(i) {
    const Quad quad = *quad_in(tile, line_block, step_block, i);
    EACH(j) {
      if (tile.layout == ALONG_LINES) {
        block.at[j][i] = quad.at[j];
      } else {
        block.at[i][j] = quad.at[j];
      }
    }
  }
  return block;
}

#define PEER (LANE % 4)
#define OWN_BLOCK (LANE % 32 / 8 + LANE % 8 / 4 * 4)
#define ROW_BLOCK (LANE / 32 % WARPS_DOWN * 8 + OWN_BLOCK)
#define FIRST_COLUMN_BLOCK (LANE / 32 / WARPS_DOWN * 8)
// The thread's `sums[2 * row + side]` lie in this block of columns.
#define COLUMN_BLOCK(side) (FIRST_COLUMN_BLOCK + PEER + 4 * (side))

// Adds the products of four steps.
DEVICE void add_plainly(Quad* sums, Tile a, Tile b, int step_block) {
  const Block left = read_block(a, ROW_BLOCK, step_block);
  UNROLL for (int side = 0; side < 2; ++side) {
    const Block right = read_block(b, COLUMN_BLOCK(side), step_block);
    EACH(k) EACH(i) EACH(j) {
      Quad* sum = &sums[2 * i + side];
      sum->at[j] = MULTIPLY_ADD(left.at[i][k], right.at[j][k], sum->at[j]);
    }
  }
}

#if CORES != PLAIN

#if CORES == SPLIT_F32
#define MMA_KIND "m16n8k8.row.col.f32.tf32.tf32.f32"
#elif CORES == AS_BF16
#define MMA_KIND "m16n8k16.row.col.f32.bf16.bf16.f32"
#define PAIR_KIND "bf16x2"
#else
#define MMA_KIND "m16n8k16.row.col.f32.f16.f16.f32"
#define PAIR_KIND "f16x2"
#endif

// The 32 threads together add a product of 16 x 8 results. Each gives two words of two rows and of
// one column, and holds two sums of each of those rows.
DEVICE void mma(f32* sums, const u32* upper, const u32* lower, const u32* column) {
  asm("mma.sync.aligned." MMA_KIND
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(upper[0]), "r"(lower[0]), "r"(upper[1]), "r"(lower[1]), "r"(column[0]), "r"(column[1]));
}

// The four steps of a line, as tensor cores take them.
typedef struct {
  u32 words[4];
  u32 rests[4];
} Fragment;

#if CORES == SPLIT_F32

// A float is its nearest TF32 number, plus a rest of which TF32 holds all but the last bit.
DEVICE Fragment fragment_of(const f32* steps) {
  Fragment fragment;
  EACH(k) {
    fragment.words[k] = (bits_of_f32(steps[k]) + 0x1000) & 0xffffe000;
    fragment.rests[k] = bits_of_f32(steps[k] - f32_from_bits(fragment.words[k]));
  }
  return fragment;
}

// Tensor cores truncate their sums, so they only get short ones, with the small terms first.
DEVICE void add_fragments(f32* sums, Fragment upper, Fragment lower, Fragment column) {
  f32 part[4] = {0, 0, 0, 0};
  UNROLL for (int k = 0; k < 4; k += 2) {
    mma(part, upper.rests + k, lower.rests + k, column.words + k);
    mma(part, upper.words + k, lower.words + k, column.rests + k);
  }
  UNROLL for (int k = 0; k < 4; k += 2)
      mma(part, upper.words + k, lower.words + k, column.words + k);
  EACH(i) sums[i] += part[i];
}

#else

DEVICE Fragment fragment_of(const f32* steps) {
  Fragment fragment = {};
  UNROLL for (int k = 0; k < 2; ++k) {
    asm("cvt.rn." PAIR_KIND ".f32 %0, %1, %2;"
        : "=r"(fragment.words[k])
        : "f"(steps[2 * k + 1]), "f"(steps[2 * k]));
  }
  return fragment;
}

DEVICE void add_fragments(f32* sums, Fragment upper, Fragment lower, Fragment column) {
  mma(sums, upper.words, lower.words, column.words);
}

#endif

// Adds the products of sixteen steps, of which each of four peers reads one block.
DEVICE void add_on_cores(Quad* sums, Tile a, Tile b, int step_block) {
  const Block left = read_block(a, ROW_BLOCK, step_block + PEER);
  const Block right = read_block(b, FIRST_COLUMN_BLOCK + OWN_BLOCK, step_block + PEER);
  Fragment rows[4];
  EACH(i) rows[i] = fragment_of(left.at[i]);
  EACH(j) {
    const Fragment column = fragment_of(right.at[j]);
    UNROLL for (int i = 0; i < 4; i += 2) {
      f32 own[4];
      EACH(q) own[q] = sums[2 * i + q].at[j];
      add_fragments(own, rows[i], rows[i + 1], column);
      EACH(q) sums[2 * i + q].at[j] = own[q];
    }
  }
}

#endif

// Adds the product of the tiles, which hold zeros from step `count` on.
DEVICE void add_tile_product(Quad* sums, Tile a, Tile b, Index count, bool plainly) {
#if CORES != PLAIN
  if (!plainly) {
    add_on_cores(sums, a, b, 0);
    if (count > DEPTH / 2) add_on_cores(sums, a, b, 4);
    return;
  }
#endif
  const int blocks = MIN(count + 3, DEPTH) / 4;
#if CORES == PLAIN && !defined(__OPENCL_VERSION__)
#pragma unroll 2
#else
#pragma unroll 1
#endif
  for (int block = 0; block < blocks; ++block) add_plainly(sums, a, b, block);
}
