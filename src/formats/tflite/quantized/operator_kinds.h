#pragma once

#include <cstdint>
#include <string_view>

namespace pullback::tflite {

/// What an operator asks of the scales and zero points of its tensors.
enum class GridRule : std::uint8_t {
  /// They must stay as they are. So it is for every operator of which nothing else is known.
  kFixed,
  /// It hands levels on to a subgraph or a variable, whatever they stand for.
  kOpaque,
  kFree,
  /// Free, if the weight and the bias are constants. The bias's scale follows the other two.
  kLayer,
  /// That of the output is set by its range, as for probabilities.
  kFixedOutput,
  /// They must be equal.
  kShared,
  /// The same, and it only moves levels.
  kMoves,
};

GridRule grid_rule(std::string_view name);

}  // namespace pullback::tflite
