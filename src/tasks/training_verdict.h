#pragma once

#include "pullback/fine_tune.h"

// What a run of `fine_tune` has achieved.
namespace pullback::tasks {

/// What `before` and `after` were measured on.
const char* measured_on(const FineTuneResult& result);

/// How much the weighted sum of the losses has risen in training.
double loss_change(const Report& report);

/// Whether it has risen by more than chance and rounding would explain.
bool is_worse(const Report& report);

std::string advice_if_worse();

/// A sentence for each output that a constant prediction would match, with the likely cause.
/// `training` are the examples as the model was fed them.
std::vector<std::string> useless_outputs(const FineTuneResult& result, const Dataset& training,
                                         const FineTuneOptions& options);

}  // namespace pullback::tasks
