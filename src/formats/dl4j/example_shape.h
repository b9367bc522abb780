#pragma once

#include <algorithm>
#include <vector>

#include "pullback/tensor.h"

// An archive does not say what shape its inputs have. That is worked out backward, from what each
// layer needs of its input to give what the next one needs.
namespace pullback::dl4j {

/// The lengths that an axis may have. Behind a stride, several give the same result.
struct LengthRange {
  static constexpr int64_t kLongest = INT32_MAX;

  LengthRange() = default;
  LengthRange(int64_t length) : LengthRange(length, length) {}
  /// Bounds that make no sense leave the axis open.
  LengthRange(int64_t low, int64_t high) {
    if (low > high || high < 1 || high >= kLongest) return;
    least = std::max<int64_t>(low, 1);
    most = high;
  }

  [[nodiscard]] bool is_open() const { return most == kLongest; }
  [[nodiscard]] int64_t known() const { return least == most ? least : kUnknown; }
  /// The lengths that `added` more elements bring into this range.
  [[nodiscard]] LengthRange before_adding(int64_t added) const {
    return is_open() ? *this : LengthRange(least - added, most - added);
  }

  int64_t least = 1;
  int64_t most = kLongest;
};

/// The axes that follow that of the batch; none if even their number is open.
using ExampleShape = std::vector<LengthRange>;

/// `channels` before or after `others`.
inline ExampleShape with_channels(ExampleShape others, LengthRange channels, bool last) {
  others.insert(last ? others.end() : others.begin(), channels);
  return others;
}

/// The shape of a batch, with `kUnknown` for each axis that may have several lengths.
inline Shape batch_shape(const ExampleShape& example) {
  Shape shape{kUnknown};
  for (const LengthRange& range : example) shape.push_back(range.known());
  return shape;
}

}  // namespace pullback::dl4j
