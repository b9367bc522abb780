#include "formats/dataflow/structure.h"

#include <algorithm>
#include <map>
#include <set>

#include "tensor/fail.h"

namespace pullback::dataflow {
namespace {

using enum Role;
using Edges = FunctionRef<void(size_t, FunctionRef<void(size_t)>)>;

bool tests(const Guard& guard, const Port& predicate) {
  return std::ranges::find(guard, predicate, &Test::predicate) != guard.end();
}

bool is_contradictory(const Guard& guard) {
  return std::ranges::adjacent_find(guard, {}, &Test::predicate) != guard.end();
}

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
    for (const size_t v : order) {
      find_side(v);
      find_guard(v);
    }
    for (const size_t v : order) {
      if (places_[v].branch) group(v);
    }
    find_heads();
    find_strays();
  }

 private:
  /// Which outputs of its loop's Switches a vertex follows from.
  enum Side : std::uint8_t { kAfterLoop = 1, kInBody = 2 };

  [[noreturn]] void malformed(size_t vertex, const std::string& cause) const {
    fail("{}: {}", *vertices_[vertex].origin, cause);
  }

  [[nodiscard]] std::string describe(size_t frame) const {
    return frame == 0 ? "the top level" : fmt::format("frame \"{}\"", graph_.frames[frame].name);
  }

  [[nodiscard]] Port behind_identities(Port port) const {
    // A cycle of them has not been refused yet.
    for (size_t steps = vertices_.size(); steps > 0; --steps) {
      const Vertex& vertex = vertices_[port.vertex];
      if (vertex.role != kIdentity || vertex.inputs.empty()) break;
      port = vertex.inputs[0];
    }
    return port;
  }

  [[nodiscard]] Role role_behind(const Port& port) const {
    return vertices_[behind_identities(port).vertex].role;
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

  [[nodiscard]] bool is_loop_merge(size_t v) const {
    return vertices_[v].role == kMerge && places_[v].of_loop;
  }

  void for_each_forward_edge(size_t v, FunctionRef<void(size_t)> visit) const {
    const Vertex& vertex = vertices_[v];
    for (size_t i = 0; i < vertex.inputs.size(); ++i) {
      if (!is_loop_merge(v) || i == places_[v].first_input) visit(vertex.inputs[i].vertex);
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
                       vertex.role == kLoopCond || is_loop_merge(v))) {
      malformed(v, "it is part of a loop, but no Enter leads to it");
    }
    if (vertex.role == kEnter) {
      const auto [entry, added] =
          children_.try_emplace({frame, vertex.frame}, graph_.frames.size());
      if (added) graph_.frames.push_back({frame, vertex.frame});
      places_[v].output_frame = entry->second;
      graph_.frames[entry->second].enters.push_back(v);
    }
    Frame& loop = graph_.frames[frame];
    if (is_loop_merge(v)) loop.merges.push_back(v);
    if (vertex.role == kExit) {
      places_[v].output_frame = loop.parent;
      loop.exits.push_back(v);
    }
    if (vertex.role == kLoopCond && std::exchange(loop.condition, v)) {
      malformed(v, fmt::format("{} has a second LoopCond", describe(frame)));
    }
  }

  void check_loop(size_t frame) const {
    const Frame& loop = graph_.frames[frame];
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

  /// The sides of the inputs of a vertex.
  [[nodiscard]] std::uint8_t input_sides(size_t v) const {
    std::uint8_t sides = 0;
    for (const size_t control : vertices_[v].controls) {
      if (vertices_[control].role != kEnter) sides |= sides_[control];
    }
    for (const Port& input : vertices_[v].inputs) {
      const Role role = vertices_[input.vertex].role;
      if (role == kSwitch && places_[input.vertex].of_loop) {
        sides |= input.index == 0 ? kAfterLoop : kInBody;
      } else if (role != kEnter) {
        sides |= sides_[input.vertex];
      }
    }
    return sides;
  }

  void find_side(size_t v) {
    if (is_loop_merge(v)) return;
    const Vertex& vertex = vertices_[v];
    for (const Port& input : vertex.inputs) {
      const Vertex& source = vertices_[behind_identities(input).vertex];
      if (vertex.role == kIdentity) break;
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

  [[nodiscard]] Guard output_guard(size_t v) const {
    return vertices_[v].role == kEnter ? Guard() : places_[v].guard;
  }

  /// An Identity that is alive less often than its input is another predicate.
  [[nodiscard]] Port original(Port predicate) const {
    while (vertices_[predicate.vertex].role == kIdentity) {
      const Port& source = vertices_[predicate.vertex].inputs[0];
      if (vertices_[source.vertex].role != kSwitch &&
          output_guard(source.vertex) != places_[predicate.vertex].guard) {
        break;
      }
      predicate = source;
    }
    return predicate;
  }

  /// Whether a test inside a loop repeats one that the whole loop lies behind, as in the gradient
  /// of a loop in an arm.
  [[nodiscard]] bool holds_throughout(Test test) const {
    while (vertices_[test.predicate.vertex].invariant) {
      const Frame& loop = graph_.frames[places_[test.predicate.vertex].output_frame];
      test.predicate = original(vertices_[test.predicate.vertex].inputs[0]);
      for (const size_t enter : loop.enters) {
        if (std::ranges::binary_search(places_[enter].guard, test)) return true;
      }
    }
    return false;
  }

  [[nodiscard]] Guard guard_of(const Port& port) const {
    const Vertex& vertex = vertices_[port.vertex];
    if (vertex.role != kSwitch || places_[port.vertex].of_loop) return output_guard(port.vertex);
    const Test test{original(vertex.inputs[1]), port.index == 1};
    const Guard& guard = places_[port.vertex].guard;
    return holds_throughout(test) ? guard : join(guard, {test});
  }

  void find_guard(size_t v) {
    const Vertex& vertex = vertices_[v];
    Guard& guard = places_[v].guard;
    if (vertex.role == kTrigger || is_loop_merge(v)) return;
    if (vertex.role == kMerge) return find_branch(v);
    for (const Port& input : vertex.inputs) guard = join(guard, guard_of(input));
    for (const size_t control : vertex.controls) guard = join(guard, output_guard(control));
    if (!guard.empty() && (vertex.role == kExit || vertex.role == kNextIteration ||
                           vertex.role == kLoopCond || places_[v].of_loop)) {
      malformed(v, "it reads a value from one arm of a branch, with no Merge between");
    }
    if (vertex.role != kExit) return;
    for (const size_t enter : graph_.frames[places_[v].frame].enters) {
      guard = join(guard, places_[enter].guard);
    }
  }

  void find_branch(size_t v) {
    Structure::Place& place = places_[v];
    std::vector<std::pair<size_t, Guard>> alive;
    for (size_t i = 0; i < vertices_[v].inputs.size(); ++i) {
      place.guard = guard_of(vertices_[v].inputs[i]);
      if (!is_contradictory(place.guard)) alive.emplace_back(i, place.guard);
    }
    if (alive.empty()) return;
    std::tie(place.first_input, place.guard) = alive[0];
    if (alive.size() == 1) return;
    Guard difference;
    std::ranges::set_symmetric_difference(alive[0].second, alive[1].second,
                                          std::back_inserter(difference));
    if (vertices_[v].inputs.size() != 2 || difference.size() != 2 ||
        !is_contradictory(difference)) {
      malformed(v, "its inputs do not come from the two arms of one branch");
    }
    const Test passed = difference[1];
    place.first_input = std::ranges::binary_search(place.guard, passed) ? 0 : 1;
    std::erase_if(place.guard,
                  [&](const Test& test) { return test.predicate == passed.predicate; });
    place.branch = graph_.branches.size();
    graph_.branches.push_back({passed.predicate, {v}});
  }

  /// Visits what `roots` depend on, once each, and goes on from those for which `enter` holds.
  void search(std::vector<size_t> roots, FunctionRef<bool(size_t)> enter) {
    visits_.resize(vertices_.size());
    ++searches_;
    while (!roots.empty()) {
      const size_t v = roots.back();
      roots.pop_back();
      graph_.for_each_dependency(v, [&](size_t source) {
        if (std::exchange(visits_[source], searches_) != searches_ && enter(source)) {
          roots.push_back(source);
        }
      });
    }
  }

  bool depends(size_t branch, size_t other) {
    bool found = false;
    search({graph_.branches[branch].merges[0]}, [&](size_t v) {
      found = found || places_[v].branch == other;
      return !found;
    });
    return found;
  }

  /// Merges on one predicate become one `if` where their arms share a node, so that it runs once.
  /// Others stay apart, since a run may need only one of them, or one may need the other.
  void group(size_t merge) {
    const Port predicate = graph_.branches[*places_[merge].branch].predicate;
    std::map<size_t, bool> sharers;  // Whether what is shared with each earlier Merge is stateful.
    search({merge}, [&](size_t v) {
      if (!tests(places_[v].guard, predicate)) return false;
      const size_t owner = owners_.try_emplace({v, predicate}, merge).first->second;
      if (owner != merge) sharers[owner] = sharers[owner] || vertices_[v].stateful;
      return true;
    });
    for (const auto& [other, stateful] : sharers) {
      const size_t mine = *places_[merge].branch;
      const size_t theirs = *places_[other].branch;
      if (mine == theirs) continue;
      Branch& from = graph_.branches[mine];
      if (places_[merge].guard != places_[other].guard || depends(mine, theirs) ||
          (from.merges.size() > 1 && depends(theirs, mine))) {
        from.repeats_state = from.repeats_state || stateful;
        continue;
      }
      Branch& into = graph_.branches[theirs];
      into.repeats_state = into.repeats_state || from.repeats_state;
      for (const size_t member : std::exchange(from.merges, {})) {
        places_[member].branch = theirs;
        into.merges.push_back(member);
      }
    }
  }

  /// A stray gets a branch of its own, in which what it needs from its arm is computed again. So
  /// one that needs a write, a draw or a loop from there is left out.
  void find_strays() {
    std::vector<size_t> readers(vertices_.size());
    for (const Vertex& vertex : vertices_) {
      for (const Port& input : vertex.inputs) ++readers[input.vertex];
      for (const size_t control : vertex.controls) ++readers[control];
    }
    for (size_t trigger = 0; trigger < vertices_.size(); ++trigger) {
      if (vertices_[trigger].role != kTrigger) continue;
      for (const size_t v : vertices_[trigger].controls) {
        if (readers[v] != 1 || output_guard(v).empty() ||
            places_[v].frame != places_[v].output_frame)
          continue;
        bool repeatable = true;
        search({v}, [&](size_t source) {
          if (output_guard(source).empty()) return false;
          repeatable = repeatable && !vertices_[source].stateful && vertices_[source].role != kExit;
          return true;
        });
        if (repeatable) places_[trigger].strays.push_back(v);
      }
    }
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
      if (vertices_[v].role == kLoopCond || is_loop_merge(v)) reach(v);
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
  std::vector<Structure::Place>& places_;
  std::map<std::pair<size_t, std::string_view>, size_t> children_;
  std::vector<std::uint8_t> sides_;
  /// The first Merge on a predicate whose arms hold a vertex.
  std::map<std::pair<size_t, Port>, size_t> owners_;
  std::vector<size_t> visits_;
  size_t searches_ = 0;
};

}  // namespace

Guard join(const Guard& a, const Guard& b) {
  Guard both;
  std::ranges::set_union(a, b, std::back_inserter(both));
  return both;
}

Structure::Structure(std::vector<Vertex> given)
    : vertices(std::move(given)), places(vertices.size()), frames(1) {
  Analysis(*this).run();
}

void Structure::for_each_dependency(size_t vertex, FunctionRef<void(size_t)> visit) const {
  const auto visit_inputs = [&](size_t v) {
    for (const size_t control : vertices[v].controls) visit(control);
    for (const Port& input : vertices[v].inputs) visit(input.vertex);
  };
  const Place& place = places[vertex];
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

bool Structure::is_top_level(size_t vertex) const {
  return places[vertex].output_frame == 0 && places[vertex].guard.empty();
}

}  // namespace pullback::dataflow
