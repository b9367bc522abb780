#pragma once

#include "dataset/preprocessing.h"
#include "pullback/graph.h"

// Moving the scaling of a table's columns into a model, and out of it.
namespace pullback::transform {

/// A copy of `graph` that does `scaling` itself: by nodes, or by its first and last layers' weights
/// if its file has no place for nodes. If neither can be done, it saves only as ONNX.
Graph fold(const Graph& graph, const dataset::ModelScaling& scaling);

/// Whether `graph` remembers a scaling that it does not do itself, and that was fitted.
bool has_fitted_scaling_outside(const Graph& graph);

/// Makes `graph` forget the scaling that it remembers but does not do itself, and returns that.
dataset::ModelScaling take_outside_scaling(Graph& graph);

/// Takes a scaling out of the weights of `graph`, if it has one there, and returns it.
dataset::ModelScaling take_scaling_from_weights(Graph& graph);

/// Fails if a save to `path` would have to turn a model into ONNX for the sake of its scaling,
/// though the name does not say so.
void require_place_for_scaling(const Graph& graph, const std::filesystem::path& path);

}  // namespace pullback::transform
