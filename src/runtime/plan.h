// A program as flat steps over numbered slots.
#pragma once

#include <cstdint>
#include <vector>

#include "passes/passes.h"

namespace pullback::runtime {

/// Where a step finds an input.
struct StepInput {
  enum Source : std::uint8_t {
    kShared,    ///< In a slot that is read again later.
    kLast,      ///< In a slot from which it may be moved.
    kConstant,  ///< Among the plan's constants.
  };

  std::uint32_t index;
  Source source;
};

using Slots = std::vector<std::uint32_t>;

struct PlanBlock;

struct PlanStep {
  const ir::Node* node;
  std::uint32_t number;  ///< Among all steps of the plan.
  std::vector<StepInput> inputs;
  Slots outputs;
  /// What to drop afterwards: unread outputs, and what a loop was the last to read.
  Slots expired;
  /// The arms of a branch or the body of a loop.
  std::vector<PlanBlock> blocks;
  /// Its outputs are fetched, so it allocates them outside the arena, which saves a copy.
  bool delivers = false;
  /// It delivers a feed with something appended, as a decoder does with its cache.
  bool appends = false;
};

struct PlanBlock {
  Slots parameters;
  /// What to drop first: parameters, and what only the other arm would have read.
  Slots unread;
  std::vector<PlanStep> steps;
  std::vector<StepInput> results;
};

struct Plan {
  Plan(passes::Extract source, const ir::Backend& backend);

  const ir::Backend& backend;

  passes::Extract extract;
  PlanBlock main;
  /// Values that follow from literals and frozen weights alone, and that steps read.
  ir::Values constants;
  /// Stored values that each run reads afresh, and their slots.
  std::vector<std::pair<const ir::Value*, std::uint32_t>> pins;
  /// The slots of the feeds and pins that a device reads. A run uploads each once, at its start.
  Slots uploads;
  std::uint32_t slot_count = 0;
  std::uint32_t step_count = 0;
};

}  // namespace pullback::runtime
