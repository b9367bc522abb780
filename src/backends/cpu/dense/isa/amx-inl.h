// Products of bytes and of bfloat16 on Intel's AMX. Only for Highway's target AVX3.
//
// A tile's right operand has the layout of our packed panels, so the vector loops can take over any
// block. The segments of a sum are laid end to end and cut into chunks of 16 words. All tiles are
// whole, and so need one configuration. An operand that does not lie in whole tiles is copied and
// padded with zeros, which keeps every load inside its array.
#pragma once

#include <memory_resource>
#include <vector>

#include "backends/cpu/dense/isa/amx_instructions.h"
#include "backends/cpu/dense/isa/avx512-inl.h"
#include "backends/cpu/dense/mixed_kernels.h"
#include "backends/cpu/dense/read_ahead.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::HWY_NAMESPACE::amx {
namespace {

using namespace cpu::amx;

/// The rows of a strip of sums, and the columns of a panel.
constexpr int64_t kStripRows = 2 * kSide;
constexpr int kPanelVectors = 4;
constexpr int64_t kPanelWidth = kPanelVectors * kSide;

/// The operands of a `GemmBlock`, whose offsets in A count `Element`s. Words are moved as floats.
template <class Element>
struct TileProduct {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  std::span<const Segment> segments;
  const Element* a;
  RowStarts a_rows;
  int64_t a_step;
  Panels<float> b;
  Upcoming upcoming;

  [[nodiscard]] int64_t steps() const { return depth * std::ssize(segments); }
  [[nodiscard]] int64_t chunks() const { return divide_up(steps(), kSide); }
  [[nodiscard]] int64_t vectors() const { return divide_up(columns, kSide); }

  /// Whether tiles clearly beat a vector loop whose instruction takes `cycles`. By Intel's manual,
  /// a product of tiles takes 16 cycles, and so does storing one.
  [[nodiscard]] bool repays_tiles(double cycles) const {
    constexpr int64_t kSetUp = 500;
    constexpr double kMargin = 1.5;
    const int64_t on_tiles = divide_up(rows, kSide) * vectors() * 16 * (chunks() + 2);
    const int64_t copying = 2 * rows * (chunks() + vectors());
    return rows > 1 && kMargin * static_cast<double>(kSetUp + on_tiles + copying) <
                           cycles * static_cast<double>(rows * vectors() * steps());
  }
};

float* allocate_words(std::pmr::memory_resource& memory, int64_t count) {
  return static_cast<float*>(memory.allocate(count * kWordBytes, kLineBytes));
}

TileRows rows_at(const void* data, int64_t stride) {
  return {static_cast<const std::byte*>(data), stride};
}

/// The tiles of B: for each vector of columns, one for each chunk.
template <class Element>
std::pmr::vector<TileRows> right_tiles(const TileProduct<Element>& p,
                                       std::pmr::memory_resource& memory) {
  const Full<float> d;
  const int64_t chunks = p.chunks();
  std::pmr::vector<TileRows> result(p.vectors() * chunks, &memory);
  const Segment* segment = p.segments.data();
  for (int64_t chunk = 0, k = 0; chunk < chunks; ++chunk) {
    const int64_t count = std::min(kSide, p.steps() - chunk * kSide);
    int64_t rows[kSide] = {};
    bool in_place = count == kSide;
    for (int64_t i = 0; i < count; ++i) {
      rows[i] = segment->b + k;
      in_place &= rows[i] == rows[0] + i;
      if (++k < p.depth) continue;
      k = 0;
      ++segment;
    }
    for (int64_t column = 0; column < p.columns; column += kSide) {
      const int64_t panel = p.b.step != 0 ? 0 : column - column % kPanelWidth;
      const int64_t step =
          p.b.step != 0 ? p.b.step : std::min(kPanelWidth, p.vectors() * kSide - panel);
      const float* from = p.b.data.template as<float>() + panel * p.b.height + (column - panel);
      TileRows& tile = result[column / kSide * chunks + chunk];
      tile = rows_at(from + rows[0] * step, step * kWordBytes);
      if (in_place) continue;
      float* const copy = allocate_words(memory, kSide * kSide);
      for (int64_t i = 0; i < kSide; ++i)
        hn::Store(i < count ? hn::LoadU(d, from + rows[i] * step) : hn::Zero(d), d,
                  copy + i * kSide);
      tile = rows_at(copy, kLineBytes);
    }
  }
  return result;
}

/// The tiles of 16 rows of A, one for each chunk.
template <class Element>
class LeftTiles {
 public:
  LeftTiles(const TileProduct<Element>& p, std::pmr::memory_resource& memory)
      : p_(p), memory_(memory), starts_(&memory), pitch_((p.chunks() | 1) * kSide) {
    if (p.a_step * kUnit != kWordBytes || p.depth % kSide != 0) return;
    starts_.reserve(p.chunks());
    for (const Segment& segment : p.segments) {
      for (int64_t k = 0; k < p.depth; k += kSide)
        starts_.push_back(segment.a * kUnit + k * kWordBytes);
    }
  }

  /// Takes the rows from `first`. Those past the last keep old words, and their sums are ignored.
  void move_to(int64_t first) {
    const int64_t end = std::min(p_.rows, first + kSide);
    in_place_ = !starts_.empty() && evenly_spaced(first, end) == kSide;
    if (in_place_) {
      rows_ = rows_at(p_.a + p_.a_rows[first], spacing(first) * kUnit);
      return;
    }
    if (copy_ == nullptr) {
      copy_ = allocate_words(memory_, kSide * pitch_);
      for (int64_t i = 0; i < kSide; ++i)
        std::fill_n(copy_ + i * pitch_ + (p_.chunks() - 1) * kSide, kSide, 0.0F);
    }
    rows_ = rows_at(copy_, pitch_ * kWordBytes);
    p_.a_step* kUnit == kWordBytes ? copy_rows(first, end) : transpose_rows(first, end);
  }

  TileRows operator[](int64_t chunk) const {
    return {rows_.data + (in_place_ ? starts_[chunk] : chunk * kLineBytes), rows_.stride};
  }

 private:
  static constexpr int64_t kUnit = sizeof(Element);

  [[nodiscard]] int64_t spacing(int64_t row) const { return p_.a_rows[row + 1] - p_.a_rows[row]; }

  /// How many rows from `first` are.
  [[nodiscard]] int64_t evenly_spaced(int64_t first, int64_t end) const {
    int64_t next = first + 1;
    while (next < end && spacing(next - 1) == spacing(first)) ++next;
    return next - first;
  }

  [[nodiscard]] const float* words_at(int64_t row, const Segment& segment) const {
    return reinterpret_cast<const float*>(p_.a + (p_.a_rows[row] + segment.a));
  }

  void copy_rows(int64_t first, int64_t end) const {
    const int64_t depth = p_.depth;
    for (int64_t row = first; row < end; ++row) {
      float* to = copy_ + (row - first) * pitch_;
      for (const Segment& segment : p_.segments) {
        const float* from = words_at(row, segment);
        for (int64_t k = 0; k < depth; k += kSide)
          store_up_to(load_up_to(from + k, depth - k), to + k, depth - k);
        to += depth;
      }
    }
  }

  /// Only pairs come with a step between their words.
  void transpose_rows(int64_t first, int64_t end) const {
    const auto gather = tiles<float>().gather;
    for (int64_t row = first, count = 0; row < end; row += count) {
      count = evenly_spaced(row, end);
      float* to = copy_ + (row - first) * pitch_;
      for (const Segment& segment : p_.segments) {
        gather({words_at(row, segment), count > 1 ? spacing(row) : 0, p_.a_step}, count, p_.depth,
               to, pitch_);
        to += p_.depth;
      }
    }
  }

  const TileProduct<Element>& p_;
  std::pmr::memory_resource& memory_;
  std::pmr::vector<int64_t> starts_;  ///< Of each chunk in a row, in bytes; if all are whole.
  int64_t pitch_;  ///< Of the copy: an odd number of lines, so that it uses every set of the cache.
  float* copy_ = nullptr;
  TileRows rows_{};
  bool in_place_ = false;
};

/// Sums up to 2 x 2 tiles, so that each tile that is loaded serves two products. `meanwhile` is
/// called with each chunk.
template <class Sum, class Left, class Meanwhile>
HWY_INLINE void sum_tiles(const Left& upper, const Left* lower, const TileRows* first,
                          const TileRows* second, int64_t chunks, Sum* to,
                          const Meanwhile& meanwhile) {
  zero<0>();
  zero<1>();
  zero<2>();
  zero<3>();
  for (int64_t chunk = 0; chunk < chunks; ++chunk) {
    load<4>(upper[chunk]);
    load<6>(first[chunk]);
    multiply_add<Sum, 0, 4, 6>();
    if (second != nullptr) {
      load<7>(second[chunk]);
      multiply_add<Sum, 1, 4, 7>();
    }
    if (lower != nullptr) {
      load<5>((*lower)[chunk]);
      multiply_add<Sum, 2, 5, 6>();
      if (second != nullptr) multiply_add<Sum, 3, 5, 7>();
    }
    meanwhile();
  }
  constexpr int64_t kStride = kPanelWidth * kWordBytes;
  store<0>(to, kStride);
  if (second != nullptr) store<1>(to + kSide, kStride);
  if (lower == nullptr) return;
  store<2>(to + kSide * kPanelWidth, kStride);
  if (second != nullptr) store<3>(to + kSide * kPanelWidth + kSide, kStride);
}

/// Calls `finish(sums, row, column)` for each row of each panel. The vector units finish one panel
/// while the tiles sum the next.
template <class Sum, class Element, class Finish>
void multiply_on_tiles(const TileProduct<Element>& p, const Finish& finish) {
  alignas(kLineBytes) std::byte near[48 << 10];
  std::pmr::monotonic_buffer_resource memory(near, sizeof(near));
  const std::pmr::vector<TileRows> right = right_tiles(p, memory);
  LeftTiles<Element> upper(p, memory);
  LeftTiles<Element> lower(p, memory);
  const int64_t chunks = p.chunks();
  const int64_t vectors = p.vectors();
  ReadAhead ahead({p.upcoming}, divide_up(p.rows, kStripRows) * divide_up(vectors, 2) * chunks);

  alignas(kLineBytes) Sum buffers[2][kStripRows * kPanelWidth];
  Sum* sums = buffers[0];
  struct {
    const Sum* sums;
    int64_t row;
    int64_t end;
    int64_t column;
  } waiting{};
  const auto finish_rows = [&](int64_t count) HWY_ATTR {
    for (; count > 0 && waiting.row < waiting.end; --count, waiting.sums += kPanelWidth)
      finish(waiting.sums, waiting.row++, waiting.column);
  };
  const int64_t rows_in_turn = divide_up(kStripRows, vectors > 2 ? 2 * chunks : chunks);
  const auto meanwhile = [&]() HWY_ATTR {
    ahead.advance(1);
    finish_rows(rows_in_turn);
  };

  const TileScope scope;
  for (int64_t row = 0; row < p.rows; row += kStripRows) {
    const bool is_tall = row + kSide < p.rows;
    upper.move_to(row);
    if (is_tall) lower.move_to(row + kSide);
    for (int64_t panel = 0; panel < vectors; panel += kPanelVectors) {
      for (int64_t v = panel; v < std::min(vectors, panel + kPanelVectors); v += 2) {
        const TileRows* first = &right[v * chunks];
        sum_tiles(upper, is_tall ? &lower : nullptr, first,
                  v + 1 < vectors ? first + chunks : nullptr, chunks, sums + (v - panel) * kSide,
                  meanwhile);
      }
      finish_rows(kStripRows);
      waiting = {sums, row, std::min(p.rows, row + kStripRows), panel * kSide};
      sums = buffers[sums == buffers[0] ? 1 : 0];
    }
  }
  finish_rows(kStripRows);
}

template <int kVectors = kPanelVectors>
HWY_INLINE void finish_pairs(const GemmBlock<float>& block, const float* sums, int64_t row,
                             int64_t column) {
  const int64_t columns = std::min(kPanelWidth, block.columns - column);
  if constexpr (kVectors > 1) {
    if (columns <= (kVectors - 1) * kSide)
      return finish_pairs<kVectors - 1>(block, sums, row, column);
  }
  VectorOf<float> values[1][kVectors];
  PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) {
    values[0][v] = hn::Load(Full<float>(), sums + v * kSide);
  }
  const int64_t offset = block.c_rows[row];
  store_tile(values, block.epilogue, block.c, &offset, column, columns - (kVectors - 1) * kSide);
  block.epilogue.activate(block.c + column, block.c_rows, row, row + 1, columns);
}

void multiply_pairs(const GemmBlock<float>& block) {
  const TileProduct<float> product{block.rows,     block.columns, block.depth,
                                   block.segments, block.a,       block.a_rows,
                                   block.a_step,   block.b,       block.upcoming};
  if (!product.repays_tiles(2)) return multiply_pairs_in_vectors(block);
  multiply_on_tiles<float>(product, [&](const float* sums, int64_t row, int64_t column)
                                        HWY_ATTR { finish_pairs(block, sums, row, column); });
}

template <int kVectors = kPanelVectors>
HWY_INLINE void finish_bytes(const Int8Panel& panel, const int32_t* sums, int64_t row) {
  if constexpr (kVectors > 1) {
    if (panel.columns <= (kVectors - 1) * kSide)
      return finish_bytes<kVectors - 1>(panel, sums, row);
  }
  Int32Vector values[1][kVectors];
  PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) {
    values[0][v] = hn::Load(Full<int32_t>(), sums + v * kSide) + initial_sums<kVectors>(panel, v);
  }
  subtract_zeros(values, panel, row);
  store_sums(values, panel, row);
}

void multiply_bytes(const Int8Panel& panel) {
  const WeightPointer<float> filter = reinterpret_cast<const float*>(panel.filter);
  const int64_t size = std::ssize(panel.segments) * panel.words * round_up(panel.columns, kSide);
  const TileProduct<uint8_t> product{.rows = std::ssize(panel.pixels),
                                     .columns = panel.columns,
                                     .depth = panel.words,
                                     .segments = panel.segments,
                                     .a = panel.image,
                                     .a_rows = {.offsets = panel.pixels.data()},
                                     .a_step = kWordBytes,
                                     .b = {filter},
                                     .upcoming = (filter + size).upcoming(size)};
  if (!product.repays_tiles(0.5)) return kInt8Loops<Avx512Vnni>.dense(panel);
  multiply_on_tiles<int32_t>(product, [&](const int32_t* sums, int64_t row, int64_t /*column*/)
                                          HWY_ATTR { finish_bytes(panel, sums, row); });
}

constexpr Int8Loops kBytes = [] {
  Int8Loops loops = kInt8Loops<Avx512Vnni>;
  loops.rows = kStripRows;
  loops.dense = multiply_bytes;
  return loops;
}();

/// The peak is 16 times that of f32. A quarter of that already beats Winograd's method everywhere.
constexpr PairLoops kPairLoops{multiply_pairs, 4, kStripRows, true};

}  // namespace
}  // namespace pullback::cpu::HWY_NAMESPACE::amx
HWY_AFTER_NAMESPACE();
