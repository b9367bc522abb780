#include <algorithm>
#include <cstring>

#include "tensor/convert.h"
#include "tensor/device.h"
#include "tensor/layout.h"
#include "tensor/parallel.h"
#include "tensor/transfer.h"

namespace pullback {
namespace {

using Patch = Transfer::Patch;

constexpr int64_t kPatchSize = 1024;

/// Reads through `memcpy`, so that the source may be misaligned.
template <class T>
T load(const std::byte* from, int64_t index) {
  T value;
  std::memcpy(&value, from + index * static_cast<int64_t>(sizeof(T)), sizeof(T));
  return value;
}

template <class T>
void move_patch(const Patch& patch, const std::byte* source, std::byte* destination) {
  constexpr auto kWidth = static_cast<int64_t>(sizeof(T));
  const int64_t columns = patch.columns;
  const int64_t from_step = patch.from_strides[1];
  const int64_t to_step = patch.to_strides[1];
  for (int64_t row = 0; row < patch.rows; ++row) {
    const std::byte* from = source + row * patch.from_strides[0] * kWidth;
    T* to = reinterpret_cast<T*>(destination) + row * patch.to_strides[0];
    if (to_step == 1 && from_step == 1) {
      std::memcpy(to, from, columns * kWidth);
    } else if (to_step == 1 && from_step == 0) {
      const T value = load<T>(from, 0);
#pragma omp simd
      for (int64_t i = 0; i < columns; ++i) to[i] = value;
    } else {
#pragma GCC unroll 4
      for (int64_t i = 0; i < columns; ++i) to[i * to_step] = load<T>(from, i * from_step);
    }
  }
}

/// For a source that is contiguous down the rows and a destination that is so across the columns.
void transpose_patch(const Patch& patch, const std::byte* from, std::byte* to) {
  using Vector [[gnu::vector_size(16)]] = std::uint32_t;
  constexpr int64_t kWidth = sizeof(std::uint32_t);
  const int64_t from_step = patch.from_strides[1] * kWidth;
  const int64_t to_step = patch.to_strides[0] * kWidth;
  const int64_t rows = patch.rows / 4 * 4;
  const int64_t columns = patch.columns / 4 * 4;
  for (int64_t row = 0; row < rows; row += 4) {
    for (int64_t column = 0; column < columns; column += 4) {
      const std::byte* in = from + column * from_step + row * kWidth;
      const auto a = load<Vector>(in, 0);
      const auto b = load<Vector>(in + from_step, 0);
      const auto c = load<Vector>(in + 2 * from_step, 0);
      const auto d = load<Vector>(in + 3 * from_step, 0);
      const Vector ab_low = __builtin_shufflevector(a, b, 0, 4, 1, 5);
      const Vector cd_low = __builtin_shufflevector(c, d, 0, 4, 1, 5);
      const Vector ab_high = __builtin_shufflevector(a, b, 2, 6, 3, 7);
      const Vector cd_high = __builtin_shufflevector(c, d, 2, 6, 3, 7);
      const auto store = [&](int64_t i, Vector value) {
        std::memcpy(to + (row + i) * to_step + column * kWidth, &value, sizeof(value));
      };
      store(0, __builtin_shufflevector(ab_low, cd_low, 0, 1, 4, 5));
      store(1, __builtin_shufflevector(ab_low, cd_low, 2, 3, 6, 7));
      store(2, __builtin_shufflevector(ab_high, cd_high, 0, 1, 4, 5));
      store(3, __builtin_shufflevector(ab_high, cd_high, 2, 3, 6, 7));
    }
  }
  const Patch below{patch.rows - rows, columns, patch.from_strides, patch.to_strides};
  move_patch<std::uint32_t>(below, from + rows * kWidth, to + rows * to_step);
  const Patch beside{
      patch.columns - columns, patch.rows, {patch.from_strides[1], 1}, {1, patch.to_strides[0]}};
  move_patch<std::uint32_t>(beside, from + columns * from_step, to + columns * kWidth);
}

Transfer::Apply mover(DType dtype) {
  return with_width(item_size(dtype), []<class T>() -> Transfer::Apply { return move_patch<T>; });
}

template <class T, Combine kCombine>
T combined(T old, T update) {
  // Signed integers wrap, which is defined only for their unsigned twins.
  using Wrapping = typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>,
                                               std::type_identity<T>>::type;
  if constexpr (kCombine == Combine::kAdd) {
    return static_cast<T>(static_cast<Wrapping>(old) + static_cast<Wrapping>(update));
  } else if constexpr (kCombine == Combine::kMultiply) {
    return static_cast<T>(static_cast<Wrapping>(old) * static_cast<Wrapping>(update));
  } else {
    const bool better = kCombine == Combine::kMin ? update < old : update > old;
    return better || __builtin_isnan(static_cast<double>(update)) ? update : old;
  }
}

template <class T, Combine kCombine>
void combine_patch(const Patch& patch, const std::byte* source, std::byte* destination) {
  const int64_t columns = patch.columns;
  const int64_t from_step = patch.from_strides[1];
  const int64_t to_step = patch.to_strides[1];
  for (int64_t row = 0; row < patch.rows; ++row) {
    const std::byte* from = source + row * patch.from_strides[0] * static_cast<int64_t>(sizeof(T));
    T* to = reinterpret_cast<T*>(destination) + row * patch.to_strides[0];
    if (kCombine == Combine::kAdd && std::is_floating_point_v<T> && to_step == 1 &&
        from_step == 1) {
      const T* updates = reinterpret_cast<const T*>(from);
#pragma omp simd
      for (int64_t i = 0; i < columns; ++i) to[i] += updates[i];
    } else {
      for (int64_t i = 0; i < columns; ++i) {
        to[i * to_step] = combined<T, kCombine>(to[i * to_step], load<T>(from, i * from_step));
      }
    }
  }
}

Transfer::Apply combiner(DType dtype, Combine combine) {
  return with_compute_type(dtype, [&]<class T>() -> Transfer::Apply {
    if (combine == Combine::kAdd) return combine_patch<T, Combine::kAdd>;
    if (combine == Combine::kMultiply) return combine_patch<T, Combine::kMultiply>;
    return combine == Combine::kMin ? combine_patch<T, Combine::kMin>
                                    : combine_patch<T, Combine::kMax>;
  });
}

/// A patch's elements without gaps.
struct Packing {
  alignas(kAlignment) std::byte bytes[kPatchSize * sizeof(int64_t)];

  void read(const Patch& patch, const std::byte* from, std::array<int64_t, 2> strides, DType stored,
            DType wanted) {
    Packing raw;
    mover(stored)({patch.rows, patch.columns, strides, {patch.columns, 1}}, from, raw.bytes);
    convert(raw.bytes, stored, bytes, wanted, patch.rows * patch.columns);
  }

  void write(const Patch& patch, std::byte* to) const {
    mover(patch.to)({patch.rows, patch.columns, {patch.columns, 1}, patch.to_strides}, bytes, to);
  }
};

void convert_patch(const Patch& patch, const std::byte* from, std::byte* to) {
  Packing values;
  values.read(patch, from, patch.from_strides, patch.from, patch.to);
  values.write(patch, to);
}

void combine_narrow_patch(const Patch& patch, const std::byte* from, std::byte* to) {
  const DType wide = compute_type(patch.to);
  const int64_t count = patch.rows * patch.columns;
  Packing updates;
  Packing values;
  updates.read(patch, from, patch.from_strides, patch.from, wide);
  values.read(patch, to, patch.to_strides, patch.to, wide);
  combiner(wide, patch.combine)({1, count, {0, 1}, {0, 1}}, updates.bytes, values.bytes);
  convert(values.bytes, wide, updates.bytes, patch.to, count);
  updates.write(patch, to);
}

Transfer::Apply choose_apply(const Patch& patch) {
  if (patch.combine != Combine::kReplace) {
    return compute_type(patch.to) == patch.to ? combiner(patch.to, patch.combine)
                                              : combine_narrow_patch;
  }
  // A copy of a bool is 0 or 1, whatever byte stood for true.
  if (patch.from != patch.to || patch.to == DType::kBool) return convert_patch;
  const bool crosses = patch.from_strides[0] == 1 && patch.to_strides[1] == 1 &&
                       patch.from_strides[1] > 1 && patch.rows > 1;
  return crosses && item_size(patch.to) == 4 ? transpose_patch : mover(patch.to);
}

}  // namespace

Transfer::Transfer(const Dims& shape, const Side& from, const Side& to, Combine combine) {
  if (shape.contains(0)) return;
  for (const int64_t axis : memory_order(shape, to.strides)) {
    if (shape[axis] == 1) continue;
    if (!extents_.empty() && from_strides_.back() == from.strides[axis] * shape[axis] &&
        to_strides_.back() == to.strides[axis] * shape[axis]) {
      extents_.back() *= shape[axis];
      from_strides_.back() = from.strides[axis];
      to_strides_.back() = to.strides[axis];
    } else {
      extents_.push_back(shape[axis]);
      from_strides_.push_back(from.strides[axis]);
      to_strides_.push_back(to.strides[axis]);
    }
  }
  while (extents_.size() < 2) {
    for (Dims* loops : {&extents_, &from_strides_, &to_strides_}) loops->insert(0, 1);
  }
  const size_t column = extents_.size() - 1;
  const size_t row = column - 1;
  const auto exchange = [&](size_t a, size_t b) {
    for (Dims* loops : {&extents_, &from_strides_, &to_strides_})
      std::swap((*loops)[a], (*loops)[b]);
  };
  // In a transposition, a patch spans the loops along which each side is contiguous.
  for (size_t level = 0; level < column && std::abs(from_strides_[column]) > 1; ++level) {
    if (from_strides_[level] == 1 && extents_[level] > 1) {
      exchange(level, row);
      transposes_ = true;
      break;
    }
  }
  // A very short inner loop, as over the three channels of an image, would be all overhead.
  if (extents_[column] < 4 && extents_[row] > 4) exchange(row, column);

  const bool strided = transposes_ || to_strides_[column] != 1;
  const int64_t columns = std::min(
      extents_[column], strided ? kPatchSize / std::min<int64_t>(extents_[row], 32) : kPatchSize);
  const int64_t rows = std::min(extents_[row], kPatchSize / columns);
  patch_ = {rows,
            columns,
            {from_strides_[row], from_strides_[column]},
            {to_strides_[row], to_strides_[column]},
            from.dtype,
            to.dtype,
            combine};
  patches_ = product(extents_.sub(0, row)) * divide_up(extents_[row], rows) *
             divide_up(extents_[column], columns);
  apply_ = choose_apply(patch_);
}

Transfer::Transfer(const Array& source, const Array& destination, Combine combine)
    : Transfer(destination.shape,
               {source.dtype, broadcast_strides(source.shape, source.strides, destination.shape)},
               {destination.dtype, destination.strides}, combine) {}

void Transfer::run_patches(const std::byte* from, std::byte* to) const {
  const auto from_width = static_cast<int64_t>(item_size(patch_.from));
  const auto to_width = static_cast<int64_t>(item_size(patch_.to));
  const int64_t cycles = patch_.rows * patch_.columns / (transposes_ ? 1 : 3) + 8;
  parallel_for(patches_, cycles, [&](const Share& share) {
    const size_t column = extents_.size() - 1;
    const size_t row = column - 1;
    Dims steps(extents_.size(), 1);
    steps[row] = patch_.rows;
    steps[column] = patch_.columns;
    Dims at(extents_.size(), 0);
    int64_t rest = share.begin;
    for (size_t level = extents_.size(); rest != 0 && level-- > 0;) {
      const int64_t count = divide_up(extents_[level], steps[level]);
      at[level] = rest % count * steps[level];
      rest /= count;
    }
    Patch patch = patch_;
    for (int64_t i = share.begin; i < share.end; ++i) {
      int64_t from_offset = 0;
      int64_t to_offset = 0;
      for (size_t level = 0; level <= column; ++level) {
        from_offset += at[level] * from_strides_[level];
        to_offset += at[level] * to_strides_[level];
      }
      patch.rows = std::min(patch_.rows, extents_[row] - at[row]);
      patch.columns = std::min(patch_.columns, extents_[column] - at[column]);
      apply_(patch, from + from_offset * from_width, to + to_offset * to_width);
      for (size_t level = column + 1; level-- > 0;) {
        at[level] += steps[level];
        if (at[level] < extents_[level]) break;
        at[level] = 0;
      }
    }
  });
}

void copy(const Array& source, const Array& destination) {
  if (source.device() != nullptr || destination.device() != nullptr)
    return copy_with_device(source, destination);
  const int64_t count = destination.size();
  counters().copied_elements += count;
  if (count <= 16 * kPatchSize && source.shape == destination.shape && source.contiguous() &&
      destination.contiguous() && source.aligned()) {
    convert(source.data, source.dtype, destination.data, destination.dtype, count);
    return;
  }
  Transfer(source, destination)(source.data, destination.data);
}

}  // namespace pullback
