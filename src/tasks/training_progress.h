#pragma once

#include "pullback/task.h"
#include "pullback/train.h"

// Training that tells a monitor how it goes.
namespace pullback::tasks {

/// `train::search_rate`, for trainers that add up `accumulate` steps in each update.
double search_rate_visibly(const std::function<Trainer(const optim::Schedule&)>& make,
                           const Dataset& data, FitOptions options, int64_t accumulate,
                           const Monitor& monitor);

/// `Trainer::fit`. It throws `Interrupted` if the monitor stops it.
History fit_visibly(Trainer& trainer, const Dataset& data, FitOptions options,
                    const Monitor& monitor);

}  // namespace pullback::tasks
