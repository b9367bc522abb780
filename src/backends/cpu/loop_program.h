#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "backends/cpu/loops.h"

namespace pullback::cpu {

/// Elementwise ops as a list of loops, which run one after the other on a block of elements.
struct LoopProgram {
  using Index = std::uint32_t;
  static constexpr Index kNone = UINT32_MAX;

  /// An input, or the result of a step.
  struct Value {
    DType dtype;
    std::uint8_t width;
    bool repeated;         ///< All of its elements are equal, so a chunk of them is enough.
    Index last_read = 0;   ///< The last step that reads it.
    Index output = kNone;  ///< The output that it is written to.
    Index place = kNone;  ///< Otherwise, the block (or if it is repeated, the chunk) that holds it.
  };

  struct Step {
    Loop loop;  ///< Null for a conversion to the result's dtype.
    std::array<Index, 3> operands;
  };

  /// Inputs come first.
  Index add_input(DType dtype, bool repeated);
  /// Adds an op, with the conversions that it needs if it has no loop for its operands' dtype.
  Index add_op(const ir::Op& op, DType dtype, std::span<const Index> operands);
  void add_output(Index value);
  /// Gives a place to each result that is not an output. Call it last.
  void assign_places();

  std::vector<Value> values;
  std::vector<Step> steps;  ///< Step `i` makes value `input_count + i`.
  std::vector<Index> outputs;
  Index input_count = 0;
  Index blocks = 0;
  Index chunks = 0;
  std::int64_t cycles = 0;  ///< About how long 16 elements take.

 private:
  Index add_step(Loop loop, DType dtype, std::span<const Index> operands);
  Index converted(Index value, DType dtype);
};

}  // namespace pullback::cpu
