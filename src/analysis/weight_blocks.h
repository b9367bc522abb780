#pragma once

#include "analysis/quantization.h"

namespace pullback::analysis {

/// Fills in which levels of `weight` share each entry of its scale. `levels` is the weight where it
/// meets `scale`, or meets a layer along whose `channel_axis` the scale varies. Returns false for a
/// layout that is not per tensor, per axis or in blocks along one axis.
bool find_blocks(QuantizedWeight& weight, const ir::Value* levels, const ir::Value* scale,
                 std::optional<int64_t> channel_axis);

}  // namespace pullback::analysis
