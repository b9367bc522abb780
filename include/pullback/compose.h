#pragma once

#include <vector>

#include "pullback/graph.h"
#include "pullback/session.h"

// Models as parts of other models.
namespace pullback {

/// Calls `model` like a function: `outputs`, by default its own, given `inputs` for any of its
/// values.
///
/// If all inputs hold data, it runs at once. Otherwise its nodes are added to the inputs' graph,
/// which gets its own copy of the weights, once however often the model is called. They keep their
/// names, under the current name scope, where those are free.
Tensors call(const Graph& model, const Feeds& inputs, const std::vector<Key>& outputs = {});

/// The part of `model` that computes `outputs` from `inputs`, which may be any of its values, as a
/// graph of its own. It also has those of the model's inputs that it still needs. No outputs means
/// the model's.
Graph cut(const Graph& model, const std::vector<Key>& inputs, const std::vector<Key>& outputs = {});

}  // namespace pullback
