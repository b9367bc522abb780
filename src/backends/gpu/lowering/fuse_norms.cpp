// In a transformer a norm stands between a residual sum and a scale and shift. Apart, those take
// three launches forward and eight backward. Fused, they take one and three.
#include "backends/gpu/lowering/fuse_norms.h"

#include <algorithm>

#include "graph/all_ops.h"
#include "passes/match.h"

namespace pullback::gpu {
namespace {

using ir::Node;
using ir::Rewriter;
using ir::Value;
using passes::Match;

bool is_norm(const Node& node) { return node.is(ops::kStandardize, ops::kRmsNorm); }

bool is_norm_backward(const Node& node) {
  return node.is(ops::kStandardizeBackward, ops::kRmsNormBackward);
}

const Value* other_operand(const Node& node, const Value* value) {
  return node.inputs[node.inputs[0] == value ? 1 : 0];
}

/// The shape that a node sums its first operand down to, if that is known.
std::optional<Dims> summed_shape(const Node& node) {
  const ir::Type& type = node.output()->type;
  const bool sums = node.is(ops::kSumToShape) && is_float(type.dtype) && type.is_static();
  return sums ? type.shape : std::nullopt;
}

class NormFusion {
 public:
  explicit NormFusion(const ir::Region& root) : uses_(root) {
    for_each_nested(schedule(root), [&](const Node& node) {
      if (node.fixed || node.outputs.empty() || !node.output()->type.shape) return;
      if (is_norm(node)) find_layer(node);
      if (is_norm_backward(node)) find_backward(node);
      if (summed_shape(node)) find_gradients(node);
    });
  }

  [[nodiscard]] bool empty() const { return layers_.empty() && gradients_.empty(); }

  /// A fused op stands where its last part stood. Any earlier reader of an inner value keeps the
  /// part that computes it.
  std::optional<Tensors> fuse(Rewriter& copies, const Node& node, const Tensors& /*inputs*/) {
    if (const auto found = layers_.find(&node); found != layers_.end())
      return is_norm(*found->second.norm) ? forward(copies, found->second, node)
                                          : backward(copies, found->second);
    const auto found = gradients_.find(&node);
    return found != gradients_.end() ? gradient(copies, *found->second, node) : std::nullopt;
  }

 private:
  /// A norm or its backward op, with its neighbours. Each of those may be null.
  struct NormParts {
    const Node* norm;
    const Value* x;  ///< In the backward pass, the cotangent.
    const Value* addend = nullptr;
    const Value* scale = nullptr;
    const Value* bias = nullptr;
  };
  /// The sums of g * x and, if there is one, of g.
  struct GradientSums {
    const Value* g;
    const Value* x;
    const Node* of_scale;
    const Node* of_bias;
    Tensors fused = {};
  };

  /// Whether the node is the end of a chain of elementwise ops, in which it costs nothing.
  [[nodiscard]] bool ends_chain(const Node& node) const {
    return std::ranges::any_of(node.inputs, [&](const Value* input) {
      return input->node->op->has(ir::kElementwise) && !input->node->fixed &&
             input->type.shape == node.output()->type.shape && uses_.only(input) == &node;
    });
  }

  /// A reader of `value` that applies a parameter to it by `op`.
  [[nodiscard]] const Node* applied(const ir::Op& op, const Value* value) const {
    for (const Node* reader : uses_.of(value)) {
      if (reader == nullptr || !reader->is(op) || reader->region != value->node->region) continue;
      const Value* parameter = other_operand(*reader, value);
      if (is_parameter(parameter, value)) return reader;
    }
    return nullptr;
  }

  /// A scale or a shift is the same in each row.
  static bool is_parameter(const Value* parameter, const Value* value) {
    return passes::broadcasts_to(parameter, value) && parameter->type.is_static() &&
           !parameter->type.shape->empty() &&
           product(*parameter->type.shape) == parameter->type.shape->back() && parameter != value;
  }

  void find_layer(const Node& norm) {
    NormParts parts{&norm, norm.inputs[0]};
    const Node* last = &norm;
    if (const Match sum = Match(parts.x).as(ops::kAdd);
        sum && sum->node->region == norm.region && !ends_chain(*sum->node)) {
      parts.x = sum[0].value();
      parts.addend = sum[1].value();
    }
    if (const Node* scaled = applied(ops::kMultiply, norm.output())) {
      parts.scale = other_operand(*scaled, norm.output());
      last = scaled;
      const Node* shifted = applied(ops::kAdd, scaled->output());
      if (shifted != nullptr && uses_.only(scaled->output()) == shifted) {
        parts.bias = other_operand(*shifted, scaled->output());
        last = shifted;
      }
    }
    if (parts.addend != nullptr || parts.scale != nullptr) layers_[last] = parts;
  }

  void find_backward(const Node& norm) {
    NormParts parts{&norm, norm.inputs[2]};
    const Node* last = &norm;
    const Match scaled = Match(parts.x).as(ops::kMultiply);
    for (const size_t side : {1, 0}) {
      if (!scaled || uses_.only(scaled.value()) != &norm || parts.scale != nullptr ||
          !is_parameter(scaled[side].value(), norm.output())) {
        continue;
      }
      parts.scale = scaled[side].value();
      parts.x = scaled[1 - side].value();
    }
    const Node* sum = uses_.only(norm.output());
    if (sum != nullptr && sum->is(ops::kAdd) && !layers_.contains(sum)) {
      parts.addend = other_operand(*sum, norm.output());
      last = sum;
    }
    if (parts.addend != nullptr || parts.scale != nullptr) layers_[last] = parts;
  }

  void find_gradients(const Node& of_scale) {
    const Match terms = Match(of_scale.inputs[0]).as(ops::kMultiply);
    if (!terms || uses_.only(terms.value()) != &of_scale) return;
    const auto sums = std::make_shared<GradientSums>(
        GradientSums{terms[0].value(), terms[1].value(), &of_scale, nullptr});
    for (const size_t side : {0, 1}) {
      const Value* g = terms[side].value();
      const Value* x = terms[1 - side].value();
      for (const Node* reader : uses_.of(g)) {
        if (reader == nullptr || reader->region != of_scale.region || reader->outputs.empty() ||
            summed_shape(*reader) != summed_shape(of_scale) || gradients_.contains(reader) ||
            sums->of_bias != nullptr || !covers(g, x)) {
          continue;
        }
        *sums = {g, x, &of_scale, reader};
        gradients_[reader] = sums;
      }
    }
    if (sums->of_bias != nullptr || !ends_chain(*terms->node)) gradients_[&of_scale] = sums;
  }

  /// Whether g * x is sure to have the shape of `g`. Lengths may be unknown, but the cotangent of a
  /// norm has the shape of its result.
  [[nodiscard]] bool covers(const Value* g, const Value* x) const {
    const auto is_its_backward = [&](const Node* reader) {
      if (reader == nullptr || !is_norm_backward(*reader) || reader->inputs[0] != x) return false;
      const Match scaled = Match(reader->inputs[2]).as(ops::kMultiply);
      return (scaled[0].same(g) && is_parameter(scaled[1].value(), g)) ||
             (scaled[1].same(g) && is_parameter(scaled[0].value(), g));
    };
    return passes::broadcasts_to(x, g) || std::ranges::any_of(uses_.of(x), is_its_backward);
  }

  static void append_given(Rewriter& copies, std::initializer_list<const Value*> values,
                           Tensors& operands) {
    for (const Value* value : values) {
      if (value != nullptr) operands.push_back(copies[value]);
    }
  }

  Tensors forward(Rewriter& copies, const NormParts& parts, const Node& last) const {
    const Value* normal = parts.norm->output();
    const Value* total = parts.norm->inputs[0];
    const bool keeps_normal = parts.scale != nullptr && uses_.of(normal).size() > 1;
    const bool keeps_total = parts.addend != nullptr && uses_.of(total).size() > 1;
    Tensors operands;
    append_given(copies, {parts.x, parts.addend, parts.scale, parts.bias}, operands);
    const Tensors results =
        ops::kNormLayer.apply(operands, {{"epsilon", parts.norm->attributes.get<double>("epsilon")},
                                         {"centers", parts.norm->is(ops::kStandardize)},
                                         {"addend", parts.addend != nullptr},
                                         {"scale", parts.scale != nullptr},
                                         {"bias", parts.bias != nullptr},
                                         {"keeps_normal", keeps_normal},
                                         {"keeps_total", keeps_total}});
    copies.replace(&parts.norm->outputs[1], results[1]);
    if (keeps_normal) copies.replace(normal, results[2]);
    if (keeps_total) copies.replace(total, results.back());
    return {results.begin(), results.begin() + std::ssize(last.outputs)};
  }

  static Tensors backward(Rewriter& copies, const NormParts& parts) {
    const Node& norm = *parts.norm;
    Tensors operands;
    append_given(copies, {norm.inputs[0], norm.inputs[1], parts.x, parts.scale, parts.addend},
                 operands);
    return ops::kNormLayerBackward.apply(operands, {{"centers", norm.is(ops::kStandardizeBackward)},
                                                    {"scale", parts.scale != nullptr},
                                                    {"addend", parts.addend != nullptr}});
  }

  static std::optional<Tensors> gradient(Rewriter& copies, GradientSums& sums, const Node& node) {
    if (!copies.reached(sums.x)) return std::nullopt;
    if (sums.fused.empty()) {
      sums.fused = ops::kScaleGradients.apply({copies[sums.g], copies[sums.x]},
                                              {{"shape", *node.output()->type.shape}});
    }
    return Tensors{sums.fused[&node == sums.of_scale ? 0 : 1]};
  }

  passes::Uses uses_;
  std::unordered_map<const Node*, NormParts> layers_;  ///< By their last node.
  std::unordered_map<const Node*, std::shared_ptr<GradientSums>> gradients_;
};

}  // namespace

passes::Program fuse_norms(const passes::Program& program) {
  NormFusion fusion(program->root());
  if (fusion.empty()) return program;
  return passes::rewrite(program, std::bind_front(&NormFusion::fuse, &fusion));
}

}  // namespace pullback::gpu
