// Sorting and selection. Every dtype is ordered through one kind of key, so there is one sort.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <vector>

#include "cpu/rows.h"
#include "tensor/convert.h"
#include "tensor/parallel.h"

namespace pullback::cpu {
namespace {

using ir::Call;
using std::uint64_t;

/// An unsigned number that orders like `x`, with both zeros equal and every NaN largest.
template <class T>
uint64_t key_of(T x) {
  using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, uint64_t>;
  constexpr Bits kSign = Bits{1} << (8 * sizeof(T) - 1);
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(x)) return ~Bits{0};
    const auto bits = std::bit_cast<Bits>(x + 0);
    return (bits & kSign) != 0 ? ~bits : bits | kSign;
  }
  return std::bit_cast<Bits>(x) ^ (std::is_signed_v<T> ? kSign : 0);
}

struct Entry {
  uint64_t key;
  int64_t index;

  friend bool operator<(const Entry& a, const Entry& b) {
    return a.key != b.key ? a.key < b.key : a.index < b.index;
  }
};

/// A stable sort by one digit after the other, which skips the digits that all keys share.
void radix_sort(std::vector<Entry>& entries, std::vector<Entry>& spare) {
  constexpr int kBits = 11;
  constexpr uint64_t kMask = (1 << kBits) - 1;
  uint64_t varying = 0;
  for (const Entry& entry : entries) varying |= entry.key ^ entries[0].key;
  spare.resize(entries.size());
  for (int shift = 0; shift < 64; shift += kBits) {
    if (((varying >> shift) & kMask) == 0) continue;
    std::array<size_t, kMask + 1> starts{};
    for (const Entry& entry : entries) ++starts[(entry.key >> shift) & kMask];
    size_t total = 0;
    for (size_t& start : starts) total += std::exchange(start, total);
    for (const Entry& entry : entries) spare[starts[(entry.key >> shift) & kMask]++] = entry;
    entries.swap(spare);
  }
}

/// Puts the first `count` entries in order.
void order(std::vector<Entry>& entries, int64_t count, std::vector<Entry>& spare) {
  const auto size = static_cast<int64_t>(entries.size());
  if (count < size / 8) {
    std::partial_sort(entries.begin(), entries.begin() + count, entries.end());
  } else if (size < 512) {
    std::sort(entries.begin(), entries.end());
  } else {
    radix_sort(entries, spare);
  }
}

/// Gives as many of each row's sorting indices as the output has room for.
void argsort(Call& call) {
  const Rows& rows = Rows::of(call, call.attributes.integer("axis"));
  const uint64_t flip = call.attributes.flag("descending") ? ~uint64_t{0} : 0;
  const DType dtype = call.input().dtype;
  const void* x = rows.read<void>(call, 0);
  auto* indices = rows.allocate<int64_t>(call);
  const int64_t wanted = call.shape()[rows.axis];
  if (wanted == 0) return;
  parallel_for(rows.count, 40 * rows.length, [&](const Share& share) {
    std::vector<Entry> entries(rows.length);
    std::vector<Entry> spare;
    for (int64_t row = share.begin; row < share.end; ++row) {
      with_compute_type(dtype, [&]<class T>() {
        const T* elements = static_cast<const T*>(x) + row * rows.length;
        for (int64_t i = 0; i < rows.length; ++i) entries[i] = {key_of(elements[i]) ^ flip, i};
      });
      order(entries, wanted, spare);
      for (int64_t i = 0; i < wanted; ++i) indices[row * wanted + i] = entries[i].index;
    }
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
  const auto before = [&](const Entry& a, const Entry& b) {
    const auto first = keys.begin() + a.index * columns;
    const auto second = keys.begin() + b.index * columns;
    return std::lexicographical_compare(first, first + columns, second, second + columns);
  };
  std::vector<Entry> entries(rows);
  std::vector<Entry> spare;
  for (int64_t i = 0; i < rows; ++i) entries[i] = {columns == 1 ? keys[i] : 0, i};
  columns == 1 ? order(entries, rows, spare) : std::sort(entries.begin(), entries.end(), before);
  auto* ranks = call.allocate().as<int64_t>();
  int64_t rank = 0;
  for (int64_t i = 0; i < rows; ++i) {
    rank += i > 0 && before(entries[i - 1], entries[i]);
    ranks[entries[i].index] = rank;
  }
}

const ir::Kernels kKernels{
    {"argsort", argsort, ir::kComputes},
    {"top_indices", argsort, ir::kComputes},
    {"row_ranks", row_ranks, ir::kComputes},
};

}  // namespace
}  // namespace pullback::cpu
