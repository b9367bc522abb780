// From a user's graph to a function of its feeds. Variables become plain values on the way.
#include <algorithm>
#include <unordered_set>

#include "autodiff/grad.h"
#include "graph/access.h"
#include "graph/all_ops.h"
#include "graph/builder.h"
#include "graph/content.h"
#include "ops/draws.h"
#include "passes/passes.h"
#include "pullback/ops/elementwise.h"
#include "pullback/ops/shape.h"
#include "tensor/device.h"
#include "tensor/fail.h"

namespace pullback::passes {
namespace {

using ir::Node;
using ir::Rewriter;
using ir::Value;
using ir::Values;

std::vector<const Node*> nodes_for(ir::Module& graph, const Values& fed, const Values& fetches) {
  const std::unordered_set<const Value*> given(fed.begin(), fed.end());
  return schedule(graph.root(), fetches, [&](const Value* value) { return given.contains(value); });
}

/// The variables that `nodes` assign to, in a fixed order.
Values assigned_by(const std::vector<const Node*>& nodes) {
  Values variables;
  for_each_nested(nodes, [&](const Node& node) {
    if (node.is(ops::kAssign) && std::ranges::count(variables, node.inputs[0]) == 0) {
      variables.push_back(node.inputs[0]);
    }
  });
  return variables;
}

/// The short float vectors from which `nodes` compute integers, as a resize does its lengths.
std::unordered_set<const Value*> sizing_floats(const std::vector<const Node*>& nodes) {
  constexpr int64_t kLongest = 8;
  std::unordered_set<const Value*> found;
  Values open;
  for_each_nested(nodes, [&](const Node& node) {
    if (node.is(ops::kAstype) && is_integer(node.output()->type.dtype))
      open.push_back(node.inputs[0]);
  });
  while (!open.empty()) {
    const Value* value = open.back();
    open.pop_back();
    const ir::Type& type = value->type;
    if (!type.differentiable() || !type.is_static() || product(*type.shape) > kLongest ||
        !found.insert(value).second)
      continue;
    open.insert(open.end(), value->node->inputs.begin(), value->node->inputs.end());
  }
  return found;
}

class Extractor {
 public:
  explicit Extractor(const Request& request) : request_(request) {
    for (const Request::Feed& feed : request.feeds) fed_.push_back(feed.value);
    const std::vector<const Node*> nodes = nodes_for(request.graph, fed_, request.fetches);
    assigned_ = assigned_by(nodes);
    sizing_ = sizing_floats(nodes);
    unsteady_.insert(assigned_.begin(), assigned_.end());
    unsteady_.insert(request.changing.begin(), request.changing.end());
    for_each_nested(nodes, [&](const Node& node) {
      if (!node.is(ops::kGradient)) return;
      for (const Value* value : autodiff::wrt_of(node)) watched_.insert(value);
    });
  }

  Extract run() && {
    ir::Module& program = *result_.program;
    Rewriter rewriter(program, std::bind_front(&Extractor::rule, this));
    rewriter.keeps_control = false;
    rewriter.on_copy = [&](const Value* original, Tensor& copy) {
      if (watched_.contains(original)) {
        copy = autodiff::watch(copy);
      } else if (request_.optimize && ir::known_ints(copy) && !literal_of(ir::value_of(copy))) {
        // Later passes need never see the arithmetic on shapes.
        copy = literal(program, content_array(*ir::value_of(copy)));
      }
    };
    for (const Request::Feed& feed : request_.feeds) {
      const Tensor input = placeholder(program, feed.type);
      program.root().parameters.push_back(ir::value_of(input));
      rewriter.substitute(feed.value, input);
    }
    set_results(program, rewriter.copy(request_.graph.root(), request_.fetches));
    for (const Value* variable : assigned_) {
      if (!current_.contains(variable)) continue;  // Assigned only in an arm that cannot run.
      if (slot_of(variable) == nullptr) continue;  // A list, which ends with the run.
      set_results(program, {current_[variable]});
      result_.writes.push_back(slot_of(variable));
    }
    return std::move(result_);
  }

 private:
  std::optional<Tensors> rule(Rewriter& rewriter, const Node& node, const Tensors& inputs) {
    if (node.is(ops::kStored)) return Tensors{stored(node.output())};
    if (node.is(ops::kReadVariable)) return current(rewriter, {node.inputs[0]});
    if (node.is(ops::kAssign)) {
      const ir::Type& declared = node.inputs[0]->type;
      const ir::Type given = ir::type_of(inputs[1]);
      const bool fits = !declared.shape || (ir::compatible(declared.shape, given.shape) &&
                                            ir::refine(declared.shape, given.shape) == given.shape);
      return Tensors{current_[node.inputs[0]] =
                         fits ? inputs[1]
                              : ops::kEnsureShape({inputs[1]}, {{"shape", *declared.shape}})};
    }
    if (node.is(ops::kIdleDropout)) return inputs;
    if (node.is(ops::kRandomKey)) return placed_key(node);
    if (node.is(ops::kIf)) return branch(rewriter, node, inputs[0]);
    if (node.is(ops::kWhile)) return loop(rewriter, node, inputs);
    if (node.is(ops::kStopGradient) && watched_.empty()) return inputs;
    return std::nullopt;
  }

  /// The key with the operands that ops/draws.h describes.
  Tensors placed_key(const Node& node) {
    if (keys_.empty()) {
      keys_ = request_.graph.nodes();
      // A trainer's loss is not among the graph's lasting nodes.
      for_each_nested(nodes_for(request_.graph, fed_, request_.fetches),
                      [&](const Node& needed) { keys_.push_back(&needed); });
      std::erase_if(keys_, [&](const Node* other) { return other->op != node.op; });
      std::ranges::sort(keys_, {}, &Node::id);
      keys_.erase(std::unique(keys_.begin(), keys_.end()), keys_.end());
    }
    const auto found = std::ranges::lower_bound(keys_, node.id, {}, &Node::id);
    Tensors place{scalar(found - keys_.begin(), DType::kInt64)};
    place.insert(place.end(), steps_.begin(), steps_.end());
    return outputs_of(add_node(*result_.program, *node.op, place, node.attributes));
  }

  Tensor stored(const Value* value) {
    const ir::Slot& slot = *slot_of(value);
    const bool steady = !unsteady_.contains(value);
    // Small integers become literals for type inference, and single floats for pattern matching.
    // But a float that has been written will be again, and each write would cost a new plan.
    const bool is_tiny =
        sizing_.contains(value) || (value->type.is_static() && product(*value->type.shape) == 1);
    const std::lock_guard lock(request_.graph.state_mutex);
    if (steady && !slot.variable &&
        (tracks_content(value->type) || (request_.optimize && is_tiny && !slot.modified))) {
      result_.assumptions.push_back({&slot, slot.version});
      return literal(*result_.program, ir::private_copy(to_host(slot.value)));
    }
    return pinned(*result_.program, value, value->type, steady && request_.optimize);
  }

  Tensors current(const Rewriter& rewriter, const Values& variables) const {
    Tensors values;
    for (const Value* variable : variables) {
      const auto found = current_.find(variable);
      values.push_back(found != current_.end() ? found->second : rewriter[variable]);
    }
    return values;
  }

  /// Takes the variables' values off the end of `values`, and returns the rest.
  Tensors update(const Values& variables, Tensors values) {
    for (size_t i = variables.size(); i-- > 0; values.pop_back()) {
      current_[variables[i]] = values.back();
    }
    return values;
  }

  /// Copies a region that is given the variables' values last, and that returns them last.
  Tensors carrying(Rewriter& rewriter, const ir::Region& region, const Values& variables,
                   const Tensors& arguments) {
    const auto outside = current_;
    Tensors results = rewriter.copy_guarded(region, update(variables, arguments));
    for (const Tensor& value : current(rewriter, variables)) results.push_back(value);
    current_ = outside;
    return results;
  }

  Tensors branch(Rewriter& rewriter, const Node& node, const Tensor& predicate) {
    if (const ir::Region* arm = known_arm(node, predicate)) return rewriter.inline_region(*arm);
    const Values variables = assigned_by({&node});
    const Tensors before = current(rewriter, variables);
    const auto arm = [&](size_t i) {
      return carrying(rewriter, *node.regions[i], variables, before);
    };
    return update(variables, build_if(
                                 rewriter.target(), predicate, [&] { return arm(0); },
                                 [&] { return arm(1); }));
  }

  Tensors loop(Rewriter& rewriter, const Node& node, const Tensors& inputs) {
    const Values variables = assigned_by({&node});
    Tensors state(inputs.begin() + 1, inputs.end());
    for (const Tensor& value : current(rewriter, variables)) state.push_back(value);
    const auto step = [&](const Tensors& now) {
      return carrying(rewriter, *node.regions[0], variables, now);
    };
    if (!ops::makes_keys(node))
      return update(variables, build_while(rewriter.target(), inputs[0], state, step));
    state.push_back(scalar(0, DType::kInt64));
    state = build_while(rewriter.target(), inputs[0], state, [&](const Tensors& now) {
      steps_.push_back(now.back());
      Tensors next = step({now.begin(), now.end() - 1});
      steps_.pop_back();
      next.push_back(now.back() + 1);
      return next;
    });
    state.pop_back();
    return update(variables, state);
  }

  const Request& request_;
  Extract result_{std::make_shared<ir::Module>()};
  Values fed_;
  Values assigned_;
  std::unordered_set<const Value*> unsteady_;
  std::unordered_set<const Value*> watched_;
  std::unordered_set<const Value*> sizing_;
  /// All of the graph's "random_key" nodes, oldest first, once one has been met.
  std::vector<const Node*> keys_;
  /// The number of the current step, for each loop around this point that makes keys.
  Tensors steps_;
  /// What each variable was last assigned.
  std::unordered_map<const Value*, Tensor> current_;
};

}  // namespace

std::vector<bool> needed_feeds(ir::Module& graph, const Values& fed, const Values& fetches) {
  const std::string prefix = graph.label.empty() ? "" : graph.label + ": ";
  for (const Values* values : {&fed, &fetches}) {
    for (const Value* value : *values) {
      if (value->node->region->module != &graph) fail("{}the value is from another graph", prefix);
      if (value->node->region != &graph.root()) {
        fail("{}\"{}\" lies inside a loop or branch, so it cannot be fed or fetched", prefix,
             graph.name_of(value));
      }
    }
  }
  const std::vector<const Node*> nodes = nodes_for(graph, fed, fetches);
  refuse_unsupported(nodes);
  std::unordered_set<const Value*> read(fetches.begin(), fetches.end());
  std::string missing;
  for (const Node* node : nodes) {
    node->for_each_dependency([&](const Value* value) { read.insert(value); });
    if (!node->is(ops::kPlaceholder)) continue;
    missing += fmt::format("{}\"{}\" ({})", missing.empty() ? "" : ", ",
                           graph.name_of(node->output()), to_string(node->output()->type));
  }
  if (!missing.empty()) fail("{}no feed was given for {}", prefix, missing);
  std::vector<bool> needed;
  for (const Value* value : fed) {
    if (std::ranges::count(fed, value) > 1)
      fail("{}\"{}\" is fed twice", prefix, graph.name_of(value));
    needed.push_back(read.contains(value));
  }
  return needed;
}

Extract extract(const Request& request) { return Extractor(request).run(); }

}  // namespace pullback::passes
