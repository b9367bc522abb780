#pragma once

#include "dataset/examples.h"
#include "pullback/predict.h"

namespace pullback::tasks {

/// The text that a language model gives for each of `examples`, which have no labels.
Results generate_rows(const Graph& graph, const dataset::Examples& examples,
                      const PredictOptions& options, const Monitor& monitor);

}  // namespace pullback::tasks
