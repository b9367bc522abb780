// Puts the vertices in order, finds their loops, and checks that those are well formed.
#include "formats/common/dataflow/structure.h"

#include <algorithm>
#include <map>
#include <set>

#include "formats/common/dataflow/branches.h"
#include "graph/located.h"
#include "tensor/fail.h"

namespace pullback::dataflow {
namespace {

using enum VertexRole;
using Edges = FunctionRef<void(size_t, FunctionRef<void(size_t)>)>;

class Analysis {
 public:
  explicit Analysis(Structure& structure)
      : graph_(structure), vertices_(structure.vertices), places_(structure.places) {}

  void run() {
    for (size_t v = 0; v < vertices_.size(); ++v) check_inputs(v);
    for (const size_t v : sorted([&](size_t v, auto visit) { for_each_forward_edge(v, visit); })) {
      place(v);
    }
    for (size_t frame = 1; frame < graph_.frames.size(); ++frame) check_loop(frame);
    const std::vector<size_t> order = sorted([&](size_t v, auto visit) {
      for_each_forward_edge(v, visit);
      if (vertices_[v].role == kExit) graph_.for_each_dependency(v, visit);
    });
    sides_.resize(vertices_.size());
    for (const size_t v : order) find_side(v);
    find_branches(graph_, order);
    find_heads();
  }

 private:
  /// Which outputs of its loop's Switches a vertex follows from.
  enum Side : std::uint8_t { kAfterLoop = 1, kInBody = 2 };

  [[noreturn]] void malformed(size_t vertex, const std::string& cause) const {
    ir::fail_at(vertices_[vertex].origin, cause);
  }

  [[nodiscard]] std::string describe(size_t frame) const {
    return frame == 0 ? "the top level" : fmt::format("frame \"{}\"", graph_.frames[frame].name);
  }

  [[nodiscard]] VertexRole role_behind(const Port& port) const {
    return vertices_[graph_.behind_identities(port).vertex].role;
  }

  void check_inputs(size_t v) {
    const Vertex& vertex = vertices_[v];
    if (vertex.role == kPlain || vertex.role == kTrigger) return;
    const size_t count = vertex.inputs.size();
    const size_t wanted = vertex.role == kSwitch ? 2 : 1;
    if (vertex.role == kMerge ? count == 0 : count != wanted) {
      malformed(v, fmt::format("it has {} inputs, not {}", count, wanted));
    }
    if (vertex.role == kSwitch) places_[v].of_loop = role_behind(vertex.inputs[1]) == kLoopCond;
    if (vertex.role != kMerge) return;
    const auto returns = [&](const Port& port) { return role_behind(port) == kNextIteration; };
    const auto returning = std::ranges::count_if(vertex.inputs, returns);
    if (returning == 0) return;
    if (count != 2 || returning != 1) {
      malformed(v, "a loop variable needs one first value and one NextIteration");
    }
    places_[v].of_loop = true;
    places_[v].first_input = returns(vertex.inputs[0]) ? 1 : 0;
  }

  void for_each_forward_edge(size_t v, FunctionRef<void(size_t)> visit) const {
    const Vertex& vertex = vertices_[v];
    for (size_t i = 0; i < vertex.inputs.size(); ++i) {
      if (!graph_.is_loop_merge(v) || i == places_[v].first_input) visit(vertex.inputs[i].vertex);
    }
    for (const size_t control : vertex.controls) visit(control);
  }

  /// Every vertex, after those that its edges lead to.
  [[nodiscard]] std::vector<size_t> sorted(Edges edges) const {
    enum State : std::uint8_t { kNew, kOpen, kDone };
    std::vector<State> states(vertices_.size(), kNew);
    std::vector<size_t> order;
    std::vector<size_t> stack;
    for (size_t v = vertices_.size(); v-- > 0;) stack.push_back(v);
    while (!stack.empty()) {
      const size_t v = stack.back();
      if (states[v] == kNew) {
        states[v] = kOpen;
        edges(v, [&](size_t source) {
          if (states[source] == kOpen) malformed(v, "it depends on itself, and not as a loop does");
          if (states[source] == kNew) stack.push_back(source);
        });
        continue;
      }
      stack.pop_back();
      if (std::exchange(states[v], kDone) == kOpen) order.push_back(v);
    }
    return order;
  }

  void place(size_t v) {
    const Vertex& vertex = vertices_[v];
    std::optional<size_t> common;
    for_each_forward_edge(v, [&](size_t source) {
      const size_t frame = places_[source].output_frame;
      if (common.value_or(frame) != frame) {
        malformed(v, fmt::format("it has inputs from {} and from {}", describe(*common),
                                 describe(frame)));
      }
      common = frame;
    });
    const size_t frame = places_[v].frame = places_[v].output_frame = common.value_or(0);
    if (frame == 0 && (vertex.role == kExit || vertex.role == kNextIteration ||
                       vertex.role == kLoopCond || graph_.is_loop_merge(v))) {
      malformed(v, "it is part of a loop, but no Enter leads to it");
    }
    if (vertex.role == kEnter) {
      const auto [entry, added] =
          children_.try_emplace({frame, vertex.frame}, graph_.frames.size());
      if (added) graph_.frames.push_back({frame, vertex.frame});
      places_[v].output_frame = entry->second;
      graph_.frames[entry->second].enters.push_back(v);
    }
    LoopFrame& loop = graph_.frames[frame];
    if (graph_.is_loop_merge(v)) loop.merges.push_back(v);
    if (vertex.role == kExit) {
      places_[v].output_frame = loop.parent;
      loop.exits.push_back(v);
    }
    if (vertex.role == kLoopCond && std::exchange(loop.condition, v)) {
      malformed(v, fmt::format("{} has a second LoopCond", describe(frame)));
    }
  }

  void check_loop(size_t frame) const {
    const LoopFrame& loop = graph_.frames[frame];
    if (!loop.condition && !loop.exits.empty()) {
      malformed(loop.exits[0], fmt::format("{} has no LoopCond", describe(frame)));
    }
    for (const size_t merge : loop.merges) {
      const std::vector<Port>& inputs = vertices_[merge].inputs;
      const size_t first = places_[merge].first_input;
      if (role_behind(inputs[first]) != kEnter) malformed(merge, "its first value is no Enter");
      if (const size_t other = places_[inputs[1 - first].vertex].output_frame; other != frame) {
        malformed(merge, fmt::format("it is in {}, but its NextIteration is in {}", describe(frame),
                                     describe(other)));
      }
    }
  }

  /// Which outputs of the loop's Switches the inputs of a vertex follow from.
  [[nodiscard]] std::uint8_t input_sides(size_t v) const {
    std::uint8_t sides = 0;
    for (const size_t control : vertices_[v].controls) {
      if (vertices_[control].role != kEnter) sides |= sides_[control];
    }
    for (const Port& input : vertices_[v].inputs) {
      const VertexRole role = vertices_[input.vertex].role;
      if (role == kSwitch && places_[input.vertex].of_loop) {
        sides |= input.index == 0 ? kAfterLoop : kInBody;
      } else if (role != kEnter) {
        sides |= sides_[input.vertex];
      }
    }
    return sides;
  }

  void find_side(size_t v) {
    if (graph_.is_loop_merge(v)) return;
    const Vertex& vertex = vertices_[v];
    for (const Port& input : vertex.inputs) {
      if (vertex.role == kIdentity) break;
      const Vertex& source = vertices_[graph_.behind_identities(input).vertex];
      if (source.role == kNextIteration) malformed(v, "only a Merge can read a NextIteration");
      // A pruned graph may keep the start of a loop that nothing leaves, which is never built.
      if (source.role == kEnter && !source.invariant &&
          !graph_.frames[places_[v].frame].exits.empty()) {
        malformed(v, "it reads an Enter that is not constant, and has no NextIteration");
      }
    }
    const std::uint8_t sides = sides_[v] = input_sides(v);
    if (vertex.role == kExit && sides != kAfterLoop) {
      malformed(v, "it does not read output 0 of a Switch on its frame's LoopCond");
    }
    if (vertex.role == kNextIteration && (sides & kAfterLoop) != 0) {
      malformed(v, "it reads a value that exists only when the loop has ended");
    }
    if ((vertex.role == kLoopCond || places_[v].of_loop) && sides != 0) {
      malformed(v, "it depends on a Switch on its own frame's LoopCond");
    }
    if (vertex.role != kExit) return;
    sides_[v] = 0;
    for (const size_t enter : graph_.frames[places_[v].frame].enters) sides_[v] |= sides_[enter];
  }

  void find_heads() {
    std::vector<bool> in_head(vertices_.size());
    std::vector<size_t> roots;
    const auto reach = [&](size_t v) {
      // A constant, which hangs on control edges only, is simply built again where it is needed.
      if (in_head[v] || vertices_[v].inputs.empty()) return;
      in_head[v] = true;
      roots.push_back(v);
    };
    const auto reach_output = [&](size_t v) {
      if (vertices_[v].role != kEnter) reach(v);
    };
    for (size_t v = 0; v < vertices_.size(); ++v) {
      if (vertices_[v].role == kLoopCond || graph_.is_loop_merge(v)) reach(v);
      if (vertices_[v].role == kSwitch && places_[v].of_loop) {
        reach_output(vertices_[v].inputs[0].vertex);
      }
    }
    while (!roots.empty()) {
      const size_t v = roots.back();
      roots.pop_back();
      if (vertices_[v].role == kExit) {
        graph_.for_each_dependency(v, reach);
      } else {
        graph_.for_each_dependency(v, reach_output);
      }
    }

    const auto is_kept = [&](size_t v) {
      return in_head[v] && vertices_[v].role != kEnter && places_[v].guard.empty();
    };
    std::set<Port> state;
    for (size_t v = 0; v < vertices_.size(); ++v) {
      if (is_kept(v)) graph_.frames[places_[v].output_frame].head.push_back(v);
      for (size_t i = 0; !in_head[v] && i < vertices_[v].inputs.size(); ++i) {
        const Port& input = vertices_[v].inputs[i];
        if (is_kept(input.vertex) && !(places_[v].of_loop && i == 1)) state.insert(input);
      }
    }
    for (const Port& port : state) {
      graph_.frames[places_[port.vertex].output_frame].state.push_back(port);
    }
  }

  Structure& graph_;
  const std::vector<Vertex>& vertices_;
  std::vector<Structure::Placement>& places_;
  std::map<std::pair<size_t, std::string_view>, size_t> children_;
  std::vector<std::uint8_t> sides_;
};

}  // namespace

Guard join(const Guard& a, const Guard& b) {
  Guard both;
  std::ranges::set_union(a, b, std::back_inserter(both));
  return both;
}

ValueSources::ValueSources(const std::vector<Vertex>& vertices, FunctionRef<bool(size_t)> passes_on)
    : behind_(vertices.size()) {
  std::vector<size_t> chain;
  for (size_t v = 0; v < vertices.size(); ++v) {
    Port port{v};
    while (!behind_[port.vertex] && !vertices[port.vertex].inputs.empty() &&
           passes_on(port.vertex)) {
      chain.push_back(port.vertex);
      port = vertices[port.vertex].inputs[0];
      behind_[chain.back()] = port;  // Set early, so that a cycle ends the walk.
    }
    port = (*this)(port);
    for (const size_t link : chain) behind_[link] = port;
    chain.clear();
  }
}

Structure::Structure(std::vector<Vertex> given)
    : vertices(std::move(given)),
      places(vertices.size()),
      frames(1),
      behind_identities(vertices, [&](size_t v) { return vertices[v].role == kIdentity; }) {
  Analysis(*this).run();
}

void Structure::for_each_dependency(size_t vertex, FunctionRef<void(size_t)> visit) const {
  const auto visit_inputs = [&](size_t v) {
    for (const size_t control : vertices[v].controls) visit(control);
    for (const Port& input : vertices[v].inputs) visit(input.vertex);
  };
  const Placement& place = places[vertex];
  if (vertices[vertex].role == kExit) {
    for (const size_t enter : frames[place.frame].enters) visit(enter);
  } else if (place.branch) {
    for (const size_t merge : branches[*place.branch].merges) visit_inputs(merge);
  } else if (!place.of_loop) {
    visit_inputs(vertex);
  } else if (vertices[vertex].role == kSwitch) {
    for (const size_t control : vertices[vertex].controls) visit(control);
    visit(vertices[vertex].inputs[0].vertex);
  }
}

bool Structure::is_loop_merge(size_t vertex) const {
  return vertices[vertex].role == kMerge && places[vertex].of_loop;
}

bool Structure::is_top_level(size_t vertex) const {
  return places[vertex].output_frame == 0 && places[vertex].guard.empty();
}

}  // namespace pullback::dataflow
