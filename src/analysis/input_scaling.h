#pragma once

#include <optional>

#include "graph/module.h"

namespace pullback::analysis {

/// (x - offset) / scale, with both in f64 and broadcast against the input.
struct InputScaling {
  Tensor offset;
  Tensor scale;
};

/// What a model's own fixed arithmetic does to `input` before anything else reads it, as a
/// StandardScaler or Keras's Normalization does. Nothing if it leaves the input as it is.
std::optional<InputScaling> input_scaling(const ir::Value* input);

}  // namespace pullback::analysis
