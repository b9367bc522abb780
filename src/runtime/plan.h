// A program as flat steps over numbered slots.
#pragma once

#include <cstdint>
#include <vector>

#include "passes/passes.h"

namespace pullback::runtime {

/// Where a step finds an input.
struct Operand {
  enum Source : std::uint8_t {
    kShared,    ///< In a slot that is read again later.
    kLast,      ///< In a slot from which it may be moved.
    kConstant,  ///< Among the plan's constants.
  };

  std::uint32_t index;
  Source source;
};

using Slots = std::vector<std::uint32_t>;

struct Block;

struct Step {
  const ir::Node* node;
  std::uint32_t number;  ///< Among all steps of the plan.
  std::vector<Operand> inputs;
  Slots outputs;
  /// What to drop afterwards: unread outputs, and what a loop was the last to read.
  Slots expired;
  /// The arms of a branch or the body of a loop.
  std::vector<Block> blocks;
  /// Its outputs are fetched, so it had better put them where the caller can keep them.
  bool delivers = false;
};

struct Block {
  Slots parameters;
  /// What to drop first: parameters, and what only the other arm would have read.
  Slots unread;
  std::vector<Step> steps;
  std::vector<Operand> results;
};

struct Plan {
  explicit Plan(passes::Extract source);

  passes::Extract extract;
  Block main;
  /// Values that follow from literals and frozen weights alone, and that steps read.
  ir::Values constants;
  /// Stored values that each run reads afresh, and their slots.
  std::vector<std::pair<const ir::Value*, std::uint32_t>> pins;
  std::uint32_t slot_count = 0;
  std::uint32_t step_count = 0;
};

}  // namespace pullback::runtime
