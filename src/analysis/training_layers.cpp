#include "analysis/training_layers.h"

#include <algorithm>

#include "analysis/queries.h"
#include "analysis/views.h"
#include "data/text.h"
#include "graph/all_ops.h"
#include "graph/builder.h"
#include "ops/batch_norm.h"
#include "passes/match.h"

namespace pullback::analysis {
namespace {

using ir::Node;
using ir::Value;
using passes::Match;

/// ONNX defines the running variance as biased. But PyTorch and TensorFlow's fused op correct it,
/// and a model's statistics should go on as they began.
bool corrects_variance(const Node& node) {
  if (foreign_op(node).starts_with("FusedBatchNorm")) return true;
  const std::shared_ptr<const ir::Source> source = node.region->module->source;
  return source && source->description().find("from pytorch") != std::string::npos;
}

std::optional<double> single_number(Match value) {
  const Value* stored = stored_behind(value.value());
  if (stored == nullptr || !is_single(stored)) return value.number();
  return stored->node->region->module->read(*ir::slot_of(stored)).item();
}

/// The one axis along which `factor` varies, counted from the end.
std::optional<int64_t> channel_axis(const Value* factor) {
  if (!factor->type.is_static() || factor->type.shape->empty()) return std::nullopt;
  const Dims& shape = *factor->type.shape;
  for (size_t i = shape.size(); i-- > 0;) {
    if (shape[i] == product(shape)) return static_cast<int64_t>(i) - std::ssize(shape);
  }
  return std::nullopt;
}

/// `x * factor + (bias - mean * factor)`, with `factor = rsqrt(variance + epsilon) * scale`.
std::optional<BatchNormLayer> spelled_out(const Node& node) {
  const Match scaled = Match(node.inputs[0]).as(ops::kMultiply);
  const Match factor = scaled[1];
  const Match with_scale = factor.as(ops::kMultiply);
  const Match inverse = (with_scale ? with_scale[0] : factor).as(ops::kDivide);
  const Match spread = inverse[1].as(ops::kSqrt)[0].as(ops::kAdd);
  const Match with_bias = Match(node.inputs[1]).as(ops::kSubtract);
  const Match shift = (with_bias ? with_bias[1] : node.inputs[1]).as(ops::kMultiply);
  if (!spread || !inverse[0].equals(1) || !shift[1].same(factor)) return std::nullopt;
  const Match mean = with_bias ? shift[0] : shift[0].as(ops::kNegative)[0];
  const std::optional<double> epsilon = single_number(spread[1]);
  const std::optional<int64_t> axis = channel_axis(factor.value());
  if (!epsilon || !axis) return std::nullopt;
  return BatchNormLayer{.node = &node,
                        .input = scaled[0].value(),
                        .axis = *axis,
                        .scale = with_scale[1].value(),
                        .bias = with_bias[0].value(),
                        .mean = mean.value(),
                        .variance = spread[0].value(),
                        .epsilon = *epsilon,
                        .momentum = ops::kUsualMomentum,
                        .is_unbiased = false};
}

/// An ONNX norm that was exported in training mode has the batch's statistics as its operands. The
/// stored ones go only into its other outputs, times the momentum: the mean, then the variance.
void find_running_statistics(BatchNormLayer& layer) {
  ir::Values found;
  for (const Node* node : layer.node->region->module->nodes()) {
    if (node->origin == layer.node->origin && node->is(ops::kMultiply) &&
        stored_behind(node->inputs[0]) != nullptr)
      found.push_back(node->inputs[0]);
  }
  if (found.size() != 2) return;
  layer.mean = found[0];
  layer.variance = found[1];
}

/// Whether `value` is stored or fed, rather than computed from data or drawn.
bool is_flag(const Value* value) {
  while (is_view(*value->node) || value->node->is(ops::kOverridable, ops::kReadVariable))
    value = value->node->inputs[0];
  return value->node->is(ops::kStored, ops::kLiteral, ops::kPlaceholder);
}

/// TensorFlow has no op for dropout, but gives that name to the scope of its nodes.
bool draws_for_dropout(const ir::Region& arm) {
  return std::ranges::any_of(schedule(arm), [](const Node* node) {
    return node->is(ops::kRandomKey) && node->origin &&
           data::fold_case(node->origin->node + node->origin->op).find("dropout") !=
               std::string::npos;
  });
}

bool only_passes_on(const ir::Region& arm) {
  return std::ranges::all_of(arm.results, [&](const Value* result) {
    return !result->type.differentiable() || behind_views(result)->node->region != &arm;
  });
}

}  // namespace

const Value* stored_behind(const Value* value) {
  while (value != nullptr && !value->node->is(ops::kStored)) {
    const Node& node = *value->node;
    const bool keeps_order =
        node.op->has(ir::kReshapes) ||
        node.is(ops::kIdentity, ops::kEnsureShape, ops::kAstype, ops::kReadVariable);
    value = keeps_order ? node.inputs[0] : nullptr;
  }
  return value;
}

std::optional<BatchNormLayer> batch_norm_at(const Node& node) {
  std::optional<BatchNormLayer> layer;
  if (node.is(ops::kBatchNorm)) {
    layer = {.node = &node,
             .input = node.inputs[0],
             .axis = 1,
             .scale = node.inputs[1],
             .bias = node.inputs[2],
             .mean = node.inputs[3],
             .variance = node.inputs[4],
             .epsilon = node.attributes.get<double>("epsilon"),
             .momentum = node.attributes.get<double>("momentum"),
             .is_unbiased = corrects_variance(node)};
    if (stored_behind(layer->mean) == nullptr && foreign_op(node) == "BatchNormalization")
      find_running_statistics(*layer);
  } else if (node.is(ops::kAdd)) {
    layer = spelled_out(node);
  }
  if (!layer) return std::nullopt;
  for (const Value** statistic : {&layer->mean, &layer->variance}) {
    *statistic = stored_behind(*statistic);
    if (*statistic == nullptr || !(*statistic)->type.differentiable()) return std::nullopt;
  }
  return layer;
}

const ir::Region* dropout_arm(const Node& node) {
  if (!node.is(ops::kIf) || !is_flag(node.inputs[0])) return nullptr;
  for (const size_t i : {0, 1}) {
    if (draws_for_dropout(*node.regions[i]) && only_passes_on(*node.regions[1 - i]))
      return node.regions[i];
  }
  return nullptr;
}

bool is_dropout(const Node& node) {
  if (node.is(ops::kIdleDropout) || dropout_arm(node) != nullptr) return true;
  // SameDiff's ops, which are never switched off.
  return node.is(ops::kRandomKey) && foreign_op(node).starts_with("dropout");
}

}  // namespace pullback::analysis
