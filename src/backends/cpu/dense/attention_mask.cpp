#include "backends/cpu/dense/attention_mask.h"

#include <algorithm>

#include "tensor/layout.h"
#include "tensor/parallel.h"

namespace pullback::cpu {
namespace {

constexpr double kInfinity = Epilogue<double>::kInfinity;

template <class T>
KeyRange range_of(const T* row, int64_t positions) {
  // The mildest mask in use adds -10,000.
  constexpr T kShut = -5000;
  int64_t first = 0;
  int64_t last = positions;
  T highest = -Epilogue<T>::kInfinity;
  const auto is_shut = [&](T entry) {
    if (!(entry <= kShut)) return false;
    if (entry > highest) [[unlikely]]
      highest = entry;
    return true;
  };
  while (first < last && is_shut(row[first])) ++first;
  // A row that is wholly masked still has weights, or NaN.
  if (first == last) return {0, positions, kInfinity};
  while (is_shut(row[last - 1])) --last;
  const double margin = static_cast<double>(row[first]) - highest;
  return margin > 0 ? KeyRange{first, last, margin} : KeyRange{0, positions, kInfinity};
}

}  // namespace

template <class T>
Array key_ranges(const Array& mask, Allocator& allocator) {
  const size_t rank = mask.rank() - 1;
  Dims rows = mask.shape.sub(0, rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    if (mask.strides[axis] == 0) rows[axis] = std::min<int64_t>(rows[axis], 1);
  }
  const int64_t positions = mask.shape.back();
  const Dims strides[] = {mask.strides.sub(0, rank)};
  const Walk walk(rows, strides, iota(rank), 1);
  Array ranges = Array::empty(DType::kFloat64, join(rows, {3}), allocator);
  parallel_for(product(rows), positions / 2, [&](const Share& share) {
    for (int64_t i = share.begin; i < share.end; ++i) {
      const KeyRange range =
          range_of(mask.as<T>() + walk.offset(0, i, walk.extents.size()), positions);
      double* const entry = ranges.as<double>() + 3 * i;
      entry[0] = static_cast<double>(range.first);
      entry[1] = static_cast<double>(range.last);
      entry[2] = range.margin;
    }
  });
  for (int64_t i = 0; i < ranges.size(); i += 3) {
    const KeyRange range = covering({ranges.as<double>() + i}, 1);
    if (range.last - range.first < positions) return ranges;
  }
  return {};
}

KeyRange covering(StridedMatrix<double> ranges, int64_t rows) {
  KeyRange all{INT64_MAX, 0, kInfinity};
  for (int64_t row = 0; row < rows; ++row) {
    const double* const entry = ranges.at(row, 0).data;
    all = {std::min(all.first, static_cast<int64_t>(entry[0])),
           std::max(all.last, static_cast<int64_t>(entry[1])), std::min(all.margin, entry[2])};
  }
  return all;
}

template Array key_ranges<float>(const Array&, Allocator&);
template Array key_ranges<double>(const Array&, Allocator&);

}  // namespace pullback::cpu
