#pragma once

#include <functional>
#include <string>
#include <vector>

#include "pullback/graph.h"

namespace pullback::transform {

/// A few nodes before an input of a graph, or behind an output.
struct Wrapper {
  /// Of the input or the output, which keeps all of its names.
  std::string name;
  /// For the value between these nodes and the old graph. Another value of that name is renamed.
  std::string inner;
  /// Adds the nodes to the graph of its argument. It may name the constants that it makes there.
  std::function<Tensor(const Tensor&)> apply;
};

/// A copy of `graph`, with its current weights and metadata, inside these wrappers. If the graph
/// came from an ONNX file, the copy saves as that file with the wrappers' nodes added.
Graph wrapped(const Graph& graph, const std::vector<Wrapper>& inputs,
              const std::vector<Wrapper>& outputs);

}  // namespace pullback::transform
