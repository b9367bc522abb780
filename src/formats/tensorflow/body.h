#pragma once

#include <string>
#include <unordered_map>

#include "formats/common/dataflow/structure.h"
#include "formats/tensorflow/messages.h"

namespace pullback::tensorflow {

/// The nodes of a graph or of a function, with the edges between them. A vertex has the position
/// of its node.
class Body {
 public:
  /// `function` is empty for the graph itself. Origins begin with `label`.
  Body(const std::vector<NodeDef>& nodes, const GraphDef& graph, std::string_view function,
       const std::string& label);

  [[nodiscard]] const std::vector<NodeDef>& nodes() const { return nodes_; }
  [[nodiscard]] const dataflow::Structure& structure() const { return structure_; }
  [[nodiscard]] const dataflow::Vertex& vertex(size_t i) const { return structure_.vertices[i]; }

  /// The output that `edge` names.
  [[nodiscard]] dataflow::Port find(const Edge& edge) const;
  /// The output that `port` is a copy of, through Identity nodes.
  [[nodiscard]] dataflow::Port behind_identities(const dataflow::Port& port) const {
    return structure_.behind_identities(port);
  }

 private:
  std::vector<dataflow::Vertex> connect(std::string_view function, const std::string& label);

  const std::vector<NodeDef>& nodes_;
  const GraphDef& graph_;
  std::unordered_map<std::string_view, size_t> positions_;
  dataflow::Structure structure_;
};

}  // namespace pullback::tensorflow
