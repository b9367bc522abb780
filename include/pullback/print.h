#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>

#include "pullback/tensor.h"

namespace pullback {

struct PrintOptions {
  /// The most significant digits of a float. One that needs fewer to be told apart gets fewer.
  int precision = 6;
  /// An array with more elements than this shows only the ends of each axis.
  std::int64_t threshold = 1000;
  /// How many entries those ends have.
  std::int64_t edge_items = 3;
  /// Rows wrap before this column.
  std::int64_t line_width = 80;
};

/// The elements in nested brackets, in aligned columns. A value of a graph shows its name and type.
std::string to_string(const Tensor& x, const PrintOptions& options = {});

/// Writes `to_string(x)`.
std::ostream& operator<<(std::ostream& stream, const Tensor& x);

}  // namespace pullback
