#pragma once

#include "backends/cpu/dense/boxes.h"
#include "tensor/array.h"

// A convolution's weight, as the right operand of a product.
namespace pullback::cpu {

/// Each group is a packed matrix with a column for each channel of the result. Its rows go through
/// the source's channels a chunk at a time, and through each chunk tap by tap: so the rows of one
/// chunk fit the cache and lie together.
struct FilterLayout {
  int64_t groups;
  int64_t sources;  ///< Channels in each group.
  int64_t results;
  int64_t taps;
  int64_t chunk;
  int64_t height;      ///< Of a panel.
  int64_t group_size;  ///< In elements.

  [[nodiscard]] int64_t size() const { return groups * group_size; }
  [[nodiscard]] int64_t row(int64_t channel, int64_t tap) const {
    return (channel / chunk * taps + tap) * chunk + channel % chunk;
  }
};

/// For a weight of `shape`, [outputs, inputs / groups, kernel...].
template <class T>
FilterLayout filter_layout(const Dims& shape, int64_t groups, ConvDirection direction);

/// `weight` with its spatial axes made into one.
Array flat_filter(const Array& weight, Allocator& scratch);

/// Writes a flat filter in `layout`.
template <class T>
void pack_filter(const Array& flat, const FilterLayout& layout, ConvDirection direction, T* packed);

}  // namespace pullback::cpu
