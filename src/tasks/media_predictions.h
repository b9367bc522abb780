#pragma once

#include <optional>

#include "data/output_guard.h"
#include "dataset/examples.h"
#include "pullback/predict.h"
#include "runtime/runner.h"

namespace pullback::tasks {

/// Whether `out` asks for masks, from a model that may be a segmenter.
bool wants_masks(ir::Module& module, const PredictOptions& options);

/// The masks, keypoints or transcripts for pictures or sounds, a row for each. Masks are written
/// where `options.out` names a place for them. Nothing for other examples, or if the scores
/// themselves are asked for.
std::optional<Results> predict_media(runtime::Runner& runner, const dataset::Examples& examples,
                                     const PredictOptions& options, const data::OutputGuard& guard,
                                     const Monitor& monitor);

}  // namespace pullback::tasks
