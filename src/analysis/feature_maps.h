#pragma once

#include <unordered_map>

#include "graph/ir.h"

namespace pullback::analysis {

/// The values with four axes that follow from a model's 2-D convolutions.
struct FeatureMaps {
  /// The last one that still has a height and a width, with all of its branches; or null.
  const ir::Value* last = nullptr;
  std::unordered_map<const ir::Value*, int64_t> channel_axes;
};

FeatureMaps feature_maps(const ir::Value* output);

}  // namespace pullback::analysis
