#include "backends/cpu/dense/transposed_gemm.h"

#include <algorithm>
#include <numeric>

#include "backends/cpu/dense/int4_gemm.h"
#include "backends/cpu/dense/int4_loops.h"
#include "tensor/parallel.h"

namespace pullback::cpu {
namespace {

constexpr int64_t kDepth = 384;
/// A worker with so many rows of its own hardly notices that it turns all of the matrix over.
constexpr int64_t kManyRows = 16 * kTileRows;

/// The panels of the matrix as it was packed. Its rows are the product's columns, and its columns
/// the steps of the product's sum.
class StoredPanels {
 public:
  StoredPanels(const Gemm<float>& product, const Array& storage)
      : storage_(storage), height_(product.columns), columns_(product.depth) {}

  /// Rows are read from a multiple of this.
  [[nodiscard]] int64_t unit() const {
    return is_int4() ? std::lcm(int4_block(storage_), tiles<float>().width) : tiles<float>().width;
  }

  /// The floats that `read` needs for so many rows.
  [[nodiscard]] int64_t room_for(int64_t rows) const {
    return storage_.dtype == DType::kFloat32 ? 0 : (rows + kStepsInWord) * tiles<float>().width;
  }

  /// Some rows of the panel that starts at `column`, as floats.
  StridedMatrix<float> read(int64_t column, int64_t row, int64_t rows, float* room) const {
    const int64_t pitch = tiles<float>().width_at(column, columns_);
    const int64_t offset = column * height_ + row * pitch;
    if (storage_.dtype == DType::kFloat32) return {storage_.as<float>() + offset, pitch};
    if (is_int4()) {
      widen_int4(storage_, column / tiles<float>().width, row, rows, pitch, room);
    } else {
      const Dims size{rows * pitch};
      copy(storage_.view(size, {1}, offset),
           {DType::kFloat32, size, {1}, reinterpret_cast<std::byte*>(room), storage_.buffer});
    }
    return {room, pitch};
  }

  /// The memory that `read` would take them from. Four bits are too few to wait for.
  [[nodiscard]] Upcoming upcoming(int64_t column, int64_t row, int64_t rows) const {
    if (is_int4() || column >= columns_ || rows <= 0) return {};
    const int64_t pitch = tiles<float>().width_at(column, columns_);
    const WeightPointer<float> start(storage_.data, storage_.dtype);
    return (start + (column * height_ + row * pitch)).upcoming(rows * pitch);
  }

 private:
  [[nodiscard]] bool is_int4() const { return storage_.dtype == DType::kUInt4; }

  const Array& storage_;
  int64_t height_;
  int64_t columns_;
};

/// Part of the product's right operand.
struct OperandBlock {
  int64_t k;
  int64_t depth;
  int64_t column;
  int64_t columns;
};

void pack_block(const StoredPanels& stored, const OperandBlock& block, float* to, float* room) {
  const Microkernels<float>& kernels = tiles<float>();
  if (block.columns % kernels.lanes != 0)
    std::fill_n(to, packed_size<float>(block.depth, block.columns), 0.0F);
  for (int64_t k = 0; k < block.depth; k += kernels.width) {
    const StridedMatrix<float> panel = stored.read(block.k + k, block.column, block.columns, room);
    for (int64_t column = 0; column < block.columns; column += kernels.width) {
      const int64_t pitch = kernels.width_at(column, block.columns);
      kernels.gather(panel.at(column, 0).transposed(), std::min(kernels.width, block.depth - k),
                     std::min(pitch, block.columns - column), to + column * block.depth + k * pitch,
                     pitch);
    }
  }
}

/// Multiplies the rows from `first` to `last`. `next` lies in one stretch of memory for each stored
/// panel, so the rows are cut into as many parts, and each fetches one.
void multiply_block(const Gemm<float>& p, const StoredPanels& stored, const OperandBlock& block,
                    const OperandBlock& next, int64_t first, int64_t last, const float* packed) {
  constexpr Segment kWhole;
  const int64_t width = tiles<float>().width;
  const int64_t height =
      round_up(divide_up(last - first, divide_up(block.depth, width)), kTileRows);
  for (int64_t row = first, k = next.k; row < last; row += height, k += width) {
    const int64_t offset = row * p.c_step + block.column;
    tiles<float>().multiply(
        {.rows = std::min(height, last - row),
         .columns = block.columns,
         .depth = block.depth,
         .segments = {&kWhole, 1},
         .a = p.a.at(row, block.k).data,
         .a_rows = {p.a.row_step},
         .a_step = p.a.column_step,
         .b = {packed, block.depth},
         .c = p.c + offset,
         .c_rows = {p.c_step},
         .epilogue = p.epilogue.at(offset, block.column)
                         .pass(block.k == 0, block.k + block.depth == p.depth, p.c + offset),
         .upcoming = stored.upcoming(k, next.column, next.columns)});
  }
}

}  // namespace

// Storage is otherwise a vector, so a second axis marks the view.
Packed transposed_view(const Packed& matrix) {
  const Array& storage = matrix.storage;
  return {
      matrix.dtype, {matrix.shape[1], matrix.shape[0]}, storage.view({storage.size(), 1}, {1, 1})};
}

bool is_transposed(const Packed& matrix) { return matrix.storage.rank() == 2; }

void multiply_transposed(const Gemm<float>& p, const Packed& matrix, Allocator& scratch) {
  const StoredPanels stored(p, matrix.storage);
  const int64_t unit = stored.unit();
  const int64_t depth = even_part(p.depth, kDepth, tiles<float>().width);
  const int64_t step = std::max<int64_t>(1, block_bytes() / bytes_of<float>(depth * unit)) * unit;
  const double work = static_cast<double>((p.rows + 8) * p.columns) * static_cast<double>(p.depth);
  const bool by_rows = p.rows >= kManyRows * thread_count();
  const int64_t parts = by_rows ? p.rows : divide_up(p.columns, unit);
  const int workers = workers_for_sums(work, parts);
  const Workspace<float> packed(scratch, workers, depth * step);
  const Workspace<float> room(scratch, workers, stored.room_for(step));
  parallel(workers, parts, [&](const Share& share) {
    const int64_t start = by_rows ? 0 : share.begin * unit;
    const int64_t end = by_rows ? p.columns : std::min(p.columns, share.end * unit);
    const auto block_at = [&](int64_t k, int64_t column) {
      return OperandBlock{k, std::min(depth, p.depth - k), column, std::min(step, end - column)};
    };
    for (OperandBlock block = block_at(0, start); block.depth > 0;) {
      const OperandBlock next = block.column + step < end ? block_at(block.k, block.column + step)
                                                          : block_at(block.k + depth, start);
      pack_block(stored, block, packed[share.worker], room[share.worker]);
      multiply_block(p, stored, block, next, by_rows ? share.begin : 0,
                     by_rows ? share.end : p.rows, packed[share.worker]);
      block = next;
    }
  });
}

}  // namespace pullback::cpu
