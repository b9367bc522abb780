#pragma once

#include "eval/criterion.h"
#include "pullback/train.h"

// When more training would gain nothing.
namespace pullback::train {

/// The mean loss below which so many examples count as learned. Only classes have such a level,
/// since the loss of values depends on their units; otherwise it is minus infinity.
double negligible_loss(const std::vector<eval::Criterion>& criteria, int64_t examples);

/// Whether the last epochs' losses are `negligible`, or have stopped falling, in a run that would
/// otherwise take `planned` epochs.
bool has_converged(const History& history, double negligible, int64_t planned);

}  // namespace pullback::train
