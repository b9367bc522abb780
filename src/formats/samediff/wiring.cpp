#include "formats/samediff/wiring.h"

#include <algorithm>
#include <map>

#include "formats/common/importer.h"
#include "tensor/budget.h"
#include "tensor/fail.h"

namespace pullback::samediff {
namespace {

using dataflow::Port;
using dataflow::Vertex;
using dataflow::VertexRole;
using Vertices = std::vector<Vertex>;

VertexRole role_of(const FlatNode& node) {
  constexpr std::pair<std::string_view, VertexRole> kRoles[] = {
      {"identity", VertexRole::kIdentity}, {"switch", VertexRole::kSwitch},
      {"merge", VertexRole::kMerge},       {"enter", VertexRole::kEnter},
      {"exit", VertexRole::kExit},         {"next_iteration", VertexRole::kNextIteration},
      {"loop_cond", VertexRole::kLoopCond}};
  for (const auto& [op, role] : kRoles) {
    if (node.op == op) return role;
  }
  return VertexRole::kPlain;
}

bool has_part(std::string_view op, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts,
                             [&](std::string_view part) { return op.find(part) != op.npos; });
}

Vertex vertex_for(const FlatNode& node, const std::string& label) {
  Vertex vertex{.role = role_of(node),
                .origin = ir::node_origin(label, node.name, node.op),
                .stateful = has_part(node.op, {"distribution", "random", "dropout", "assign"})};
  if (vertex.role != VertexRole::kEnter) return vertex;
  const Property* frame = node.property("frameName");
  if (frame == nullptr || frame->texts.empty()) fail("{}: it names no frame", vertex.origin->text);
  vertex.frame = frame->texts[0];
  vertex.invariant = true;  // Unless a loop's Merge reads it; M2.1 does not save the flag.
  return vertex;
}

void add_vertices(Wiring& wiring, const FlatGraph& graph, const std::string& label) {
  for (const FlatNode& node : graph.nodes) wiring.vertices.push_back(vertex_for(node, label));
  for (const FlatVariable& variable : graph.variables) {
    if (variable.kind == VariableKind::kComputed) continue;
    if (!wiring.ports.emplace(variable.name, Port{wiring.vertices.size()}).second) {
      fail("{}: two variables are named \"{}\"", label, variable.name);
    }
    wiring.leaves[wiring.vertices.size()] = &variable;
    wiring.vertices.push_back(
        {.origin = ir::make_origin(fmt::format("{}: variable \"{}\"", label, variable.name))});
  }
  for (size_t v = 0; v < graph.nodes.size(); ++v) {
    const FlatNode& node = graph.nodes[v];
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const auto [entry, added] = wiring.ports.emplace(node.outputs[i], Port{v, i});
      if (added) continue;
      // The `constant` op has no input: its output holds the array.
      if (node.op != "constant" || !wiring.leaves.contains(entry->second.vertex)) {
        fail("{}: its output \"{}\" is defined twice", wiring.vertices[v].origin->text,
             node.outputs[i]);
      }
      wiring.vertices[v].inputs = {entry->second};
    }
  }
}

void add_edges(Wiring& wiring, const FlatGraph& graph) {
  std::map<ValueId, Port> by_id;
  std::unordered_map<std::string_view, Port> by_name = wiring.ports;
  for (const FlatVariable& variable : graph.variables) {
    const auto found = by_name.find(variable.name);
    if (found != by_name.end()) by_id.emplace(variable.id, found->second);
  }
  for (size_t v = 0; v < graph.nodes.size(); ++v) {
    const FlatNode& node = graph.nodes[v];
    by_name.emplace(node.name, Port{v});
    for (size_t i = 0; i < node.outputs.size(); ++i) by_id.emplace(ValueId(node.id, i), Port{v, i});
  }
  const auto add_controls = [&](Vertex& vertex, const FlatStrings& names) {
    for (const std::string_view name : names) {
      const auto found = by_name.find(name);
      if (found == by_name.end())
        fail("{}: it waits for \"{}\", which is missing", vertex.origin->text, name);
      vertex.controls.push_back(found->second.vertex);
    }
  };
  for (size_t v = 0; v < graph.nodes.size(); ++v) {
    Vertex& vertex = wiring.vertices[v];
    for (const ValueId& id : graph.nodes[v].inputs) {
      const auto found = by_id.find(id);
      if (found == by_id.end()) {
        fail("{}: its input {} is a value that nothing makes", vertex.origin->text,
             vertex.inputs.size());
      }
      vertex.inputs.push_back(found->second);
    }
    add_controls(vertex, graph.nodes[v].controls);
    const size_t least = vertex.role == VertexRole::kSwitch  ? 2
                         : vertex.role == VertexRole::kPlain ? 0
                                                             : 1;
    if (vertex.inputs.size() < least) fail("{}: it needs {} inputs", vertex.origin->text, least);
  }
  for (const FlatVariable& variable : graph.variables) {
    const auto found = wiring.ports.find(variable.name);
    if (found == wiring.ports.end()) continue;
    add_controls(wiring.vertices[found->second.vertex], variable.controls);
  }
}

/// An op on a tensor array takes the array first, and last a "flow" that orders it after a write.
/// We let the flow be the list. Java code often passes no flow, or the array in its place, and
/// relies on control edges; then the latest write in the file stands for the array.
void route_arrays(Wiring& wiring, const FlatGraph& graph) {
  const auto writes = [&](size_t v) {
    return v < graph.nodes.size() && wiring.vertices[v].inputs.size() >= 3 &&
           has_part(graph.nodes[v].op, {"arraywrite", "arrayscatter", "arraysplit", "write_list",
                                        "scatter_list", "split_list"});
  };
  const dataflow::ValueSources array_behind(wiring.vertices, [&](size_t v) {
    return wiring.vertices[v].role != VertexRole::kPlain || writes(v);
  });
  std::unordered_map<size_t, Port> latest;
  for (size_t v = 0; v < graph.nodes.size(); ++v) {
    std::vector<Port>& inputs = wiring.vertices[v].inputs;
    if (graph.nodes[v].op == "create_list" && inputs.empty()) latest[v] = {v};
    const size_t first = inputs.empty() ? v : inputs[0].vertex;
    const bool follows_latest = writes(v) && latest.contains(first) &&
                                wiring.vertices[inputs.back().vertex].role == VertexRole::kPlain;
    if (writes(v)) {
      const Port values = inputs[has_part(graph.nodes[v].op, {"split"}) ? 1 : 2];
      std::int8_t& type = wiring.element_types[array_behind({v}).vertex];
      if (const auto leaf = wiring.leaves.find(values.vertex); leaf != wiring.leaves.end()) {
        type = leaf->second->dtype;
      } else if (const auto& types = graph.nodes[values.vertex].output_types;
                 type == 0 && values.index < types.size()) {
        type = types[values.index];
      }
      const Vertex& flow = wiring.vertices[inputs.back().vertex];
      if (flow.role == VertexRole::kEnter) wiring.refused[v] = "its loop does not carry the array";
    }
    for (Port& input : inputs) {
      if (input.index == 0 && latest.contains(input.vertex)) input = latest[input.vertex];
    }
    if (follows_latest) latest[first] = {v};
  }
}

/// ND4J's own loops switch on the condition directly.
void add_loop_conditions(Vertices& vertices) {
  std::map<Port, Port> conditions;
  for (size_t v = 0; v < vertices.size(); ++v) {
    if (vertices[v].role != VertexRole::kExit) continue;
    const size_t gate = vertices[v].inputs[0].vertex;
    if (vertices[gate].role != VertexRole::kSwitch) continue;
    const Port predicate = vertices[gate].inputs[1];
    if (vertices[predicate.vertex].role == VertexRole::kLoopCond) continue;
    const auto [entry, added] = conditions.emplace(predicate, Port{vertices.size()});
    if (added) vertices.push_back({VertexRole::kLoopCond, vertices[gate].origin, {predicate}});
    vertices[gate].inputs[1] = entry->second;
  }
}

/// In ND4J a value is visible in every loop inside its own. This finds the loop of each vertex, and
/// adds the Enters that such edges lack.
class Nesting {
 public:
  explicit Nesting(Wiring& wiring)
      : wiring_(wiring), vertices_(wiring.vertices), count_(vertices_.size()) {}

  void run() {
    for (size_t v = 0; v < count_; ++v) link(v);
    place_all();
    for (size_t v = 0; v < count_; ++v) {
      if (steps_[v].waiting == 0) {
        enter_inputs(v);
        continue;
      }
      vertices_[v] = {.origin = vertices_[v].origin};
      wiring_.refused[v] = "it depends on a cycle that is not a loop";
    }
  }

 private:
  static constexpr size_t kTop = SIZE_MAX;

  /// One for each vertex, then one for each frame. A frame is placed after all that enter it.
  struct Dependency {
    std::vector<size_t> readers = {};
    size_t waiting = 0;
    size_t frame = kTop;  ///< The one that it lies in.
    size_t depth = 0;     ///< Of a frame.
    std::string_view name = {};
  };

  void order(size_t before, size_t after) {
    steps_[before].readers.push_back(after);
    ++steps_[after].waiting;
  }

  void link(size_t v) {
    const Vertex& vertex = vertices_[v];
    size_t reader = v;
    if (vertex.role == VertexRole::kEnter) {
      const auto [entry, added] = frames_.emplace(vertex.frame, steps_.size());
      if (added) steps_.push_back({.name = vertex.frame});
      order(reader = entry->second, v);
    }
    const auto returns = [&](const Port& port) {
      return vertex.role == VertexRole::kMerge &&
             vertices_[port.vertex].role == VertexRole::kNextIteration;
    };
    const bool is_carried = std::ranges::any_of(vertex.inputs, returns);
    for (const Port& input : vertex.inputs) {
      returns(input) ? order(v, input.vertex) : order(input.vertex, reader);
      if (is_carried) vertices_[input.vertex].invariant = false;
    }
    for (const size_t control : vertex.controls) order(control, reader);
    // A condition that reads nothing from its loop belongs there all the same.
    if (vertex.role == VertexRole::kSwitch &&
        vertices_[vertex.inputs[1].vertex].role == VertexRole::kLoopCond) {
      order(vertex.inputs[0].vertex, vertex.inputs[1].vertex);
    }
  }

  [[nodiscard]] size_t depth(size_t frame) const { return frame == kTop ? 0 : steps_[frame].depth; }

  /// The frame in which a step's outputs are.
  [[nodiscard]] size_t output_frame(size_t step) const {
    if (step >= count_) return step;
    const size_t frame = steps_[step].frame;
    return vertices_[step].role == VertexRole::kExit && frame != kTop ? steps_[frame].frame : frame;
  }

  void place_all() {
    std::vector<size_t> ready;
    for (size_t step = 0; step < steps_.size(); ++step) {
      if (steps_[step].waiting == 0) ready.push_back(step);
    }
    while (!ready.empty()) {
      const size_t step = ready.back();
      ready.pop_back();
      steps_[step].depth = depth(steps_[step].frame) + 1;
      if (step < count_) {  // `entered` recurses once for each level.
        const auto levels = static_cast<int64_t>(depth(steps_[step].frame));
        formats::with_origin(vertices_[step].origin,
                             [&] { require_within(Limit::kNesting, levels); });
      }
      const size_t frame = output_frame(step);
      for (const size_t reader : steps_[step].readers) {
        if (depth(frame) > depth(steps_[reader].frame)) steps_[reader].frame = frame;
        if (--steps_[reader].waiting == 0) ready.push_back(reader);
      }
    }
  }

  /// `port`, as the vertices of `frame` can read it.
  Port entered(const Port& port, size_t frame) {
    if (depth(frame) <= depth(output_frame(port.vertex))) return port;
    const Port outside = entered(port, steps_[frame].frame);
    const auto [entry, added] = enters_.emplace(std::pair(outside, frame), Port{vertices_.size()});
    if (added) {
      vertices_.push_back({.role = VertexRole::kEnter,
                           .origin = vertices_[port.vertex].origin,
                           .inputs = {outside},
                           .frame = steps_[frame].name,
                           .invariant = true});
    }
    return entry->second;
  }

  void enter_inputs(size_t v) {
    Vertex vertex = vertices_[v];
    const size_t own = steps_[v].frame;
    const size_t frame = vertex.role == VertexRole::kEnter ? steps_[own].frame : own;
    for (Port& input : vertex.inputs) input = entered(input, frame);
    for (size_t& control : vertex.controls) control = entered({control}, frame).vertex;
    vertices_[v] = std::move(vertex);
  }

  Wiring& wiring_;
  Vertices& vertices_;
  size_t count_;
  std::vector<Dependency> steps_{count_};
  std::map<std::string_view, size_t> frames_;
  std::map<std::pair<Port, size_t>, Port> enters_;
};

}  // namespace

Wiring::Wiring(const FlatGraph& graph, const std::string& label) {
  add_vertices(*this, graph, label);
  add_edges(*this, graph);
  route_arrays(*this, graph);
  add_loop_conditions(vertices);
  Nesting(*this).run();
}

}  // namespace pullback::samediff
