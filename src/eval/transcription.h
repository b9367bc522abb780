#pragma once

#include "dataset/examples.h"
#include "pullback/evaluation.h"

namespace pullback::eval {

/// If the labels are transcripts for an encoder-decoder model: decodes each example greedily, and
/// adds the error rates and the worst examples to `result`.
void measure_transcripts(const Graph& graph, const dataset::Examples& examples,
                         const EvaluateOptions& options, Evaluation& result);

}  // namespace pullback::eval
