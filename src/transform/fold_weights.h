#pragma once

#include "dataset/preprocessing.h"
#include "pullback/graph.h"

// A scaling as part of the weights of a model's first and last layers.
namespace pullback::transform {

/// Changes the weights of `graph` so that it does `scaling` itself. That is exact only where each
/// value belongs to one dense layer with a bias. Otherwise it returns false and changes nothing.
bool fold_into_weights(Graph& graph, const dataset::ModelScaling& scaling);

/// The reverse.
bool unfold_from_weights(Graph& graph, dataset::ModelScaling scaling);

}  // namespace pullback::transform
