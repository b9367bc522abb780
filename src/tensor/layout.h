#pragma once

#include <optional>
#include <span>
#include <vector>

#include "tensor/dims.h"

// Arithmetic on shapes and strides.
namespace pullback {

Dims row_major_strides(const Dims& shape);

/// Strides with no gaps, for axes that lie in memory in `order`, outermost first.
Dims strides_in_order(const Dims& shape, const Dims& order);

/// The axes from outermost to innermost in memory. One of length 1 or stride 0 keeps its place.
Dims memory_order(const Dims& shape, const Dims& strides);

/// The order [0, 2, ..., rank - 1, 1].
Dims channels_last_order(size_t rank);

/// Whether two sets of strides address an array of `shape` alike.
bool same_layout(const Dims& shape, const Dims& a, const Dims& b);

/// The strides that show an array in the `target` shape to which it broadcasts.
Dims broadcast_strides(const Dims& shape, const Dims& strides, const Dims& target);

/// The strides that show an array in a `target` shape of equal size, if there are any.
std::optional<Dims> reshape_strides(const Dims& shape, const Dims& strides, const Dims& target);

/// Nested loops that visit arrays of one shape together, with as few levels as their strides allow.
struct Walk {
  /// Visits the axes in `order`, and pads with loops of one step to at least `min_levels`.
  Walk(const Dims& shape, std::span<const Dims> operand_strides, const Dims& order,
       size_t min_levels);

  /// The offset of an operand at step `index` of the first `levels` loops.
  [[nodiscard]] int64_t offset(size_t operand, int64_t index, size_t levels) const {
    int64_t total = 0;
    for (size_t level = levels; index != 0 && level-- > 0;) {
      total += index % extents[level] * strides[operand][level];
      index /= extents[level];
    }
    return total;
  }

  Dims extents;               ///< Outermost first.
  std::vector<Dims> strides;  ///< For each operand.
};

}  // namespace pullback
