#pragma once

#include "pullback/graph.h"

namespace pullback::transform {

/// A copy of `graph` whose only output has `classes` scores for each pixel of its input, as
/// [batch, classes, height, width]. They come from a new dense layer on each pixel's features,
/// which takes the place of a segmenter's last convolution, or else follows the last map of
/// features. `output` may be undefined for the usual one.
Graph with_mask_head(const Graph& graph, std::int64_t classes, const Tensor& output);

}  // namespace pullback::transform
