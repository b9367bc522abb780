#pragma once

#include <optional>

#include "dataset/examples.h"
#include "pullback/predict.h"
#include "runtime/runner.h"

namespace pullback::tasks {

/// A column with the similarity of each pair of texts, or with the tags of each row's words.
/// Nothing if the examples are of another kind.
std::optional<Results> predict_text(runtime::Runner& runner, const dataset::Examples& examples,
                                    int64_t batch_size, const Monitor& monitor);

}  // namespace pullback::tasks
