#include "formats/tensorflow/body.h"

#include <algorithm>

#include "formats/tensorflow/node.h"
#include "graph/located.h"

namespace pullback::tensorflow {
namespace {

using dataflow::Port;
using dataflow::Vertex;
using dataflow::VertexRole;

const std::map<std::string_view, VertexRole> kRoles = {
    {"Identity", VertexRole::kIdentity}, {"Switch", VertexRole::kSwitch},
    {"Merge", VertexRole::kMerge},       {"Enter", VertexRole::kEnter},
    {"Exit", VertexRole::kExit},         {"NextIteration", VertexRole::kNextIteration},
    {"LoopCond", VertexRole::kLoopCond}, {"ControlTrigger", VertexRole::kTrigger}};

VertexRole role_of(std::string_view op) {
  if (op.starts_with("Ref")) op.remove_prefix(3);
  const auto found = kRoles.find(op);
  return found == kRoles.end() ? VertexRole::kPlain : found->second;
}

bool is_stateful(std::string_view op) {
  constexpr std::string_view kBeginnings[] = {"Random",   "Truncated", "Multinomial",
                                              "Assign",   "Scatter",   "Apply",
                                              "Resource", "Stateful",  "StackPop"};
  return op != "ScatterNd" &&
         std::ranges::any_of(kBeginnings, [&](std::string_view b) { return op.starts_with(b); });
}

/// The position of `word` among words with spaces between.
size_t position_among(std::string_view words, std::string_view word) {
  for (size_t position = 0; !words.empty(); ++position) {
    const size_t end = std::min(words.find(' '), words.size());
    if (words.substr(0, end) == word) return position;
    words.remove_prefix(std::min(end + 1, words.size()));
  }
  fail("it reads an output named \"{}\" of a node that has none", word);
}

/// An op on a TensorArray takes the array's handle first, and a float named "flow" last, which only
/// orders the ops. We let the flow be the list. Before version 3 the first flow was a plain
/// constant, so that edge is moved to the op that makes the array.
class FlowRouter {
 public:
  FlowRouter(const std::vector<NodeDef>& nodes, std::vector<Vertex>& vertices)
      : nodes_(nodes), vertices_(vertices) {}

  void run() {
    const dataflow::ValueSources source_of(vertices_, [&](size_t v) { return passes_on(v); });
    for (size_t v = 0; v < nodes_.size(); ++v) {
      if (!takes_flow(v)) continue;
      const size_t array = source_of(vertices_[v].inputs[0]).vertex;
      if (nodes_[array].op == "TensorArray" || nodes_[array].op == "TensorArrayV2") route(v, array);
      if (nodes_[array].op.starts_with("TensorArrayGrad")) vertices_[v].stateful = true;
    }
  }

 private:
  [[nodiscard]] bool takes_flow(size_t v) const {
    return nodes_[v].op.starts_with("TensorArray") && vertices_[v].inputs.size() > 1 &&
           !nodes_[v].op.starts_with("TensorArrayGrad");
  }

  [[nodiscard]] bool passes_on(size_t v) const {
    return vertices_[v].role != VertexRole::kPlain && !vertices_[v].inputs.empty();
  }

  void route(size_t reader, size_t array) {
    std::vector<Port*> edges{&vertices_[reader].inputs.back()};
    while (!edges.empty()) {
      Port& edge = *edges.back();
      edges.pop_back();
      const size_t v = edge.vertex;
      if (v == array || takes_flow(v)) continue;
      if (!passes_on(v)) {
        edge = {array, 1};
        continue;
      }
      const auto [entry, added] = arrays_.try_emplace(v, array);
      if (entry->second != array) ir::fail_at(vertices_[v].origin, "it is the flow of two arrays");
      std::vector<Port>& inputs = vertices_[v].inputs;
      const size_t count = vertices_[v].role == VertexRole::kMerge ? inputs.size() : 1;
      for (size_t i = 0; added && i < count; ++i) edges.push_back(&inputs[i]);
    }
  }

  const std::vector<NodeDef>& nodes_;
  std::vector<Vertex>& vertices_;
  std::unordered_map<size_t, size_t> arrays_;
};

}  // namespace

Body::Body(const std::vector<NodeDef>& nodes, const GraphDef& graph, std::string_view function,
           const std::string& label)
    : nodes_(nodes), graph_(graph), structure_(connect(function, label)) {}

std::vector<Vertex> Body::connect(std::string_view function, const std::string& label) {
  const std::string where = function.empty() ? "" : fmt::format(" of function \"{}\"", function);
  std::vector<Vertex> vertices;
  for (const NodeDef& node : nodes_) {
    const ir::Origin origin = ir::node_origin(label, node.name, node.op, where);
    if (!positions_.emplace(node.name, vertices.size()).second) {
      ir::fail_at(origin, "another node has the same name");
    }
    vertices.push_back(
        {.role = role_of(node.op), .origin = origin, .stateful = is_stateful(node.op)});
  }
  for (size_t i = 0; i < nodes_.size(); ++i) {
    Vertex& vertex = vertices[i];
    formats::with_origin(vertex.origin, [&] {
      for (const std::string_view input : nodes_[i].inputs) {
        const Edge edge(input);
        const Port port = find(edge);
        edge.is_control ? vertex.controls.push_back(port.vertex) : vertex.inputs.push_back(port);
      }
      if (vertex.role != VertexRole::kEnter) return;
      const std::vector<std::string_view> frame = nodes_[i].attribute("frame_name").strings;
      if (frame.empty()) fail("it names no frame");
      vertex.frame = frame[0];
      vertex.invariant = nodes_[i].attribute("is_constant").integers == Shape{1};
    });
  }
  FlowRouter(nodes_, vertices).run();
  return vertices;
}

Port Body::find(const Edge& edge) const {
  const auto found = positions_.find(edge.node);
  if (found == positions_.end()) fail("there is no node \"{}\"", edge.node);
  Port port{found->second, edge.index};
  if (edge.argument.empty()) return port;
  const std::string_view op = nodes_[port.vertex].op;
  if (const auto function = graph_.functions.find(op); function != graph_.functions.end()) {
    const std::vector<std::string_view>& names = function->second.result_names;
    port.index += static_cast<size_t>(std::ranges::find(names, edge.argument) - names.begin());
  } else if (const TfImporter* importer = Importers::find(op)) {
    if (!importer->outputs.empty()) port.index += position_among(importer->outputs, edge.argument);
  }
  return port;
}

}  // namespace pullback::tensorflow
