#pragma once

#include "pullback/transfer.h"

namespace pullback::transform {

/// As `with_new_head`, for classes of which only one is right: a Sigmoid that is kept becomes a
/// Softmax, since the probabilities that a cross-entropy trains are that one's.
Graph with_class_head(const Graph& graph, int64_t width, const HeadOptions& options);

}  // namespace pullback::transform
