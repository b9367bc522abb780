#pragma once

#include <optional>
#include <string>

#include "analysis/answer.h"
#include "dataset/builder.h"

// Runs on a few pictures, for what a model's files leave open. They change neither the model nor
// the builder.
namespace pullback::dataset {

/// Whether the model runs on the first example, once `change` has set how that is fed.
bool runs_with(const DatasetBuilder& builder, FunctionRef<void()> change);

/// The preset under which a trained classifier's or segmenter's loss is clearly lower than under
/// `usual`, if there is one. `apply` makes the builder's pictures follow a preset.
std::optional<analysis::Answer<std::string>> better_preset(
    const DatasetBuilder& builder, int64_t channels, const std::string& usual,
    FunctionRef<void(const std::string&)> apply);

}  // namespace pullback::dataset
