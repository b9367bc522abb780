// Most of a training step's memory is activations that wait for the backward pass. Some follow from
// others by one cheap op: a norm's scaled result, a gated product, a mask's floats. The backward
// pass computes those again, so that they need not be kept.
#include <algorithm>
#include <numeric>

#include "graph/all_ops.h"
#include "passes/match.h"
#include "passes/passes.h"

namespace pullback::passes {
namespace {

using ir::Node;
using ir::Value;

/// A guess at the elements of an array of floats, and 0 for anything else.
double floats_in(const Value* value) {
  constexpr double kUsualLength = 64;
  const ir::Type& type = value->type;
  if (type.kind != Kind::kArray || !is_float(type.dtype) || !type.shape) return 0;
  double size = 1;
  for (const int64_t length : *type.shape)
    size *= length == kUnknown ? kUsualLength : static_cast<double>(length);
  return size;
}

bool is_view(const Node& node) { return node.op->has(ir::kView) && node.outputs.size() == 1; }

/// Whether the value takes no memory of the run's own.
bool is_given(const Value* value) {
  return value->node->fixed || value->node->is(ops::kStored, ops::kPlaceholder, ops::kParameter);
}

class Recomputation {
 public:
  explicit Recomputation(const ir::Region& root) : nodes_(schedule(root)) {
    for (size_t i = 0; i < nodes_.size(); ++i) {
      const Node& node = *nodes_[i];
      positions_[&node] = i;
      // A plan takes a shape as soon as its array exists.
      if (node.is(ops::kShapeOf)) continue;
      node.for_each_dependency([&](const Value* value) { last_reads_[value] = i; });
      pinned_.insert(node.captures.begin(), node.captures.end());
    }
    pinned_.insert(root.results.begin(), root.results.end());
    peak_ = find_peak();
    for (size_t i = 0; i <= peak_; ++i) {
      if (may_repeat(*nodes_[i])) repeatable_.insert(nodes_[i]->output());
    }
  }

  std::optional<Tensors> rewrite_node(ir::Rewriter& copies, const Node& node, Tensors inputs) {
    const auto position = positions_.find(&node);
    if (position == positions_.end() || position->second <= peak_ || node.is(ops::kShapeOf))
      return std::nullopt;
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = again(copies, node.inputs[i]);
    return copies.copy_node(node, inputs);
  }

 private:
  /// The position of the node after which the most floats are alive.
  [[nodiscard]] size_t find_peak() const {
    std::vector<double> changes(nodes_.size());
    for (const auto& [value, last] : last_reads_) {
      if (is_given(value) || is_view(*value->node)) continue;
      changes[positions_.at(value->node)] += floats_in(value);
      changes[last] -= floats_in(value);
    }
    std::partial_sum(changes.begin(), changes.end(), changes.begin());
    return std::ranges::max_element(changes) - changes.begin();
  }

  /// Whether the node is cheap, and running it again would keep no more floats alive.
  [[nodiscard]] bool may_repeat(const Node& node) const {
    const bool is_cheap =
        is_view(node) || node.is(ops::kMultiply, ops::kAdd, ops::kSilu, ops::kGelu, ops::kWhere);
    if (!is_cheap || node.fixed || floats_in(node.output()) == 0 || pinned_.contains(node.output()))
      return false;
    return std::ranges::all_of(node.inputs, [&](const Value* input) {
      return is_given(input) || !is_float(input->type.dtype) || repeatable_.contains(input) ||
             last_reads_.at(input) > peak_;
    });
  }

  Tensor again(ir::Rewriter& copies, const Value* value) {
    if (!repeatable_.contains(value)) return copies[value];
    if (const auto found = repeated_.find(value); found != repeated_.end()) return found->second;
    Tensors inputs;
    for (const Value* input : value->node->inputs) inputs.push_back(again(copies, input));
    const ir::Scope located(value->node->origin);
    return repeated_[value] = copies.copy_node(*value->node, inputs)[0];
  }

  std::vector<const Node*> nodes_;
  std::unordered_map<const Node*, size_t> positions_;
  std::unordered_map<const Value*, size_t> last_reads_;
  ir::ValueSet pinned_;  ///< What a loop, a branch or the caller reads.
  size_t peak_ = 0;
  ir::ValueSet repeatable_;
  std::unordered_map<const Value*, Tensor> repeated_;
};

}  // namespace

Program recompute(const Program& program) {
  // Beside a transformer's products such ops cost next to nothing. In other models they may not.
  if (!any_node(program, [](const Node& node) { return node.is(ops::kAttentionBackward); }))
    return program;
  Recomputation recomputation(program->root());
  return rewrite(program, std::bind_front(&Recomputation::rewrite_node, &recomputation));
}

}  // namespace pullback::passes
