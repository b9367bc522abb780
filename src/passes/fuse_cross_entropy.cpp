// A language model's logits are far larger than anything else in a step. Where only a cross-entropy
// reads them, the last layer and the loss become one op, which holds a few rows of them at a time.
#include <algorithm>

#include "graph/all_ops.h"
#include "ops/cross_entropy.h"
#include "ops/rules.h"
#include "ops/shapes.h"
#include "passes/match.h"
#include "passes/passes.h"

namespace pullback::passes {
namespace {

using ir::Node;
using ir::Value;
using ops::Logits;

/// With fewer classes the logits are small, and the usual kernels serve.
constexpr int64_t kLeastClasses = 4096;

bool is_only_last_axis(const std::optional<Dims>& axes, Match x) {
  return axes && axes->size() == 1 && is_last_axis((*axes)[0], x);
}

bool ends_with(Match x, int64_t length) {
  return x && x->type.shape && !x->type.shape->empty() && x->type.shape->back() == length;
}

/// The one node that reads the elements of `x`, or null.
const Node* only_reader(const Uses& uses, Match x) {
  const Node* found = nullptr;
  for (const Node* reader : uses.of(x.value())) {
    if (reader != nullptr && reader->is(ops::kShapeOf)) continue;
    if (reader == nullptr || found != nullptr) return nullptr;
    found = reader;
  }
  return found;
}

Match after(const Uses& uses, Match x) {
  const Node* reader = x ? only_reader(uses, x) : nullptr;
  return reader != nullptr ? reader->output() : nullptr;
}

/// A step on the way from the products to the log-probabilities.
struct LogitStep {
  enum Kind : std::uint8_t { kOther, kProduct, kSum, kBias, kScale, kCast, kView };

  explicit LogitStep(Match y) {
    if (!y->type.shape || y->type.shape->size() < 2 || y->node->inputs.empty()) return;
    const int64_t classes = y->type.shape->back();
    if (y.as(ops::kMatmul)) {
      if (y[1]->type.is_static() && y[1]->type.shape->size() == 2) kind = kProduct;
      return;
    }
    for (const size_t side : {1, 0}) {
      const Match other = y.as(ops::kAdd, ops::kMultiply, ops::kDivide)[side];
      if (!other || y[1 - side]->type != y->type) continue;
      logits = 1 - side;
      if (y.as(ops::kAdd) && ends_with(other, classes) && other->type.is_static() &&
          product(*other->type.shape) == classes && !other.as(ops::kMatmul)) {
        kind = kBias;
      } else if (other.number() && (y.as(ops::kMultiply) || (y.as(ops::kDivide) && side == 1))) {
        kind = kScale;
      }
      if (kind != kOther) return;
    }
    logits = 0;
    if (!ends_with(y[0], classes)) return;
    if (y.as(ops::kAdd) && ends_with(y[1], classes)) kind = kSum;
    if (y.as(ops::kAstype) && item_size(y->type.dtype) > item_size(y[0]->type.dtype) &&
        is_float(y[0]->type.dtype)) {
      kind = kCast;
    }
    if (y.as(ops::kReshape) || moves_rows(y)) kind = kView;
  }

  /// Whether this is a slice or a transpose that leaves the last axis alone.
  static bool moves_rows(Match y) {
    const auto is_last = [&](int64_t axis) { return is_last_axis(axis, y); };
    if (const std::optional<Dims> order = y.as(ops::kTranspose)[1].ints())
      return is_last(order->back());
    const std::optional<Dims> axes = y.as(ops::kSlice)[3].ints();
    return axes && std::ranges::none_of(*axes, is_last);
  }

  Kind kind = kOther;
  size_t logits = 0;  ///< The operand that holds them.
};

/// Whether `y` is made of products alone, and nothing else reads the values on the way. It adds
/// those values to `found`.
bool collect_logits(const Uses& uses, Match y, ir::Values& found) {
  const LogitStep step(y);
  if (step.kind == LogitStep::kOther || y->node->fixed || only_reader(uses, y) == nullptr)
    return false;
  found.push_back(y.value());
  if (step.kind == LogitStep::kProduct) return true;
  return collect_logits(uses, y[step.logits], found) &&
         (step.kind != LogitStep::kSum || collect_logits(uses, y[1], found));
}

Tensor leading_shape(const Logits& logits) {
  return ops::shape_part(logits.products[0].rows, 0, -1);
}

/// Puts `change(rows, depth)` in the place of each product's rows.
template <class Change>
void change_rows(Logits& logits, const Change& change) {
  for (auto& [rows, matrix] : logits.products) rows = change(rows, matrix.dim(0));
}

void broadcast_rows(Logits& logits, const Tensor& leading) {
  change_rows(logits, [&](const Tensor& rows, int64_t depth) {
    return broadcast_to(rows, ops::joined({leading, depth}));
  });
}

/// `y` as products, with all that follows them done to their operands instead.
Logits build_logits(ir::Rewriter& copies, Match y) {
  const LogitStep step(y);
  const Node& node = *y->node;
  Tensors inputs = copies[node.inputs];
  if (step.kind == LogitStep::kProduct) return {{{inputs[0], inputs[1]}}, {}};
  Logits logits = build_logits(copies, y[step.logits]);
  const auto add_bias = [&](const Tensor& bias) {
    if (bias.defined()) logits.bias = logits.bias.defined() ? logits.bias + bias : bias;
  };
  const auto apply = [&](const Tensor& x) {
    inputs[step.logits] = x;
    return copies.copy_node(node, inputs)[0];
  };
  if (step.kind == LogitStep::kBias) {
    add_bias(ravel(inputs[1 - step.logits]));
  } else if (step.kind == LogitStep::kSum) {
    const Logits more = build_logits(copies, y[1]);
    const Tensor leading = broadcast_shapes(leading_shape(logits), leading_shape(more));
    logits.products.insert(logits.products.end(), more.products.begin(), more.products.end());
    broadcast_rows(logits, leading);
    add_bias(more.bias);
  } else {
    change_rows(logits, [&](const Tensor& rows, int64_t depth) {
      if (!y.as(ops::kReshape)) return apply(rows);
      return reshape(rows, ops::joined({slice(inputs[1], 0, -1, 0), depth}));
    });
    if (step.kind != LogitStep::kView && logits.bias.defined())
      logits.bias = ravel(apply(logits.bias));
    if (step.kind == LogitStep::kCast) {
      for (Logits::Product& product : logits.products) product.matrix = apply(product.matrix);
    }
  }
  return logits;
}

/// Whether this is 0, 1, 2 and so on, for each class.
bool counts_classes(Match x, int64_t classes) {
  return x.as(ops::kIota) && x->type.shape == Dims{classes};
}

/// A label's log-probability, with the minus sign and the weights that may follow it.
struct CrossEntropy {
  static std::optional<CrossEntropy> of(const Uses& uses, Match scores) {
    if (!scores.as(ops::kLogSoftmax) || !scores->type.shape ||
        !is_last_axis(scores->node->attributes.integer("axis"), scores)) {
      return std::nullopt;
    }
    const int64_t classes = scores->type.shape->back();
    CrossEntropy loss{.scores = scores};
    if (classes < kLeastClasses || !collect_logits(uses, scores[0], loss.logits) ||
        !loss.find_labels(uses, classes)) {
      return std::nullopt;
    }
    loss.last = loss.picked;
    if (const Match negative = after(uses, loss.last).as(ops::kNegative)) {
      loss.negative = loss.last = negative;
    }
    const Match weighted = after(uses, loss.last).as(ops::kMultiply);
    const Match weights = weighted[weighted[0].same(loss.last) ? 1 : 0];
    if (weights && weights->type.shape && !weights.number() &&
        ir::compatible(weighted->type.shape, loss.last->type.shape)) {
      loss.weights = weights;
      loss.last = weighted;
    }
    return loss;
  }

  bool find_labels(const Uses& uses, int64_t classes) {
    selected = after(uses, scores);
    picked = after(uses, selected);
    if (selected.as(ops::kTakeAlongAxis)) {
      labels = selected[1];
      return is_last_axis(selected->node->attributes.integer("axis"), scores) &&
             ends_with(labels, 1) &&
             is_only_last_axis(picked.as(ops::kSqueeze)[1].ints(), selected);
    }
    const Match chosen = selected.as(ops::kWhere)[0].as(ops::kEqual);
    if (!chosen || !selected[1].same(scores) || !selected[2].equals(0) || !selected->type.shape)
      return false;
    labels = chosen[0];
    return ends_with(labels, 1) && counts_classes(chosen[1], classes) &&
           is_only_last_axis(picked.as(ops::kSum)[1].ints(), selected) &&
           !picked->node->attributes.flag("keepdims");
  }

  /// The shape of the losses before they are weighted.
  [[nodiscard]] Tensor picked_shape(ir::Rewriter& copies) const {
    Tensor shape = ops::shape_part(copies[labels.value()], 0, -1);
    if (selected.as(ops::kTakeAlongAxis)) return shape;
    return broadcast_shapes(shape, leading_shape(build_logits(copies, scores[0])));
  }

  /// What `shape_of(x)` gives, for a value that is no longer computed.
  [[nodiscard]] Tensor shape_for(ir::Rewriter& copies, Match x) const {
    if (x.same(picked) || x.same(negative)) return picked_shape(copies);
    const Tensor leading = x.same(selected)
                               ? picked_shape(copies)
                               : leading_shape(build_logits(copies, x.same(scores) ? x[0] : x));
    return ops::joined({leading, x->type.shape->back()});
  }

  [[nodiscard]] Tensor build(ir::Rewriter& copies) const {
    Logits head = build_logits(copies, scores[0]);
    Tensor classes = astype(squeeze(copies[labels.value()], -1), DType::kInt64);
    Tensor shape = picked_shape(copies);
    if (selected.as(ops::kTakeAlongAxis)) {
      classes = ops::wrap_index(classes, scalar(scores->type.shape->back(), DType::kInt64));
      // The labels may cover only a corner of the rows.
      change_rows(head, [&](const Tensor& rows, int64_t depth) {
        const Tensor corner =
            slice(rows, Shape(classes.rank(), 0), shape, arange(0, classes.rank()));
        // This refuses too few rows, which would else be broadcast along with the weights.
        return weights ? reshape(corner, ops::joined({shape, depth})) : corner;
      });
    }
    const Tensor factors = weights ? copies[weights.value()] : scalar(1, scores->type.dtype);
    if (weights) shape = broadcast_shapes(shape, shape_of(factors));
    if (weights || !selected.as(ops::kTakeAlongAxis)) broadcast_rows(head, shape);
    const Tensor losses =
        ops::linear_cross_entropy(head, broadcast_to(classes, shape), broadcast_to(factors, shape));
    return negative ? losses : -losses;
  }

  ir::Values logits = {};
  Match scores;         ///< The log-probabilities.
  Match labels = {};    ///< With a last axis of length 1.
  Match selected = {};  ///< The scores at the labels, or zeros elsewhere.
  Match picked = {};    ///< The same without the last axis.
  Match negative = {};
  Match weights = {};
  Match last = {};  ///< The value that the op replaces.
};

}  // namespace

Program fuse_cross_entropy(const Program& program) {
  const auto is_large_softmax = [](const Node& node) {
    const std::optional<Dims>& shape =
        node.is(ops::kLogSoftmax) ? node.output()->type.shape : Dims();
    return shape && !shape->empty() && shape->back() >= kLeastClasses;
  };
  if (!any_node(program, is_large_softmax)) return program;
  const Uses uses(program->root());
  std::unordered_map<const Value*, CrossEntropy> loss_of;
  for_each_nested(schedule(program->root()), [&](const Node& node) {
    const std::optional<CrossEntropy> loss =
        is_large_softmax(node) ? CrossEntropy::of(uses, node.output()) : std::nullopt;
    if (!loss) return;
    for (const Value* value : loss->logits) loss_of.emplace(value, *loss);
    for (const Match x : {loss->scores, loss->selected, loss->picked, loss->negative, loss->last}) {
      if (x) loss_of.emplace(x.value(), *loss);
    }
  });
  if (loss_of.empty()) return program;
  return rewrite(
      program,
      [&](ir::Rewriter& copies, const Node& node, const Tensors&) -> std::optional<Tensors> {
        if (node.outputs.empty()) return std::nullopt;
        const bool reads_shape = node.is(ops::kShapeOf);
        const Value* value = reads_shape ? node.inputs[0] : node.output();
        const auto found = loss_of.find(value);
        if (found == loss_of.end() || found->second.last.same(value) == reads_shape)
          return std::nullopt;
        return Tensors{reads_shape ? found->second.shape_for(copies, value)
                                   : found->second.build(copies)};
      });
}

}  // namespace pullback::passes
