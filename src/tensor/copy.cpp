#include <algorithm>
#include <array>
#include <cstring>

#include "tensor/array.h"
#include "tensor/convert.h"
#include "tensor/layout.h"
#include "tensor/parallel.h"

namespace pullback {
namespace {

/// A rectangle of elements. Strides count elements.
struct Patch {
  const std::byte* from;
  std::byte* to;
  int64_t rows;
  int64_t columns;
  std::array<int64_t, 2> from_strides;
  std::array<int64_t, 2> to_strides;
};

/// Reads through `memcpy`, so that the source may be misaligned.
template <class T>
void move_patch(const Patch patch) {
  constexpr auto kWidth = static_cast<int64_t>(sizeof(T));
  const int64_t from_step = patch.from_strides[1] * kWidth;
  const int64_t to_step = patch.to_strides[1];
  for (int64_t row = 0; row < patch.rows; ++row) {
    const std::byte* from = patch.from + row * patch.from_strides[0] * kWidth;
    T* to = reinterpret_cast<T*>(patch.to) + row * patch.to_strides[0];
    if (to_step == 1 && from_step == kWidth) {
      std::memcpy(to, from, patch.columns * kWidth);
    } else if (to_step == 1 && from_step == 0) {
      T value;
      std::memcpy(&value, from, kWidth);
#pragma omp simd
      for (int64_t i = 0; i < patch.columns; ++i) to[i] = value;
    } else {
#pragma GCC unroll 4
      for (int64_t i = 0; i < patch.columns; ++i) {
        std::memcpy(to + i * to_step, from + i * from_step, kWidth);
      }
    }
  }
}

void move_patch(const Patch& patch, DType dtype) {
  with_width(item_size(dtype), [&]<class T>() { move_patch<T>(patch); });
}

constexpr int64_t kPatchSize = 1024;

void convert_patch(const Patch& patch, DType from, DType to) {
  alignas(kAlignment) std::byte before[kPatchSize * sizeof(int64_t)];
  alignas(kAlignment) std::byte after[kPatchSize * sizeof(int64_t)];
  const std::array<int64_t, 2> packed{patch.columns, 1};
  move_patch({patch.from, before, patch.rows, patch.columns, patch.from_strides, packed}, from);
  convert(before, from, after, to, patch.rows * patch.columns);
  move_patch({after, patch.to, patch.rows, patch.columns, packed, patch.to_strides}, to);
}

/// Moves the loop along which the source is contiguous next to the innermost one. Returns whether
/// there is such a loop, in which case the copy is a transposition.
bool pair_contiguous_loops(Walk& walk) {
  const size_t last = walk.extents.size() - 1;
  if (walk.strides[0][last] == 1 || walk.strides[0][last] == 0) return false;
  for (size_t level = 0; level < last; ++level) {
    if (walk.strides[0][level] != 1) continue;
    std::swap(walk.extents[level], walk.extents[last - 1]);
    for (Dims& strides : walk.strides) std::swap(strides[level], strides[last - 1]);
    return true;
  }
  return false;
}

}  // namespace

void copy(const Array& source, const Array& destination) {
  const Dims& shape = destination.shape;
  const int64_t count = destination.size();
  counters().copied_elements += count;
  if (count <= 16 * kPatchSize && source.shape == shape && source.contiguous() &&
      destination.contiguous() && source.aligned()) {
    convert(source.data, source.dtype, destination.data, destination.dtype, count);
    return;
  }
  const std::array strides{broadcast_strides(source.shape, source.strides, shape),
                           destination.strides};
  if (count == 0) return;

  Walk walk(shape, strides, memory_order(shape, destination.strides), 2);
  const bool transposes = pair_contiguous_loops(walk);
  const size_t outer = walk.extents.size() - 2;
  const int64_t rows = walk.extents[outer];
  const int64_t columns = walk.extents[outer + 1];
  const int64_t patch_columns =
      std::min(columns, transposes ? kPatchSize / std::min<int64_t>(rows, 32) : kPatchSize);
  const int64_t patch_rows = std::min(rows, kPatchSize / patch_columns);
  const int64_t across = divide_up(columns, patch_columns);
  const int64_t down = divide_up(rows, patch_rows);

  const auto start = [&](const Array& array, size_t operand, int64_t plane, int64_t row,
                         int64_t column) {
    const Dims& steps = walk.strides[operand];
    return array.data +
           (walk.offset(operand, plane, outer) + row * steps[outer] + column * steps[outer + 1]) *
               static_cast<int64_t>(item_size(array.dtype));
  };
  const int64_t patches = count / (rows * columns) * down * across;
  parallel_for(patches, patch_rows * patch_columns / (transposes ? 1 : 3), [&](const Share& share) {
    for (int64_t i = share.begin; i < share.end; ++i) {
      const int64_t plane = i / (down * across);
      const int64_t row = i / across % down * patch_rows;
      const int64_t column = i % across * patch_columns;
      const Patch patch{start(source, 0, plane, row, column),
                        start(destination, 1, plane, row, column),
                        std::min(patch_rows, rows - row),
                        std::min(patch_columns, columns - column),
                        {walk.strides[0][outer], walk.strides[0][outer + 1]},
                        {walk.strides[1][outer], walk.strides[1][outer + 1]}};
      if (source.dtype == destination.dtype) {
        move_patch(patch, source.dtype);
      } else {
        convert_patch(patch, source.dtype, destination.dtype);
      }
    }
  });
}

}  // namespace pullback
