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

/// Whether a model brings pixels from 0 to 255 into range itself, perhaps after resizing them, as
/// one with Keras's Rescaling does.
bool scales_bytes(const ir::Value* picture);

}  // namespace pullback::analysis
