#pragma once

#include <unordered_map>

#include "formats/common/dataflow/structure.h"
#include "formats/samediff/flat_graph.h"

namespace pullback::samediff {

/// A file's graph in TensorFlow's dialect of control flow, of which ND4J's is a looser form.
///
/// The first vertices are the file's nodes, in order. One that is on a cycle with no NextIteration,
/// such as the counter that ND4J adds to each loop, is left with no edges.
struct Wiring {
  Wiring(const FlatGraph& graph, const std::string& label);

  std::vector<dataflow::Vertex> vertices;
  /// Where each variable's value comes from.
  std::unordered_map<std::string_view, dataflow::Port> ports;
  /// The vertices that stand for weights, constants and placeholders.
  std::unordered_map<size_t, const FlatVariable*> leaves;
  /// For each node that makes a tensor array, the type of what is written to it, as the file has
  /// it.
  std::unordered_map<size_t, std::int8_t> element_types;
  /// The nodes that cannot run, with the reason.
  std::unordered_map<size_t, std::string_view> refused;
};

}  // namespace pullback::samediff
