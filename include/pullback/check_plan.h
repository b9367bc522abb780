#pragma once

#include <string>
#include <vector>

#include "pullback/frontend.h"
#include "pullback/predict.h"

namespace pullback {

struct CheckPlanOptions {
  /// Inputs, as for `predict`. The others get made-up data.
  std::vector<std::string> feed = {};
  /// The shapes of that data, each as "1,128" or "NAME=1,128".
  std::vector<std::string> shape = {};
  std::vector<std::string> fetch = {};
  /// A value diverges if it is further off than this share of its largest element.
  double tolerance = 1e-4;
  int threads = 0;
  std::string precision = "float32";
  std::string device = "cpu";
};

/// How far each output of the optimised plan is from that of the plain plan in float64, and which
/// node diverges first: `pullback check`.
Outcome check_plan(const Graph& graph, const CheckPlanOptions& options = {},
                   const Monitor& monitor = {});

Options options_of(CheckPlanOptions& options);

}  // namespace pullback
