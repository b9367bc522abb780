// The rules for single ops stand with the ops.
#include "autodiff/mapping.h"

#include <algorithm>
#include <unordered_set>

#include "autodiff/grad.h"
#include "graph/all_ops.h"
#include "graph/rewrite.h"
#include "ops/batching.h"
#include "ops/draws.h"
#include "ops/rules.h"
#include "pullback/control.h"

namespace pullback::autodiff {
namespace {

using ir::Node;
using ir::Region;
using ir::Rewriter;
using ir::Value;
using ir::Values;
using ir::ValueSet;

bool is_list(const Value* value) { return value->type.kind == Kind::kList; }

bool is_plain(const Value* value) {
  return value->type.kind == Kind::kArray && !value->type.optional;
}

bool only_passes(const Node& node) {
  return node.is(ops::kIdentity, ops::kStopGradient, ops::kWatch);
}

/// Whether an output is the same for every row, whatever the operands hold.
bool is_uniform(const Value* output) {
  const Node& node = *output->node;
  return node.is(ops::kShapeOf, ops::kListSize, ops::kListPosition) ||
         (node.is(ops::kListConcatenate) && output->index == 1) ||
         (output->type.kind == Kind::kNone && node.regions.empty());
}

/// Finds the values that get the extra axis.
class Spread {
 public:
  Spread(const std::vector<const Node*>& nodes, const Values& seeds)
      : batched_(seeds.begin(), seeds.end()) {
    std::vector<const Node*> all;
    for_each_nested(nodes, [&](const Node& node) { all.push_back(&node); });
    for (const Node* node : all) {
      if (ops::is_fresh_draw(*node)) batched_.insert(node->output());
    }
    const std::unordered_set<const Node*> inside(all.begin(), all.end());
    for (size_t known = 0; std::exchange(known, batched_.size()) != batched_.size();) {
      for (const Node* node : all)
        node->regions.empty() ? through_op(*node) : through_regions(*node);
    }
    const auto is_foreign = [&](const Value* value) {
      const Node* node = value->node;
      return is_list(value) &&
             !inside.contains(node->is(ops::kParameter) ? node->region->owner : node);
    };
    in_step_ = std::ranges::none_of(batched_, is_foreign) &&
               std::ranges::all_of(all, [&](const Node* node) { return keeps_step(*node); });
  }

  [[nodiscard]] bool operator()(const Value* value) const { return batched_.contains(value); }
  /// False if rows could take different paths through a loop, a branch or a list.
  [[nodiscard]] bool in_step() const { return in_step_; }

 private:
  /// An array can be broadcast where it is needed. A list must have the axis from the start.
  void flow(const Value* from, const Value* to) {
    if ((*this)(from)) batched_.insert(to);
    if ((*this)(to) && is_list(from) && is_list(to)) batched_.insert(from);
  }

  void through_op(const Node& node) {
    for (const Value& output : node.outputs) {
      if (is_uniform(&output)) continue;
      for (const Value* input : node.inputs) flow(input, &output);
    }
  }

  void through_regions(const Node& node) {
    for (const Value& output : node.outputs) {
      const size_t i = output.index;
      if (node.is(ops::kIf)) {
        for (const Region* arm : node.regions) flow(arm->results[i], &output);
        continue;
      }
      const Region& body = *node.regions[0];
      flow(node.inputs[i + 1], body.parameters[i]);
      flow(body.results[i + 1], body.parameters[i]);
      flow(body.parameters[i], &output);
    }
  }

  [[nodiscard]] bool keeps_step(const Node& node) const {
    Values touched = node.inputs;
    for (const Value& output : node.outputs) touched.push_back(&output);
    if (node.is(ops::kWhile) && (*this)(node.regions[0]->results[0])) return false;
    // Draws whose shape depends on the row cannot be made as one.
    if (ops::is_fresh_draw(node) && (*this)(node.inputs[1]) &&
        !node.inputs[1]->type.differentiable()) {
      return false;
    }
    if (std::ranges::none_of(touched, std::cref(*this)) || only_passes(node)) return true;
    const auto is_odd = [&](const Value* value) {
      return (*this)(value) && !is_plain(value) && !is_list(value);
    };
    if (std::ranges::any_of(touched, is_odd)) return false;
    if (!node.regions.empty()) return !(*this)(node.inputs[0]);
    if (std::ranges::none_of(touched, is_list)) return true;
    // Operand 1 of an op on lists is an index, a position or lengths.
    const bool shares_index = node.inputs.size() < 2 || is_list(node.inputs[1]) ||
                              (!(*this)(node.inputs[1]) && node.inputs[1]->type.shape);
    return node.op->batch != nullptr && shares_index &&
           !(node.is(ops::kListNew) && (*this)(node.inputs[0]));
  }

  ValueSet batched_;
  bool in_step_ = true;
};

/// Calls `function` on each row of the operands that are batched, and stacks its results.
Tensors each_row(const Tensors& operands, const std::vector<bool>& batched,
                 FunctionRef<Tensors(const Tensors&)> function) {
  Tensors rows;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (batched[i]) rows.push_back(operands[i]);
  }
  const auto step = [&](const Tensors&, const Tensors& slices) -> Scanned {
    Tensors given = operands;
    auto slice = slices.begin();
    for (size_t i = 0; i < given.size(); ++i) {
      if (batched[i]) given[i] = *slice++;
    }
    return {{}, function(given)};
  };
  return scan(step, {}, rows).outputs;
}

class Batcher {
 public:
  Batcher(const Spread& batched, Tensor count) : batched_(batched), count_(std::move(count)) {}

  std::optional<Tensors> operator()(Rewriter& rewriter, const Node& node,
                                    const Tensors& inputs) const {
    if (node.is(ops::kIf)) return branch(rewriter, node, inputs[0]);
    if (node.is(ops::kWhile)) return loop(rewriter, node, inputs);
    ir::Batching batch{*node.op, node.attributes, inputs, {}, count_};
    for (const Value* input : node.inputs) batch.batched.push_back(batched_(input));
    if ((batch.shares_from(0) && !batched_(node.output())) || only_passes(node) ||
        node.output()->type.kind == Kind::kNone) {
      return std::nullopt;
    }
    const auto rule = node.op->has(ir::kElementwise) ? ops::batch_elementwise : node.op->batch;
    if (ir::Batching own = batch; rule != nullptr) {
      if (Tensors results = rule(own); !results.empty()) return results;
    }
    if (node.op->expand != nullptr) return through_expansion(batch);
    return each_row(inputs, batch.batched,
                    [&](const Tensors& row) { return node.op->apply(row, node.attributes); });
  }

  /// `copy`, which stands for `value`, with the axis if `wanted`.
  [[nodiscard]] Tensor fitted(const Value* value, const Tensor& copy, bool wanted) const {
    if (!wanted || batched_(value)) return copy;
    return broadcast_to(copy, concatenate({count_, shape_of(copy)}));
  }

 private:
  static Tensors through_expansion(const ir::Batching& batch) {
    Tensors operands = batch.inputs;
    Values seeds;
    Tensors rows;
    for (size_t i = 0; i < operands.size(); ++i) {
      if (!batch.batched[i]) continue;
      rows.push_back(operands[i]);
      operands[i] = watch(zeros(ops::shape_part(operands[i], 1), operands[i].dtype()));
      seeds.push_back(ir::value_of(operands[i]));
    }
    Values results;
    for (const Tensor& result : batch.op.expand(operands, batch.attributes)) {
      results.push_back(ir::import_value(*ir::module_of(rows[0]), result));
    }
    return map_rows(results, seeds, rows);
  }

  Tensors branch(Rewriter& rewriter, const Node& node, const Tensor& predicate) const {
    const auto arm = [&](const Region& region) {
      Tensors results = rewriter.inline_region(region);
      for (size_t i = 0; i < results.size(); ++i) {
        results[i] = fitted(region.results[i], results[i], batched_(node.output(i)));
      }
      return results;
    };
    return build_if(
        rewriter.target(), predicate, [&] { return arm(*node.regions[0]); },
        [&] { return arm(*node.regions[1]); });
  }

  Tensors loop(Rewriter& rewriter, const Node& node, const Tensors& inputs) const {
    const Region& body = *node.regions[0];
    // Both `values` and `copies` begin with the condition.
    const auto as_state = [&](const Values& values, Tensors copies) {
      for (size_t i = 1; i < copies.size(); ++i) {
        copies[i] = fitted(values[i], copies[i], batched_(body.parameters[i - 1]));
      }
      return copies;
    };
    const Tensors first = as_state(node.inputs, inputs);
    return build_while(rewriter.target(), first[0], {first.begin() + 1, first.end()},
                       [&](const Tensors& state) {
                         return as_state(body.results, rewriter.inline_region(body, state));
                       });
  }

  const Spread& batched_;
  Tensor count_;
};

}  // namespace

Tensors map_rows(const Values& results, const Values& seeds, const Tensors& rows) {
  ir::Module& module = *seeds[0]->node->region->module;
  const Region& region = current_region(module);
  size_t oldest = SIZE_MAX;
  for (const Value* seed : seeds) oldest = std::min(oldest, seed->node->id);
  const std::vector<const Node*> nodes = schedule(region, results, [&](const Value* value) {
    return value->node->id < oldest || std::ranges::count(seeds, value) != 0;
  });
  const Spread batched(nodes, seeds);

  // Only what depends on a batched value is copied. The rest is shared with the original.
  ValueSet changed(seeds.begin(), seeds.end());
  Values read = results;
  for (const Node* node : nodes) {
    bool changes = ops::makes_keys(*node);
    node->for_each_dependency([&](const Value* value) { changes |= changed.contains(value); });
    for (const Value& output : node->outputs) changes |= batched(&output);
    if (!changes) continue;
    node->for_each_dependency([&](const Value* value) { read.push_back(value); });
    for (const Value& output : node->outputs) changed.insert(&output);
  }
  const auto copy = [&](Rewriter::Rule rule, const Tensors& given) {
    Rewriter rewriter(module, std::move(rule));
    for (const Value* value : read) {
      if (!changed.contains(value)) rewriter.substitute(value, wrap(value));
    }
    for (size_t i = 0; i < seeds.size(); ++i) rewriter.substitute(seeds[i], given[i]);
    return rewriter.copy(region, results);
  };

  if (!batched.in_step()) {
    Tensors numbered = rows;
    numbered.push_back(arange(0, size_of(rows[0], 0)));
    return each_row(numbered, std::vector(numbered.size(), true), [&](const Tensors& row) {
      // To a key, the rows are the steps of one more loop.
      const auto rule = [&](Rewriter&, const Node& node, Tensors inputs) -> std::optional<Tensors> {
        if (!node.is(ops::kRandomKey)) return std::nullopt;
        inputs.push_back(row.back());
        return node.op->apply(inputs, node.attributes);
      };
      return copy(rule, row);
    });
  }
  const Batcher batcher(batched, ops::shape_part(rows[0], 0, 1));
  Tensors stacked = copy(batcher, rows);
  for (size_t i = 0; i < stacked.size(); ++i)
    stacked[i] = batcher.fitted(results[i], stacked[i], true);
  return stacked;
}

}  // namespace pullback::autodiff
