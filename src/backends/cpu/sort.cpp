// Sorting and selection. Every dtype is ordered through one kind of key, so there is one sort.
#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

#include "backends/cpu/kernels.h"
#include "backends/cpu/rows.h"
#include "tensor/convert.h"
#include "tensor/parallel.h"

namespace pullback::cpu {
namespace {

using ir::Call;
using std::uint64_t;

template <class T>
using SortKey = std::conditional_t<sizeof(T) == 4, std::uint32_t, uint64_t>;

template <class T>
constexpr SortKey<T> kTopBit = SortKey<T>{1} << (8 * sizeof(T) - 1);

/// An unsigned number that orders like `x`, with every NaN largest. `from_key` undoes it.
template <class T>
SortKey<T> to_key(T x) {
  const auto bits = std::bit_cast<SortKey<T>>(x);
  if constexpr (std::is_floating_point_v<T>) {
    return std::isnan(x) ? ~SortKey<T>{0} : (bits & kTopBit<T>) != 0 ? ~bits : bits | kTopBit<T>;
  }
  return std::is_signed_v<T> ? bits ^ kTopBit<T> : bits;
}

template <class T>
T from_key(SortKey<T> key) {
  if (std::is_floating_point_v<T> && (key & kTopBit<T>) == 0) return std::bit_cast<T>(~key);
  return std::bit_cast<T>(std::is_signed_v<T> ? key ^ kTopBit<T> : key);
}

/// The same with both zeros equal.
template <class T>
SortKey<T> key_of(T x) {
  return to_key<T>(x + 0);
}

/// A key in the high half and an index in the low one, so that any sort of them is stable.
template <class K>
using KeyAndIndex = std::conditional_t<sizeof(K) == 4, uint64_t, hwy::uint128_t>;

uint64_t entry_of(std::uint32_t key, uint64_t index) { return uint64_t{key} << 32 | index; }
hwy::uint128_t entry_of(uint64_t key, uint64_t index) { return {.lo = index, .hi = key}; }
int64_t index_of(uint64_t entry) { return static_cast<std::uint32_t>(entry); }
int64_t index_of(hwy::uint128_t entry) { return static_cast<int64_t>(entry.lo); }

/// Puts the first `wanted` of `count` keys in order.
template <class K>
void order(K* keys, int64_t count, int64_t wanted) {
  constexpr int64_t kShort = 16;
  thread_local const hwy::Sorter sorter;
  if (wanted < count / 32 || count <= kShort) {
    std::partial_sort(keys, keys + wanted, keys + count);
  } else {
    sorter(keys, count, hwy::SortAscending());
  }
}

template <class T>
void sort_row(const T* x, int64_t count, bool descending, T* sorted) {
  const SortKey<T> flip = descending ? ~SortKey<T>{0} : 0;
  auto* keys = reinterpret_cast<SortKey<T>*>(sorted);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) keys[i] = to_key(x[i]) ^ flip;
  order(keys, count, count);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i)
    keys[i] = std::bit_cast<SortKey<T>>(from_key<T>(keys[i] ^ flip));
}

void sort(Call& call) {
  const AxisRows& rows = AxisRows::of(call, call.attributes.integer("axis"));
  const bool descending = call.attributes.flag("descending");
  with_compute_type(call.input().dtype, [&]<class T>() {
    const T* x = rows.read<T>(call, 0);
    T* sorted = rows.allocate<T>(call);
    parallel_for(rows.count, 10 * rows.length, [&](const Share& share) {
      for (int64_t row = share.begin; row < share.end; ++row)
        sort_row(x + row * rows.length, rows.length, descending, sorted + row * rows.length);
    });
  });
}

/// Sorts by keys of type `K`, which has room for an index too.
template <class T, class K>
void argsort_rows(Call& call, const AxisRows& rows) {
  const K flip = call.attributes.flag("descending") ? ~K{0} : 0;
  const T* x = rows.read<T>(call, 0);
  auto* indices = rows.allocate<int64_t>(call);
  const int64_t wanted = call.shape()[rows.axis];
  if (wanted == 0) return;
  parallel_for(rows.count, 20 * rows.length, [&](const Share& share) {
    std::vector<KeyAndIndex<K>> entries(rows.length);
    for (int64_t row = share.begin; row < share.end; ++row) {
      for (int64_t i = 0; i < rows.length; ++i)
        entries[i] = entry_of(K{key_of(x[row * rows.length + i])} ^ flip, i);
      order(entries.data(), rows.length, wanted);
      for (int64_t i = 0; i < wanted; ++i) indices[row * wanted + i] = index_of(entries[i]);
    }
  });
}

/// Gives as many of each row's sorting indices as the output has room for.
void argsort(Call& call) {
  const AxisRows& rows = AxisRows::of(call, call.attributes.integer("axis"));
  with_compute_type(call.input().dtype, [&]<class T>() {
    rows.length <= UINT32_MAX ? argsort_rows<T, SortKey<T>>(call, rows)
                              : argsort_rows<T, uint64_t>(call, rows);
  });
}

/// A key for each element. That of a string is its place among the distinct strings.
std::vector<uint64_t> keys_of(const Array& array) {
  std::vector<uint64_t> keys(array.size());
  if (array.dtype != DType::kString) {
    with_compute_type(array.dtype, [&]<class T>() {
      std::transform(array.as<T>(), array.as<T>() + keys.size(), keys.begin(), key_of<T>);
    });
    return keys;
  }
  std::vector<std::string_view> texts(keys.size());
  std::transform(array.as<StringRef>(), array.as<StringRef>() + keys.size(), texts.begin(),
                 text_of);
  std::vector<std::string_view> sorted = texts;
  std::sort(sorted.begin(), sorted.end());
  for (size_t i = 0; i < keys.size(); ++i)
    keys[i] = std::lower_bound(sorted.begin(), sorted.end(), texts[i]) - sorted.begin();
  return keys;
}

void row_ranks(Call& call) {
  const Array& matrix = call.contiguous_input();
  const int64_t rows = matrix.shape[0];
  const int64_t columns = matrix.shape[1];
  const std::vector<uint64_t> keys = keys_of(matrix);
  const auto before = [&](hwy::uint128_t a, hwy::uint128_t b) {
    const auto first = keys.begin() + index_of(a) * columns;
    const auto second = keys.begin() + index_of(b) * columns;
    return std::lexicographical_compare(first, first + columns, second, second + columns);
  };
  std::vector<hwy::uint128_t> entries(rows);
  for (int64_t i = 0; i < rows; ++i) entries[i] = entry_of(columns == 1 ? keys[i] : 0, i);
  columns == 1 ? order(entries.data(), rows, rows)
               : std::sort(entries.begin(), entries.end(), before);
  auto* ranks = call.allocate().as<int64_t>();
  int64_t rank = 0;
  for (int64_t i = 0; i < rows; ++i) {
    rank += i > 0 && before(entries[i - 1], entries[i]);
    ranks[index_of(entries[i])] = rank;
  }
}

}  // namespace

ir::Kernels sort_kernels() {
  return {
      {ops::kSort, sort, ir::kComputes},
      {ops::kArgsort, argsort, ir::kComputes},
      {ops::kTopIndices, argsort, ir::kComputes},
      {ops::kRowRanks, row_ranks, ir::kComputes},
  };
}

}  // namespace pullback::cpu
