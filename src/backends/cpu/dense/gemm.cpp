#include "backends/cpu/dense/gemm.h"

#include <algorithm>
#include <vector>

#include "backends/cpu/dense/mixed_kernels.h"
#include "backends/cpu/dense/pairs.h"
#include "platform/once.h"
#include "platform/system.h"
#include "tensor/parallel.h"

namespace pullback::cpu {
namespace {

/// The depth of a block that is packed as it goes.
constexpr int64_t kDepth = 384;
/// The rows and the depth of a block of a transposed A.
constexpr int64_t kInterleavedRows = 128 * kTileRows;
constexpr int64_t kInterleavedDepth = 256;
/// Up to this many rows, packing B would cost more than it saves.
constexpr int64_t kFewRows = 3;
constexpr int64_t kLevel1Bytes = 24 << 10;

/// How a product is cut up, and which of its operands are copied on the way.
struct Blocking {
  int64_t rows;
  int64_t depth;
  int64_t columns;
  bool packs_b = false;
  bool interleaves_a = false;

  /// Between interleaved groups of rows.
  [[nodiscard]] int64_t group_step() const { return depth * kTileRows + 8 * kInterleaveSlack; }
  [[nodiscard]] int64_t interleaved_size() const {
    return interleaves_a ? divide_up(rows, kTileRows) * group_step() : 0;
  }
};

/// Whether the product sums over the rows of two narrow matrices, as for a layer's weights.
template <class T>
bool is_long_sum(const Gemm<T>& p) {
  return p.packed == nullptr && p.a.row_step == 1 && p.a.column_step == p.rows &&
         p.b.column_step == 1 && p.b.row_step == p.columns && std::min(p.rows, p.columns) < 64 &&
         p.rows + p.columns <= 512 && p.depth > kDepth;
}

template <class T>
Blocking blocking_of(const Gemm<T>& p, const Microkernels<T>& tiles) {
  const int64_t budget = block_bytes() / bytes_of<T>(1);
  // AMX reads A in place only in whole cache lines.
  const int64_t depth_unit = p.paired ? kLineBytes / bytes_of<T>(1) : 1;
  const auto columns_for = [&](int64_t depth) {
    if (depth * p.columns <= budget) return p.columns;
    return even_part(p.columns, budget / depth / tiles.width * tiles.width, tiles.width);
  };
  if (p.packed != nullptr) {
    // Whole panels or a part of one, so that each block follows the last in memory.
    const int64_t depth = even_part(p.depth, budget / tiles.width, depth_unit);
    return {p.rows, depth, depth == p.depth ? columns_for(depth) : tiles.width};
  }
  const bool whole_vectors =
      p.b.column_step == 1 && p.b.row_step != 0 && p.columns % tiles.lanes == 0;
  if (is_long_sum(p)) {
    return {p.rows, std::min(kDepth, budget / 4 / (p.rows + p.columns + 1)), p.columns,
            !whole_vectors};
  }
  // The hardware prefetcher follows only so many streams, and each row of B is one.
  const bool is_near = p.b.row_step <= tiles.width ||
                       bytes_of<T>(std::min(p.depth, kDepth) * p.b.row_step) <= kLevel1Bytes;
  if (whole_vectors && !is_near && p.rows <= 2 * kTileRows)
    return {p.rows, std::min<int64_t>(p.depth, 16), p.columns};
  // A tile of a transposed A would take a few elements from each of many lines far apart.
  const bool interleaves = p.a.row_step == 1 && p.rows > kTileRows && p.columns >= 64 &&
                           bytes_of<T>(p.depth * p.a.column_step) > kLevel1Bytes;
  const int64_t depth = even_part(p.depth, interleaves ? kInterleavedDepth : kDepth, depth_unit);
  return {interleaves ? even_part(p.rows, kInterleavedRows, kTileRows) : p.rows, depth,
          columns_for(depth), !(whole_vectors && is_near), interleaves};
}

/// Points `block` at its part of C, from `row`, `column` and step `k` of the sum, and multiplies
/// it.
template <class T>
void multiply_at(const Gemm<T>& p, GemmBlock<T>& block, int64_t row, int64_t column, int64_t k) {
  const int64_t offset = row * p.c_step + column;
  if (p.paired) block.b.data = {block.b.data.template as<T>(), kPairs};
  block.c = p.c + offset;
  block.c_rows = {p.c_step};
  block.epilogue = p.epilogue.at(offset, column).pass(k == 0, k + block.depth == p.depth, block.c);
  multiply_block(block);
}

template <class T>
void multiply_packed(const Gemm<T>& p, const Blocking& blocking) {
  Segment segment;
  GemmBlock<T> block{.rows = p.rows,
                     .segments = {&segment, 1},
                     .a_rows = {p.a.row_step},
                     .a_step = p.a.column_step};
  for (int64_t column = 0; column < p.columns; column += blocking.columns) {
    block.columns = std::min(blocking.columns, p.columns - column);
    block.b = {p.packed + column * p.depth, p.depth};
    int64_t k = 0;
    do {
      block.depth = std::min(blocking.depth, p.depth - k);
      block.a = p.a.at(0, k).data;
      segment.b = k;
      const int64_t done = column * p.depth + packed_size<T>(k + block.depth, block.columns);
      const int64_t left = packed_size<T>(p.depth, p.columns) - done;
      block.upcoming =
          (p.packed + done).upcoming(std::min(left, blocking.depth * blocking.columns));
      // With many rows, waiting for B costs little, and prefetching the rows of A matters more.
      if (p.rows > kInterleavedRows / 2) block.upcoming = {};
      multiply_at(p, block, 0, column, k);
      k += block.depth;
    } while (k < p.depth);
  }
}

/// Whether B is packed in pairs, and A is yet to be rounded.
template <class T>
bool rounds_a(const Gemm<T>& p) {
  return p.packed.dtype() == kPairs && !p.paired;
}

/// The product with `a`, which is its left operand in pairs.
Gemm<float> with_pairs(Gemm<float> p, StridedMatrix<float> a) {
  p.a = a;
  p.depth = pairs_in(p.depth);
  p.paired = true;
  return p;
}

/// Rounds a row-major A into the nearest cache, a strip at a time. Each strip meets all of B.
void multiply_by_strips(const Gemm<float>& p) {
  constexpr int64_t kWords = kLevel1Bytes / sizeof(float);
  const int64_t pairs = pairs_in(p.depth);
  const int64_t unit = mixed_kernels().pairs.rows;
  const int64_t height = std::max<int64_t>(1, kWords / pairs / unit) * unit;
  alignas(kAlignment) float near[kWords];
  const int64_t size = std::min(height, p.rows) * pairs;
  std::vector<float> far(size > kWords ? size : 0);
  float* const words = far.empty() ? near : far.data();
  Gemm<float> strip = with_pairs(p, {words, pairs});
  for (int64_t row = 0; row < p.rows; row += height) {
    strip.rows = std::min(height, p.rows - row);
    if (p.a.row_step == 2 * pairs && p.depth == 2 * pairs) {
      pair_neighbours(p.a.at(row, 0).data, strip.rows * p.depth, words);
    } else {
      for (int64_t i = 0; i < strip.rows; ++i)
        pair_neighbours(p.a.at(row + i, 0).data, p.depth, words + i * pairs);
    }
    strip.c = p.c + row * p.c_step;
    strip.epilogue = p.epilogue.at(row * p.c_step, 0);
    multiply_packed(strip, blocking_of(strip, tiles<float>()));
  }
}

/// Whether `multiply_by_strips` finds B in the cache each time, and needs no memory of its own.
bool suits_strips(const Gemm<float>& p) {
  const int64_t row_bytes = bytes_of<float>(pairs_in(p.depth));
  return p.a.column_step == 1 &&
         std::min(p.rows, mixed_kernels().pairs.rows) * row_bytes <= kLevel1Bytes &&
         row_bytes * p.columns <= block_bytes();
}

/// The larger operand's next rows, in a long sum that has come to step `k`.
template <class T>
Upcoming next_rows(const Gemm<T>& p, int64_t k, int64_t depth) {
  depth = std::min(depth, p.depth - k);
  return p.rows > p.columns ? Upcoming{p.a.at(0, k).data, bytes_of<T>(depth * p.rows)}
                            : Upcoming{p.b.at(k, 0).data, bytes_of<T>(depth * p.columns)};
}

template <class T>
void multiply_unpacked(const Gemm<T>& p, const Blocking& blocking, T* workspace) {
  constexpr Segment kWhole;
  T* const interleaved =
      workspace + (blocking.packs_b ? packed_size<T>(blocking.depth, blocking.columns) : 0);
  int64_t offsets[kInterleavedRows];
  for (int64_t i = 0; blocking.interleaves_a && i < blocking.rows; ++i) {
    offsets[i] = i / kTileRows * blocking.group_step() + i % kTileRows;
  }
  GemmBlock<T> block{
      .segments = {&kWhole, 1},
      .a_rows = blocking.interleaves_a ? RowStarts{.offsets = offsets} : RowStarts{p.a.row_step},
      .a_step = blocking.interleaves_a ? kTileRows : p.a.column_step};
  for (int64_t row = 0; row < p.rows; row += blocking.rows) {
    block.rows = std::min(blocking.rows, p.rows - row);
    int64_t k = 0;
    do {
      block.depth = std::min(blocking.depth, p.depth - k);
      block.a = blocking.interleaves_a ? interleaved : p.a.at(row, k).data;
      if (blocking.interleaves_a) {
        tiles<T>().interleave(p.a.at(row, k), block.rows, block.depth, interleaved,
                              blocking.group_step());
      }
      if (is_long_sum(p)) block.upcoming = next_rows(p, k + block.depth, block.depth);
      for (int64_t column = 0; column < p.columns; column += blocking.columns) {
        block.columns = std::min(blocking.columns, p.columns - column);
        const StridedMatrix<T> b = p.b.at(k, column);
        if (blocking.packs_b) pack(b, block.depth, block.columns, workspace);
        block.b = blocking.packs_b ? Panels<T>{workspace, block.depth}
                                   : Panels<T>{.data = b.data, .step = b.row_step};
        multiply_at(p, block, row, column, k);
      }
      k += block.depth;
    } while (k < p.depth);
  }
}

/// Whether both operands run along the sum, and one is too thin to fill a tile.
template <class T>
bool suits_dots(const Gemm<T>& p) {
  return p.packed == nullptr && !p.paired && p.a.column_step == 1 && p.b.row_step == 1 &&
         p.depth >= 16 && p.epilogue.gate == nullptr && std::min(p.rows, p.columns) <= kFewRows;
}

template <class T>
void multiply_by_dots(const Gemm<T>& p) {
  constexpr int64_t kGroup = 16;
  const bool by_rows = p.rows > p.columns;
  const StridedMatrix<T> many = by_rows ? p.a : p.b.transposed();
  const StridedMatrix<T> few = by_rows ? p.b.transposed() : p.a;
  const int64_t count = std::max(p.rows, p.columns);
  const auto dot = tiles<T>().dot;
  for (int64_t first = 0; first < count; first += kGroup) {
    const int64_t size = std::min(kGroup, count - first);
    for (int64_t j = 0; j < std::min(p.rows, p.columns); ++j) {
      T sums[kGroup];
      dot(many.at(first, 0), size, p.depth, few.at(j, 0).data, sums);
      for (int64_t i = 0; i < size; ++i) {
        const int64_t column = by_rows ? j : first + i;
        const int64_t offset = (by_rows ? first + i : j) * p.c_step + column;
        T sum = sums[i];
        if (p.epilogue.bias != nullptr) sum += p.epilogue.bias[column];
        if (p.epilogue.addend != nullptr) sum += p.epilogue.addend[offset];
        p.c[offset] = std::min(std::max(sum, p.epilogue.low), p.epilogue.high);
      }
    }
  }
  p.epilogue.activate(p.c, {p.c_step}, 0, p.rows, p.columns);
}

/// A single column of results fills vectors only when it is computed as a row.
template <class T>
Gemm<T> widest_form(const Gemm<T>& p) {
  if (p.columns != 1 || p.c_step != 1 || p.a.row_step != 1 || p.packed != nullptr ||
      p.epilogue.bias != nullptr || p.paired) {
    return p;
  }
  return {1, p.rows, p.depth, p.b.transposed(), p.a.transposed(), nullptr, p.c, p.rows, p.epilogue};
}

/// How many ways the rows, the panels and the sum are shared out.
struct Grid {
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t depth = 1;
};

/// The grid whose busiest worker has the least to do.
template <class T>
Grid grid_for(const Gemm<T>& p, int64_t workers) {
  const Microkernels<T>& kernels = tiles<T>();
  const int64_t panels = divide_up(p.columns, kernels.width);
  const bool splits_sum = p.packed == nullptr && p.epilogue.is_linear() && p.c_step == p.columns;
  // In multiply-adds: the time to bring an element to a core, and that to pack it.
  constexpr double kMove = 4;
  const double fetch_b = p.packed != nullptr ? kMove : 2 * kMove;
  Grid best;
  double least = Epilogue<double>::kInfinity;
  for (int64_t deep = 1; deep <= (splits_sum ? std::min(workers, p.depth) : 1); ++deep) {
    for (int64_t across = 1; across <= std::min(workers / deep, panels); ++across) {
      const int64_t down = std::min(workers / deep / across, p.rows);
      const auto m = static_cast<double>(divide_up(p.rows, down));
      const auto n =
          static_cast<double>(std::min(p.columns, divide_up(panels, across) * kernels.width));
      const auto k = static_cast<double>(divide_up(p.depth, deep));
      const double merge = deep > 1 ? 4 * kMove * m * n * static_cast<double>(deep) : 0;
      const double cost = m * n * k + kMove * m * k + fetch_b * k * n + merge;
      if (cost < least) {
        least = cost;
        best = {down, across, deep};
      }
    }
  }
  return best;
}

template <class T>
Gemm<T> cell_of(const Gemm<T>& p, const Grid& grid, int64_t index, const Workspace<T>& sums) {
  const int64_t width = tiles<T>().width;
  const int64_t panels = divide_up(p.columns, width);
  const int64_t i = index % grid.rows;
  const int64_t j = index / grid.rows % grid.columns;
  const int64_t layer = index / grid.rows / grid.columns;
  const int64_t row = p.rows * i / grid.rows;
  const int64_t column = panels * j / grid.columns * width;
  const int64_t k = p.depth * layer / grid.depth;
  const int64_t offset = row * p.c_step + column;
  const int64_t height = rounds_a(p) ? pairs_in(p.depth) : p.depth;
  return {.rows = p.rows * (i + 1) / grid.rows - row,
          .columns = std::min(p.columns, panels * (j + 1) / grid.columns * width) - column,
          .depth = p.depth * (layer + 1) / grid.depth - k,
          .a = p.a.at(row, k),
          .b = p.packed != nullptr ? p.b : p.b.at(k, column),
          .packed = p.packed != nullptr ? p.packed + column * height : nullptr,
          .c = (layer == 0 ? p.c : sums[layer - 1]) + offset,
          .c_step = p.c_step,
          .epilogue = layer == 0 ? p.epilogue.at(offset, column) : Epilogue<T>{},
          .paired = p.paired};
}

template <class T>
Array pack_in_parallel(const Array& matrix, Allocator& allocator) {
  const int64_t rows = matrix.shape[0];
  const int64_t columns = matrix.shape[1];
  const int64_t width = tiles<T>().width;
  const StridedMatrix<T> source{matrix.as<T>(), matrix.strides[0], matrix.strides[1]};
  Array storage = Array::empty(matrix.dtype, {packed_size<T>(rows, columns)}, allocator);
  parallel_for(divide_up(columns, width), rows * width / 2, [&](const Share& share) {
    const int64_t first = share.begin * width;
    pack(source.at(0, first), rows, std::min(columns, share.end * width) - first,
         storage.as<T>() + first * rows);
  });
  return storage;
}

/// The panels of a matrix in float16 or bfloat16 are those of f32.
Array pack_halves(const Array& matrix, Allocator& allocator) {
  const int64_t rows = matrix.shape[0];
  const int64_t columns = matrix.shape[1];
  const int64_t width = tiles<float>().width;
  const int64_t whole = columns / width;
  const int64_t rest = columns % width;
  const Dims& steps = matrix.strides;
  Array storage = Array::empty(matrix.dtype, {packed_size<float>(rows, columns)}, allocator);
  copy(matrix.view({whole, rows, width}, {width * steps[1], steps[0], steps[1]}),
       storage.view({whole, rows, width}, {rows * width, width, 1}));
  const int64_t pitch = round_up(rest, tiles<float>().lanes);
  const Array last = storage.view({rows, pitch}, {pitch, 1}, whole * rows * width);
  fill_zeros(last);
  copy(matrix.narrowed(1, whole * width, rest), last.narrowed(1, 0, rest));
  return storage;
}

}  // namespace

Array packed_matrix(const Array& matrix, Allocator& allocator) {
  if (item_size(matrix.dtype) == 2) return pack_halves(matrix, allocator);
  return matrix.dtype == DType::kFloat32 ? pack_in_parallel<float>(matrix, allocator)
                                         : pack_in_parallel<double>(matrix, allocator);
}

int64_t even_part(int64_t total, int64_t most, int64_t unit) {
  if (total <= most) return total;
  return round_up(divide_up(total, divide_up(total, std::max(most, unit))), unit);
}

int64_t block_bytes() {
  return platform::once(
      [] { return std::clamp<int64_t>(platform::level2_cache_size() / 4, 128 << 10, 256 << 10); });
}

int workers_for_sums(double multiply_adds, int64_t parts) {
  constexpr double kPerCycle = 16;
  if (parts <= 1) return 1;
  const double cycles = std::min(multiply_adds / kPerCycle / static_cast<double>(parts), 1e12);
  return workers_for(parts, static_cast<int64_t>(cycles) + 1);
}

template <class T>
void pack(StridedMatrix<T> matrix, int64_t rows, int64_t columns, T* panels) {
  const Microkernels<T>& kernels = tiles<T>();
  // A row-major source is read a few rows at a time, so that the processor can follow each.
  const int64_t band = matrix.column_step == 1 && columns > kernels.width ? 8 : rows;
  for (int64_t row = 0; row < rows; row += band) {
    const int64_t height = std::min(band, rows - row);
    for (int64_t column = 0; column < columns; column += kernels.width) {
      const int64_t width = kernels.width_at(column, columns);
      T* to = panels + column * rows + row * width;
      if (column + width > columns) std::fill_n(to, height * width, T{0});
      kernels.gather(matrix.at(row, column), height, std::min(width, columns - column), to, width);
    }
  }
}

template <class T>
int64_t workspace_size(const Gemm<T>& product) {
  const Gemm<T> p = widest_form(product);
  if (suits_dots(p)) return 0;
  const Blocking blocking = blocking_of(p, tiles<T>());
  return (blocking.packs_b ? packed_size<T>(blocking.depth, blocking.columns) : 0) +
         blocking.interleaved_size();
}

template <class T>
int64_t largest_workspace(int64_t longest) {
  const int64_t depth = std::min(longest, kDepth);
  return std::min(packed_size<T>(depth, longest), block_bytes() / bytes_of<T>(1)) +
         depth * tiles<T>().width +
         Blocking{std::min(longest, kInterleavedRows), std::min(longest, kInterleavedDepth), 0,
                  true, true}
             .interleaved_size();
}

template <class T>
void multiply_alone(const Gemm<T>& product, T* workspace) {
  const Gemm<T> p = widest_form(product);
  if (p.rows == 0) return;
  if (suits_dots(p)) return multiply_by_dots(p);
  if constexpr (std::is_same_v<T, float>) {
    if (rounds_a(p)) return multiply_by_strips(p);
  }
  const Blocking blocking = blocking_of(p, tiles<T>());
  return p.packed != nullptr ? multiply_packed(p, blocking)
                             : multiply_unpacked(p, blocking, workspace);
}

template <class T>
void multiply(const Gemm<T>& product, Allocator& scratch) {
  const Gemm<T> p = widest_form(product);
  if constexpr (std::is_same_v<T, float>) {
    if (rounds_a(p) && !suits_strips(p)) {
      const Array a = paired_left(p, scratch);
      return multiply(with_pairs(p, {a.as<T>(), a.strides[0], a.strides[1]}), scratch);
    }
  }
  // A thin product takes as long as its operands take to load.
  const double work = static_cast<double>(p.rows + 2) * static_cast<double>(p.columns + 2) *
                      static_cast<double>(p.depth);
  const int workers = workers_for_sums(work, p.rows * p.columns);
  if (workers == 1) return multiply_alone(p, Workspace<T>(scratch, 1, workspace_size(p))[0]);
  const Grid grid = grid_for(p, workers);
  const int64_t cells = grid.rows * grid.columns * grid.depth;
  const Workspace<T> sums(scratch, grid.depth - 1, grid.depth > 1 ? p.rows * p.columns : 0);
  int64_t size = 0;
  for (int64_t i = 0; i < cells; ++i)
    size = std::max(size, workspace_size(cell_of(p, grid, i, sums)));
  const Workspace<T> workspace(scratch, cells, size);
  parallel(static_cast<int>(cells), cells, [&](const Share& share) {
    multiply_alone(cell_of(p, grid, share.begin, sums), workspace[share.begin]);
  });
  add_partial_sums(sums, grid.depth - 1, p.rows * p.columns, p.c);
}

template <class T>
void add_partial_sums(const Workspace<T>& parts, int64_t count, int64_t size, T* total) {
  if (count == 0) return;
  parallel_for(size, count, [&](const Share& share) {
    for (int64_t part = 0; part < count; ++part) {
      const T* from = parts[part];
#pragma omp simd
      for (int64_t i = share.begin; i < share.end; ++i) total[i] += from[i];
    }
  });
}

template void pack(StridedMatrix<float>, int64_t, int64_t, float*);
template void pack(StridedMatrix<double>, int64_t, int64_t, double*);
template void multiply(const Gemm<float>&, Allocator&);
template void multiply(const Gemm<double>&, Allocator&);
template int64_t workspace_size(const Gemm<float>&);
template int64_t workspace_size(const Gemm<double>&);
template int64_t largest_workspace<float>(int64_t);
template int64_t largest_workspace<double>(int64_t);
template void multiply_alone(const Gemm<float>&, float*);
template void multiply_alone(const Gemm<double>&, double*);
template void add_partial_sums(const Workspace<float>&, int64_t, int64_t, float*);
template void add_partial_sums(const Workspace<double>&, int64_t, int64_t, double*);

}  // namespace pullback::cpu
