// Each region is built on demand from its results, so only what they need runs in it. A vertex is
// built in the outermost region in which its guard is known to hold.
#include "formats/common/dataflow/convert.h"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "formats/common/importer.h"
#include "graph/module.h"
#include "pullback/ops/elementwise.h"
#include "pullback/ops/shape.h"
#include "tensor/budget.h"

namespace pullback::dataflow {
namespace {

/// The vertices that have been built for one arm, or for one part of a loop.
struct Level {
  const Level* parent = nullptr;
  Guard known = {};
  VertexResults results = {};

  [[nodiscard]] const Result* find(size_t vertex) const {
    for (const Level* level = this; level != nullptr; level = level->parent) {
      if (const auto found = level->results.find(vertex); found != level->results.end()) {
        return &found->second;
      }
    }
    return nullptr;
  }

  [[nodiscard]] const Item& at(const Port& port) const {
    const Result* result = find(port.vertex);
    if (result == nullptr) fail("it reads a value from a branch or loop that it is not part of");
    return result->output(port.index);
  }
};

/// Counts the loops that a thread is building, across calls of functions. The limit on regions does
/// not bound that recursion, since a loop's first test and its exits lie outside its region.
class OpenLoop {
 public:
  OpenLoop() {
    require_within(Limit::kNesting, count_ + 1);
    ++count_;
  }
  OpenLoop(const OpenLoop&) = delete;
  OpenLoop& operator=(const OpenLoop&) = delete;
  ~OpenLoop() { --count_; }

 private:
  static inline thread_local int64_t count_ = 0;
};

class Converter {
 public:
  Converter(ir::Module& module, const Structure& graph, Translate translate)
      : module_(module), graph_(graph), translate_(translate) {}

  /// Goes on through vertices that belong in an arm, to build what they need from outside it.
  void build(Level& level, const std::vector<size_t>& roots) {
    std::unordered_set<size_t> seen;
    std::vector<std::pair<size_t, bool>> stack;
    for (size_t i = roots.size(); i-- > 0;) stack.emplace_back(roots[i], false);
    while (!stack.empty()) {
      const auto [vertex, ready] = stack.back();
      stack.pop_back();
      if (level.find(vertex) != nullptr) continue;
      if (ready) {
        if (std::ranges::includes(level.known, graph_.places[vertex].guard)) add(level, vertex);
      } else if (seen.insert(vertex).second) {
        stack.emplace_back(vertex, true);
        const auto first = std::ssize(stack);
        graph_.for_each_dependency(vertex, [&](size_t next) { stack.emplace_back(next, false); });
        std::reverse(stack.begin() + first, stack.end());
      }
    }
  }

 private:
  Items evaluate(Level& level, const std::vector<Port>& ports) {
    std::vector<size_t> roots;
    for (const Port& port : ports) roots.push_back(port.vertex);
    build(level, roots);
    Items items;
    for (const Port& port : ports) items.push_back(level.at(port));
    return items;
  }

  /// A control edge from a vertex that is not in sight has been met by the order of the regions.
  [[nodiscard]] ir::Values controls(const Level& level, const std::vector<size_t>& vertices) const {
    ir::Values after;
    for (const size_t vertex : vertices) {
      for (const size_t control : graph_.vertices[vertex].controls) {
        if (const Result* result = level.find(control)) result->append_completion(after);
      }
    }
    return after;
  }

  void add(Level& level, size_t vertex) {
    const Structure::Placement& place = graph_.places[vertex];
    formats::with_origin(graph_.vertices[vertex].origin, [&] {
      if (graph_.vertices[vertex].role == VertexRole::kExit) {
        add_loop(level, graph_.frames[place.frame]);
      } else if (place.branch) {
        add_branch(level, graph_.branches[*place.branch]);
      } else {
        level.results[vertex] = apply(level, vertex);
      }
    });
  }

  /// Builds `vertices` behind branches on the tests that they still lack, outermost first.
  void add_strays(Level& level, const std::vector<size_t>& vertices, ir::Values& done) {
    const auto is_next = [&](const BranchCondition& test) {
      return !std::ranges::binary_search(level.known, test) &&
             std::ranges::includes(level.known, graph_.places[test.predicate.vertex].guard);
    };
    std::map<BranchCondition, std::vector<size_t>> waiting;
    for (const size_t vertex : vertices) {
      const Guard& guard = graph_.places[vertex].guard;
      const auto next = std::ranges::find_if(guard, is_next);
      next != guard.end() ? waiting[*next].push_back(vertex) : build(level, {vertex});
    }
    for (const auto& entry : waiting) {
      const BranchCondition& test = entry.first;
      const auto arm = [&](bool holds) {
        Level inside{&level, join(level.known, {test})};
        ir::Values unused;  // What has an effect runs with its region.
        if (holds == test.holds) add_strays(inside, entry.second, unused);
        return Items();
      };
      branch(
          module_, evaluate(level, {test.predicate})[0], 0, [&] { return arm(true); },
          [&] { return arm(false); })
          .append_completion(done);
    }
  }

  Result apply(Level& level, size_t index) {
    const Vertex& vertex = graph_.vertices[index];
    ir::Values after = controls(level, {index});
    add_strays(level, graph_.places[index].strays, after);
    if (vertex.role == VertexRole::kSwitch && !graph_.places[index].of_loop) {
      Result{{level.at(vertex.inputs[1])}}.append_completion(after);
    }
    const ir::Scope ordered(after);
    if (vertex.role == VertexRole::kMerge) {
      const size_t taken = graph_.places[index].first_input;
      return merged(forward(module_, level.at(vertex.inputs[taken])), input_number(taken));
    }
    if (vertex.role == VertexRole::kSwitch) {
      const Item item = translate_(index, {level.at(vertex.inputs[0])}).output(0);
      return {{item, item}};
    }
    Items inputs;
    for (const Port& input : vertex.inputs) inputs.push_back(level.at(input));
    return translate_(index, inputs);
  }

  Tensor input_number(size_t number) {
    return ir::literal(module_, Array::scalar(static_cast<double>(number), DType::kInt32));
  }

  /// A Merge's second output tells which input it took.
  static Result merged(const Item& item, const Tensor& taken) { return {{item, {taken}}}; }

  void add_branch(Level& level, const Branch& branch) {
    const Item predicate = level.at(branch.predicate);
    const auto arm = [&](bool holds) {
      Level inside{&level, join(level.known, {{branch.predicate, holds}})};
      std::vector<Port> ports;
      for (const size_t merge : branch.merges) {
        const size_t if_true = graph_.places[merge].first_input;
        ports.push_back(graph_.vertices[merge].inputs[holds ? if_true : 1 - if_true]);
      }
      return evaluate(inside, ports);
    };
    const ir::Scope ordered(controls(level, branch.merges));
    const Result result =
        branch.repeats_state
            ? Result::unknown(module_, "Merge (two branches share a stateful node)", {predicate})
            : dataflow::branch(
                  module_, predicate, branch.merges.size(), [&] { return arm(true); },
                  [&] { return arm(false); });
    for (size_t i = 0; i < branch.merges.size(); ++i) {
      const size_t if_true = graph_.places[branch.merges[i]].first_input;
      level.results[branch.merges[i]] =
          predicate.kind == Item::kUnknown
              ? Result{{result.output(i), predicate}}
              : merged(result.output(i),
                       where(predicate.value, input_number(if_true), input_number(1 - if_true)));
    }
  }

  /// A level in which the head of a loop has run, and has left `state`.
  static Level past_head(const Level& outside, const LoopFrame& frame, const Items& state) {
    Level level{&outside};
    for (const size_t vertex : frame.head) level.results[vertex] = {};
    for (size_t i = 0; i < state.size(); ++i) {
      const Port& port = frame.state[i];
      Items& outputs = level.results[port.vertex].outputs;
      outputs.resize(std::max(outputs.size(), port.index + 1));
      outputs[port.index] = state[i];
    }
    return level;
  }

  void add_loop(Level& level, const LoopFrame& frame) {
    const OpenLoop open;
    std::vector<Port> firsts;
    std::vector<Port> nexts;
    for (const size_t merge : frame.merges) {
      const size_t first = graph_.places[merge].first_input;
      firsts.push_back(graph_.vertices[merge].inputs[first]);
      nexts.push_back(graph_.vertices[merge].inputs[1 - first]);
    }
    std::vector<Port> head_results{{*frame.condition}};
    head_results.insert(head_results.end(), frame.state.begin(), frame.state.end());
    const auto head = [&](const Items& variables, bool is_first) {
      Level inside{&level};
      for (size_t i = 0; i < variables.size(); ++i) {
        const size_t first = graph_.places[frame.merges[i]].first_input;
        inside.results[frame.merges[i]] =
            merged(variables[i], input_number(is_first ? first : 1 - first));
      }
      return evaluate(inside, head_results);
    };
    const auto body = [&](const Items& state) {
      Level inside = past_head(level, frame, state);
      return evaluate(inside, nexts);
    };
    Level entry{&level};
    Level end = past_head(level, frame, loop(module_, evaluate(entry, firsts), head, body).outputs);
    for (const size_t exit : frame.exits) {
      const Vertex& vertex = graph_.vertices[exit];
      build(end, vertex.controls);
      build(end, {vertex.inputs[0].vertex});
      const ir::Scope named(vertex.origin);
      level.results[exit] = apply(end, exit);
    }
  }

  ir::Module& module_;
  const Structure& graph_;
  Translate translate_;
};

}  // namespace

VertexResults convert(ir::Module& module, const Structure& graph, const std::vector<size_t>& roots,
                      VertexResults given, Translate translate) {
  Level top{.results = std::move(given)};
  Converter(module, graph, translate).build(top, roots);
  return std::move(top.results);
}

}  // namespace pullback::dataflow
