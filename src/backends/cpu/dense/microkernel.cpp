#include "backends/cpu/dense/microkernel.h"

#include <algorithm>
#include <array>
#include <utility>

#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/dense/microkernel.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/dense/epilogue-inl.h"
#include "backends/cpu/halves-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::HWY_NAMESPACE {
namespace {

/// Spreads the prefetches of upcoming memory evenly over a block's arithmetic.
struct Prefetcher {
  const char* next;
  int64_t step;
};

// The inner loop fills every register. Left to itself, GCC moves the sums between them and adds
// counters that it then spills, which costs a fifth more instructions.

template <class V>
HWY_INLINE void add_product(V& sum, V left, V right) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  if constexpr (math::kSingle<V>) {
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(left.raw), "v"(right.raw));
    return;
  }
#endif
  sum = hn::MulAdd(left, right, sum);
}

/// An element of `kPairs`.
struct Pair {
  float word;
};

template <class Stored, class V>
HWY_INLINE void add_step(V& sum, V left, V right) {
  if constexpr (std::is_same_v<Stored, Pair>) {
    asm volatile("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(left.raw), "v"(right.raw));
  } else {
    add_product(sum, left, right);
  }
}

template <class T, class Stored>
HWY_INLINE VectorOf<T> load_right(const Stored* from) {
  if constexpr (std::is_same_v<Stored, Pair>) {
    return hn::LoadU(Full<T>(), &from->word);
  } else {
    return load_widened(Full<T>(), from);
  }
}

template <class Position>
HWY_INLINE void advance(Position& position, int64_t step) {
  position += step;
  asm("" : "+r"(position));
}

/// Takes one step of the sum.
template <class T, class Stored, int kRows, int kVectors>
HWY_INLINE void accumulate(VectorOf<T> (&sums)[kRows][kVectors], const T* const (&a)[kRows],
                           int64_t& at, int64_t a_step, const Stored*& b, int64_t b_step) {
  const Full<T> d;
  VectorOf<T> right[kVectors];
  PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) right[v] = load_right<T>(b + v * kLanesOf<T>);
  PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) {
    const auto left = hn::Set(d, a[r][at]);
    PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) {
      add_step<Stored>(sums[r][v], left, right[v]);
    }
  }
  advance(at, a_step);
  advance(b, b_step);
}

template <class T, int kRows, int64_t kWidth>
HWY_INLINE void prefetch_tile(const T* data, const int64_t* offsets, int64_t column) {
  if (data == nullptr) return;
  PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) {
    PULLBACK_UNROLL for (int64_t i = 0; i < kWidth; i += kLineBytes / sizeof(T)) {
      __builtin_prefetch(data + offsets[r] + column + i);
    }
  }
}

/// The tiles of `kRows` rows from `row`, in the columns from `column` up to `end`.
template <class T, class Stored, int kRows, int kVectors>
void multiply_strip(const GemmBlock<T>& block, int64_t row, int64_t column, int64_t end,
                    Prefetcher& prefetcher) {
  constexpr int64_t kWidth = kVectors * kLanesOf<T>;
  // A small tile would wait on its own sums, so it keeps several sets of them.
  constexpr int kSets = kRows * kVectors <= 2 ? 4 : (kRows * kVectors <= 6 ? 2 : 1);
  constexpr int kUnroll = std::max(kSets, 2);
  const T* a[kRows];
  int64_t offsets[kRows];
  PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) {
    a[r] = block.a + block.a_rows[row + r];
    offsets[r] = block.c_rows[row + r];
  }
  const int64_t a_step = block.a_step;
  const int64_t b_step = block.b.step != 0 ? block.b.step : kWidth;
  const char* ahead = prefetcher.next;
  const int64_t ahead_step = prefetcher.step;
  for (; column < end; column += kWidth) {
    VectorOf<T> sums[kSets][kRows][kVectors];
    PULLBACK_UNROLL for (int s = 0; s < kSets; ++s) {
      PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) {
        PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) sums[s][r][v] = hn::Zero(Full<T>());
      }
    }
    // The epilogue's operands are prefetched while the tile's sums are computed.
    prefetch_tile<T, kRows, kWidth>(block.c, offsets, column);
    prefetch_tile<T, kRows, kWidth>(block.epilogue.addend, offsets, column);
    prefetch_tile<T, kRows, kWidth>(block.epilogue.gate, offsets, column);
    const Stored* panel =
        block.b.data.template as<Stored>() + (block.b.step != 0 ? column : column * block.b.height);
    for (const Segment& segment : block.segments) {
      int64_t at = segment.a;
      const Stored* b = panel + segment.b * b_step;
      for (const Stored* const last = b + (block.depth & -kUnroll) * b_step; b != last;) {
        PULLBACK_UNROLL for (int i = 0; i < (kVectors > 2 ? kUnroll : 1); ++i) {
          __builtin_prefetch(ahead, 0, 2);
          advance(ahead, ahead_step);
        }
        accumulate(sums[0], a, at, a_step, b, b_step);
        accumulate(sums[1 % kSets], a, at, a_step, b, b_step);
        if constexpr (kUnroll == 4) {
          accumulate(sums[2], a, at, a_step, b, b_step);
          accumulate(sums[3], a, at, a_step, b, b_step);
        }
      }
      for (int64_t left = block.depth & (kUnroll - 1); left > 0; --left) {
        accumulate(sums[0], a, at, a_step, b, b_step);
      }
    }
    PULLBACK_UNROLL for (int s = 1; s < kSets; ++s) {
      PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) {
        PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) {
          sums[0][r][v] = hn::Add(sums[0][r][v], sums[s][r][v]);
        }
      }
    }
    store_tile(sums[0], block.epilogue, block.c, offsets, column,
               end - column - (kWidth - kLanesOf<T>));
  }
  prefetcher.next = ahead;
}

template <class T, class Stored, size_t... kIndex>
constexpr auto strips_of(std::index_sequence<kIndex...> /*indices*/) {
  return std::array{&multiply_strip<T, Stored, kIndex % kTileRows + 1, kIndex / kTileRows + 1>...};
}

/// The loops for each height and width of a tile, whose right operand is stored as `dtype`.
template <class T>
const auto& strips_for(DType dtype) {
  constexpr auto kTileShapes = std::make_index_sequence<kTileRows * kTileVectors<T>>();
  if constexpr (sizeof(T) == 4) {
    static constexpr auto kFloat16 = strips_of<T, Float16>(kTileShapes);
    static constexpr auto kBFloat16 = strips_of<T, BFloat16>(kTileShapes);
#if HWY_TARGET == HWY_AVX3
    static constexpr auto kPaired = strips_of<T, Pair>(kTileShapes);
    if (dtype == kPairs) return kPaired;
#endif
    if (dtype != DType::kFloat32) return dtype == DType::kFloat16 ? kFloat16 : kBFloat16;
  }
  static constexpr auto kStrips = strips_of<T, T>(kTileShapes);
  return kStrips;
}

/// Fetches `upcoming` during `tiles` tiles down the whole width of a block.
template <class T>
Prefetcher prefetcher_for(const GemmBlock<T>& block, Upcoming upcoming, int64_t tiles) {
  // Tiles of few rows are bound by loads, so prefetching gains them nothing.
  if (upcoming.bytes == 0 || block.rows <= 2) return {block.b.data.template as<char>(), 0};
  const int64_t turns = tiles * divide_up(block.columns, kTileVectors<T> * kLanesOf<T>) *
                        block.depth * std::ssize(block.segments) / (kTileVectors<T> > 2 ? 1 : 2);
  return {static_cast<const char*>(upcoming.data),
          std::min(kLineBytes, divide_up(upcoming.bytes, std::max<int64_t>(turns, 1)))};
}

template <class T>
void multiply(const GemmBlock<T>& block) {
  constexpr int64_t kVectors = kTileVectors<T>;
  const auto& strips = strips_for<T>(block.b.data.dtype());
  const int64_t vectors = divide_up(block.columns, kLanesOf<T>);
  const int64_t narrow = vectors % kVectors;
  const int64_t wide_end = std::min(block.columns, (vectors - narrow) * kLanesOf<T>);
  // With nothing else to fetch, a long run of consecutive rows of A is fetched a few tiles ahead.
  constexpr int64_t kLead = 2048;
  constexpr int64_t kLong = 16 * kTileRows;
  const int64_t tile_bytes = kTileRows * block.depth * static_cast<int64_t>(sizeof(T));
  const bool streams = block.upcoming.bytes == 0 && block.rows > kLong &&
                       block.a_rows.step == block.depth && block.a_step == 1;
  Prefetcher prefetcher =
      streams ? prefetcher_for(block, {block.a, tile_bytes}, 1)
              : prefetcher_for(block, block.upcoming, divide_up(block.rows, kTileRows));
  for (int64_t row = 0; row < block.rows;) {
    if (streams) {
      prefetcher.next =
          reinterpret_cast<const char*>(block.a + (row + kTileRows) * block.depth) + kLead;
    }
    const int64_t height = tile_height(block.rows - row);
    const auto strip = [&](int64_t across) {
      return strips[(across - 1) * kTileRows + height - 1];
    };
    if (wide_end > 0) strip(kVectors)(block, row, 0, wide_end, prefetcher);
    if (narrow > 0) strip(narrow)(block, row, wide_end, block.columns, prefetcher);
    block.epilogue.activate(block.c, block.c_rows, row, row + height, block.columns);
    row += height;
  }
}

template <class T, int kRows>
HWY_INLINE void dot_rows(StridedMatrix<T> matrix, int64_t depth, const T* vector, T* results) {
  constexpr int64_t kLanes = kLanesOf<T>;
  const Full<T> d;
  VectorOf<T> sums[kRows][2];
  PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) sums[r][0] = sums[r][1] = hn::Zero(d);
  const auto add = [&](int set, int64_t k, int64_t count) HWY_ATTR {
    const auto right = load_up_to(vector + k, count);
    PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) {
      sums[r][set] = hn::MulAdd(load_up_to(matrix.at(r, 0).data + k, count), right, sums[r][set]);
    }
  };
  int64_t k = 0;
  for (; k + 2 * kLanes <= depth; k += 2 * kLanes) {
    add(0, k, kLanes);
    add(1, k + kLanes, kLanes);
  }
  for (; k < depth; k += kLanes) add(0, k, depth - k);
  PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) {
    results[r] = hn::GetLane(hn::SumOfLanes(d, hn::Add(sums[r][0], sums[r][1])));
  }
}

template <class T>
void dot(StridedMatrix<T> matrix, int64_t rows, int64_t depth, const T* vector, T* results) {
  int64_t r = 0;
  for (; r + 4 <= rows; r += 4) dot_rows<T, 4>(matrix.at(r, 0), depth, vector, results + r);
  for (; r < rows; ++r) dot_rows<T, 1>(matrix.at(r, 0), depth, vector, results + r);
}

#if HWY_CAP_GE256
/// Four rows of eight columns, from columns that are contiguous and `from_step` apart.
HWY_INLINE void transpose_block(const float* from, int64_t from_step, float* to, int64_t step) {
  const hn::FixedTag<float, 8> d;
  const hn::FixedTag<float, 4> half;
  const hn::FixedTag<double, 4> pairs;
  hn::Vec<decltype(d)> in[4];
  PULLBACK_UNROLL for (int i = 0; i < 4; ++i) {
    in[i] = hn::Combine(d, hn::LoadU(half, from + (i + 4) * from_step),
                        hn::LoadU(half, from + i * from_step));
  }
  const auto store_two = [&](auto left, auto right, float* rows) HWY_ATTR {
    const auto x = hn::BitCast(pairs, left);
    const auto y = hn::BitCast(pairs, right);
    hn::StoreU(hn::BitCast(d, hn::InterleaveLower(pairs, x, y)), d, rows);
    hn::StoreU(hn::BitCast(d, hn::InterleaveUpper(pairs, x, y)), d, rows + step);
  };
  store_two(hn::InterleaveLower(d, in[0], in[1]), hn::InterleaveLower(d, in[2], in[3]), to);
  store_two(hn::InterleaveUpper(d, in[0], in[1]), hn::InterleaveUpper(d, in[2], in[3]),
            to + 2 * step);
}

/// Needs at least one block. The last block of either direction overlaps the one before.
void transpose(StridedMatrix<float> from, int64_t rows, int64_t columns, float* to, int64_t step) {
  constexpr int64_t kLine = 16;  // Both sides move a cache line at a time.
  for (int64_t first = 0; first < columns; first += kLine) {
    const int64_t left = std::min(first, columns - 8);
    const int64_t right = std::min(first + 8, columns - 8);
    for (int64_t next = 0; next < rows; next += 4) {
      const int64_t r = std::min(next, rows - 4);
      const float* source = from.data + r;
      const int64_t across = from.column_step;
      PULLBACK_UNROLL for (int64_t i = 0; i < 4; ++i) {
        __builtin_prefetch(source + (first + kLine + next % kLine + i) * across, 0, 2);
      }
      transpose_block(source + left * across, across, to + r * step + left, step);
      if (right != left)
        transpose_block(source + right * across, across, to + r * step + right, step);
    }
  }
}
#endif

template <class T>
void gather(StridedMatrix<T> from, int64_t rows, int64_t columns, T* to, int64_t step) {
  constexpr int64_t kLanes = kLanesOf<T>;
  if (from.column_step == 1 && columns >= kLanes) {
    const Full<T> d;
    const int64_t last = columns - kLanes;
    const int64_t ahead = 16 * from.row_step;
    for (int64_t r = 0; r < rows; ++r, from.data += from.row_step, to += step) {
      for (int64_t i = 0; i < last + kLanes; i += kLanes) {
        const int64_t at = std::min(i, last);
        __builtin_prefetch(from.data + at + ahead, 0, 2);
        hn::StoreU(hn::LoadU(d, from.data + at), d, to + at);
      }
    }
    return;
  }
  if (from.row_step == 1 && columns == 3 && step == 3) {  // The planes of a colour picture.
    const auto plane = [&](int64_t i) HWY_ATTR { return hn::LoadU(Full<T>(), from.at(0, i).data); };
    for (; rows >= kLanes; rows -= kLanes, from.data += kLanes, to += 3 * kLanes) {
      hn::StoreInterleaved3(plane(0), plane(1), plane(2), Full<T>(), to);
    }
  }
#if HWY_CAP_GE256
  if constexpr (sizeof(T) == 4) {
    if (from.row_step == 1 && rows >= 4 && columns >= 8) {
      return transpose(from, rows, columns, to, step);
    }
  }
#endif
  constexpr int64_t kBand = 64;
  for (int64_t first = 0; first < rows; first += kBand) {
    const int64_t last = std::min(rows, first + kBand);
    for (int64_t i = 0; i < columns; ++i) {
      for (int64_t r = first; r < last; ++r)
        std::memcpy(to + r * step + i, static_cast<const void*>(from.at(r, i).data), sizeof(T));
    }
  }
}

template <class T>
void interleave(StridedMatrix<T> from, int64_t rows, int64_t columns, T* to, int64_t step) {
  constexpr int64_t kMoved = kTileRows + kInterleaveSlack;
  constexpr int64_t kBand = 8;
  for (int64_t first = 0; first < columns; first += kBand) {
    const int64_t count = std::min(kBand, columns - first);
    T* group = to + first * kTileRows;
    for (int64_t row = 0; row < rows; row += kTileRows, group += step) {
      const T* source = from.at(row, first).data;
      if (row + kMoved > rows) {
        gather<T>({source, from.column_step}, count, std::min(kTileRows, rows - row), group,
                  kTileRows);
        continue;
      }
      for (int64_t k = 0; k < count; ++k, source += from.column_step) {
        __builtin_prefetch(source + kBand * from.column_step, 0, 2);
        hwy::CopyBytes<kMoved * sizeof(T)>(source, group + k * kTileRows);
      }
    }
  }
}

template <class T>
constexpr Microkernels<T> kTiles{
    kLanesOf<T>, kTileVectors<T>* kLanesOf<T>, multiply<T>, dot<T>, gather<T>, interleave<T>};

const Microkernels<float>* float_tiles() { return &kTiles<float>; }
const Microkernels<double>* double_tiles() { return &kTiles<double>; }

}  // namespace
}  // namespace pullback::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::cpu {

HWY_EXPORT(float_tiles);
HWY_EXPORT(double_tiles);

template <>
const Microkernels<float>& tiles() {
  return *HWY_DYNAMIC_DISPATCH(float_tiles)();
}

template <>
const Microkernels<double>& tiles() {
  return *HWY_DYNAMIC_DISPATCH(double_tiles)();
}

}  // namespace pullback::cpu
#endif
