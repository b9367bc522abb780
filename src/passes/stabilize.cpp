// Exporters write some functions as arithmetic that overflows, or whose chain rule meets 0 *
// infinity, where the function itself is finite. This pass puts stable forms in their place.
//
// It changes answers, so it runs first in every plan. For the same reason no pattern asks for a
// shape or for the value of a constant, which only some plans know.
#include <algorithm>

#include "graph/all_ops.h"
#include "ops/rules.h"
#include "passes/match.h"
#include "passes/passes.h"
#include "pullback/grad.h"
#include "pullback/ops/math.h"
#include "pullback/ops/nn.h"

namespace pullback::passes {
namespace {

using ir::Node;
using ir::Rewriter;

/// Whether the op only copies or rearranges the elements of its first operand.
bool rearranges(Match value) {
  return value && (value->node->op->has(ir::kRearranges) || value.as(ops::kBroadcastTo));
}

Match without_identities(Match value) {
  while (value.as(ops::kIdentity)) value = value[0];
  return value;
}

/// Whether `value` is a sum of squares or other powers, or a multiple of one, within `depth` ops.
bool is_sum_of_powers(Match value, bool is_summed = false, int depth = 12) {
  if (depth == 0) return false;
  const auto operand_is = [&](size_t i) {
    return is_sum_of_powers(value[i], is_summed, depth - 1);
  };
  if (value.as(ops::kSum, ops::kMean)) return is_sum_of_powers(value[0], true, depth - 1);
  if (value.as(ops::kPower)) return is_summed;
  if (value.as(ops::kMultiply))
    return (is_summed && value[0].same(value[1])) || operand_is(0) || operand_is(1);
  // Many distances at once are one product, |a|^2 - 2 a.b + |b|^2, which is clamped at 0.
  if (value.as(ops::kMaximum)) return value[0].as(ops::kMatmul) || value[1].as(ops::kMatmul);
  return (rearranges(value) || value.as(ops::kAstype, ops::kDivide, ops::kWatch)) && operand_is(0);
}

/// Whether this is the root that ends a norm, a distance or a standard deviation.
bool is_norm(Match y) { return y.as(ops::kSqrt, ops::kPower) && is_sum_of_powers(y[0]); }

/// The same root, whose infinite slope at 0 is replaced by the subgradient 0, as in PyTorch.
Tensor stable_norm(const Node& root, Tensors inputs) {
  Tensor is_corner = equal(inputs[0], 0);
  if (root.is(ops::kPower)) is_corner = is_corner & (inputs[1] > 0) & (inputs[1] < 1);
  inputs[0] = where(is_corner, 1, inputs[0]);
  return where(is_corner, 0, (*root.op)(inputs, root.attributes));
}

/// The quotient of atan(y / x), which is the core of an exported atan2.
Match slope_of(Match angle) {
  return angle.as(ops::kAtan) ? without_identities(angle[0]).as(ops::kDivide) : Match();
}

/// `angle`, which is atan(y / x), with derivatives that are finite at x = 0, and 0 at the origin.
Tensor stable_angle(const Tensor& angle, const Tensor& y, const Tensor& x) {
  // atan(y / x) and -atan(x / y) differ by a constant, and one of the quotients is at most 1.
  const Tensor is_steep = abs(y) > abs(x);
  const Tensor larger = where(is_steep, y, x);
  const Tensor is_origin = equal(larger, 0);
  const Tensor smaller = where(is_origin, 0, where(is_steep, -x, y));
  const Tensor gentle = atan(smaller / where(is_origin, 1, larger));
  return stop_gradient(angle) - (stop_gradient(gentle) - gentle);
}

/// Whether this is a single number that no gradient is taken by.
bool is_constant(Match value) {
  value = without_identities(value);
  return (value.as(ops::kStored) || value.number()) && value->type.is_static() &&
         product(*value->type.shape) == 1;
}

/// `stable` if `constant` is 1, and otherwise the log of `form(x)`.
Tensor if_one(const Tensor& constant, const Tensor& stable, const Tensor& x,
              FunctionRef<Tensor(const Tensor&)> form) {
  // The arm that is not chosen must stay finite, or its zero cotangent would become NaN.
  const Tensor is_one = equal(constant, 1);
  return where(is_one, stable, log(form(where(is_one, 0, x))));
}

/// The log of `value` without forming it, if it is made of exponentials; or else undefined.
Tensor stable_log(Rewriter& copies, Match value) {
  const auto copy = [&](Match x) { return copies[x.value()]; };
  if (value.as(ops::kSigmoid)) return log_sigmoid(copy(value[0]));
  if (value.as(ops::kSoftmax))
    return log_softmax(copy(value[0]), value->node->attributes.integer("axis"));
  if (value.as(ops::kSubtract)[1].as(ops::kSigmoid) && is_constant(value[0])) {
    const Tensor constant = copy(value[0]);
    const Tensor x = copy(value[1][0]);
    return if_one(constant, log_sigmoid(-x), x,
                  [&](const Tensor& z) { return constant - sigmoid(z); });
  }
  for (const size_t side : {0, 1}) {
    const Match exponent = value.as(ops::kAdd)[side].as(ops::kExp)[0];
    if (!exponent) continue;
    const Match other = value[1 - side];
    const Tensor x = copy(exponent);
    if (other.as(ops::kExp)) return logaddexp(x, copy(other[0]));
    if (is_constant(other))
      return if_one(copy(other), softplus(x), x,
                    [&](const Tensor& z) { return copy(other) + exp(z); });
  }
  return {};
}

/// The same for a value that may have been rearranged since, as a softmax of an old opset is.
Tensor rearranged_log(Rewriter& copies, Match value) {
  std::vector<const Node*> moves;
  for (; rearranges(value); value = value[0]) moves.push_back(value->node);
  Tensor result = stable_log(copies, value);
  for (; result.defined() && !moves.empty(); moves.pop_back()) {
    Tensors inputs = copies[moves.back()->inputs];
    inputs[0] = result;
    result = (*moves.back()->op)(inputs, moves.back()->attributes);
  }
  return result;
}

}  // namespace

Program stabilize(const Program& program) {
  // Roots and angles keep their values, so a program without gradients need not pay for them.
  const bool differentiates =
      any_node(program, [](const Node& node) { return node.is(ops::kGradient); });
  const auto may_be_unstable = [&](const Node& node) {
    if (node.outputs.size() != 1 || !is_float(node.output()->type.dtype)) return false;
    return node.is(ops::kLog) ||
           (differentiates && (is_norm(node.output()) || slope_of(node.output())));
  };
  if (!any_node(program, may_be_unstable)) return program;
  return rewrite(
      program,
      [&](Rewriter& copies, const Node& node, const Tensors& inputs) -> std::optional<Tensors> {
        if (!may_be_unstable(node)) return std::nullopt;
        if (const Match slope = slope_of(node.output())) {
          return Tensors{
              stable_angle(atan(inputs[0]), copies[slope[0].value()], copies[slope[1].value()])};
        }
        const Tensor stable =
            node.is(ops::kLog) ? rearranged_log(copies, node.inputs[0]) : stable_norm(node, inputs);
        return stable.defined() ? std::optional(Tensors{stable}) : std::nullopt;
      });
}

}  // namespace pullback::passes
