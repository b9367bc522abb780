// Finds under which tests each vertex is alive, and which Merges form a branch.
#include "formats/common/dataflow/branches.h"

#include <algorithm>
#include <map>

#include "formats/common/importer.h"
#include "tensor/budget.h"
#include "tensor/fail.h"

namespace pullback::dataflow {
namespace {

using enum VertexRole;

bool tests(const Guard& guard, const Port& predicate) {
  return std::ranges::find(guard, predicate, &BranchCondition::predicate) != guard.end();
}

bool is_contradictory(const Guard& guard) {
  return std::ranges::adjacent_find(guard, {}, &BranchCondition::predicate) != guard.end();
}

class BranchFinder {
 public:
  explicit BranchFinder(Structure& structure)
      : graph_(structure),
        vertices_(structure.vertices),
        places_(structure.places),
        originals_(vertices_.size()),
        visits_(vertices_.size()) {}

  void run(const std::vector<size_t>& order) {
    for (const size_t v : order) {
      formats::with_origin(vertices_[v].origin, [&] { find_guard(v); });
      if (vertices_[v].role == kIdentity) find_original(v);
    }
    for (const size_t v : order) {
      if (places_[v].branch) group(v);
    }
    find_strays();
  }

 private:
  [[nodiscard]] Guard output_guard(size_t v) const {
    return vertices_[v].role == kEnter ? Guard() : places_[v].guard;
  }

  [[nodiscard]] Port original(const Port& predicate) const {
    return originals_[predicate.vertex].value_or(predicate);
  }

  /// An Identity that is alive less often than its input is another predicate.
  void find_original(size_t identity) {
    const Port& source = vertices_[identity].inputs[0];
    if (vertices_[source.vertex].role == kSwitch ||
        output_guard(source.vertex) == places_[identity].guard) {
      originals_[identity] = original(source);
    }
  }

  /// Whether a test inside a loop repeats one that the whole loop lies behind, as in the gradient
  /// of a loop in an arm.
  [[nodiscard]] bool holds_throughout(BranchCondition test) const {
    while (vertices_[test.predicate.vertex].invariant) {
      const LoopFrame& loop = graph_.frames[places_[test.predicate.vertex].output_frame];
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
    const BranchCondition test{original(vertex.inputs[1]), port.index == 1};
    const Guard& guard = places_[port.vertex].guard;
    return holds_throughout(test) ? guard : join(guard, {test});
  }

  void find_guard(size_t v) {
    const Vertex& vertex = vertices_[v];
    Guard& guard = places_[v].guard;
    if (vertex.role == kTrigger || graph_.is_loop_merge(v)) return;
    if (vertex.role == kMerge) return find_branch(v);
    const auto add = [&](const Guard& more) {
      guard = join(guard, more);
      require_within(Limit::kNesting, std::ssize(guard));
    };
    for (const Port& input : vertex.inputs) add(guard_of(input));
    for (const size_t control : vertex.controls) add(output_guard(control));
    if (!guard.empty() && (vertex.role == kExit || vertex.role == kNextIteration ||
                           vertex.role == kLoopCond || places_[v].of_loop)) {
      fail("it reads a value from one arm of a branch, with no Merge between");
    }
    if (vertex.role != kExit) return;
    for (const size_t enter : graph_.frames[places_[v].frame].enters) add(places_[enter].guard);
  }

  void find_branch(size_t v) {
    Structure::Placement& place = places_[v];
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
      fail("its inputs do not come from the two arms of one branch");
    }
    const BranchCondition passed = difference[1];
    place.first_input = std::ranges::binary_search(place.guard, passed) ? 0 : 1;
    std::erase_if(place.guard,
                  [&](const BranchCondition& test) { return test.predicate == passed.predicate; });
    place.branch = graph_.branches.size();
    graph_.branches.push_back({passed.predicate, {v}});
  }

  /// Visits what `roots` depend on, once each, and goes on from those for which `enter` holds.
  void search(std::vector<size_t> roots, FunctionRef<bool(size_t)> enter) {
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

  /// A stray (see `Placement`) gets its own branch, which recomputes what it needs from its arm. So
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
            places_[v].frame != places_[v].output_frame) {
          continue;
        }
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

  Structure& graph_;
  const std::vector<Vertex>& vertices_;
  std::vector<Structure::Placement>& places_;
  /// Of an Identity: the predicate that it stands for, if that is not itself.
  std::vector<std::optional<Port>> originals_;
  /// The first Merge on a predicate whose arms hold a vertex.
  std::map<std::pair<size_t, Port>, size_t> owners_;
  /// The number of the last search that reached each vertex.
  std::vector<size_t> visits_;
  size_t searches_ = 0;
};

}  // namespace

void find_branches(Structure& graph, const std::vector<size_t>& order) {
  BranchFinder(graph).run(order);
}

}  // namespace pullback::dataflow
