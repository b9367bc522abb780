#pragma once

#include "pullback/report.h"
#include "tasks/text.h"

namespace pullback::tasks {

/// Each class's or target's metrics, under a row of their names.
TextRows details_of(const Evaluation& evaluation);

/// The first objective's results, with those of all under "outputs" if there are several.
Json evaluations_json(const std::vector<Objective>& objectives,
                      const std::vector<Evaluation>& results, bool curves = false);

}  // namespace pullback::tasks
