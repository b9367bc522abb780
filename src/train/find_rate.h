#pragma once

#include "pullback/train.h"

namespace pullback::train {

/// Told the loss at each learning rate that has been tried.
using TrialObserver = std::function<void(double rate, double loss)>;

/// The steps that `find_rate` takes at each learning rate.
int64_t steps_in_trial(const Dataset& data, const FitOptions& options);

/// `find_rate`, watched.
double search_rate(const std::function<Trainer(const optim::Schedule&)>& make, const Dataset& data,
                   const FitOptions& options, const TrialObserver& on_trial);

}  // namespace pullback::train
