#pragma once

#include "backends/cpu/dense/mixed_kernels.h"
#include "graph/kernel.h"

namespace pullback::cpu {

/// How an 8-bit filter lies once it is packed, in words.
///
/// The words of a dense filter run along the input channels, and on through the next taps where the
/// image has those side by side. The words of a depthwise filter run down a column of taps.
struct Int8FilterLayout {
  /// `asymmetric` says whether a zero point is off the middle of the filter's range.
  Int8FilterLayout(const Dims& filter, const ir::Attributes& conv, bool asymmetric);
  /// That of a packed filter, whose first word is `asymmetric`.
  Int8FilterLayout(const Packed& filter, const ir::Attributes& conv)
      : Int8FilterLayout(filter.shape, conv, *filter.storage.as<std::int32_t>() != 0) {}

  [[nodiscard]] int64_t depth() const { return segments * words; }
  /// Where the panel starts that has this column of a group first.
  [[nodiscard]] int64_t panel(int64_t group, int64_t column) const {
    return panels + (group * round_up(columns, loops.lanes) + column) * depth();
  }

  bool depthwise;
  Int8Loops loops;
  /// Whether the zero points are left to the kernel, since the differences do not fit in bytes.
  bool keeps_zeros;
  int64_t groups;    ///< A depthwise filter has one.
  int64_t columns;   ///< Outputs of a group.
  int64_t taps = 1;  ///< In a segment of a dense filter.
  int64_t length;    ///< Steps of the sum in a segment.
  int64_t segments;
  int64_t words;  ///< In a segment.

  // Where each part starts.
  int64_t totals;  ///< For each output, the sum of its weights less their zero point.
  int64_t zeros;
  int64_t ones;  ///< A panel of one column, which sums what a pixel reads. Only with `keeps_zeros`.
  int64_t panels;
};

/// The kernel of that op.
void pack_filter_int8(ir::Call& call);

}  // namespace pullback::cpu
