#include "transform/quantized/weights.h"

#include <algorithm>

#include "analysis/queries.h"
#include "analysis/real_values.h"
#include "graph/access.h"
#include "graph/all_ops.h"
#include "transform/quantized/float_twin.h"

namespace pullback::transform {
namespace {

using ir::Value;

ir::Values with_outputs(const ir::Module& module, ir::Values values) {
  for (const Value* output : module.outputs()) values.push_back(output);
  return values;
}

StoredWeight plain(const analysis::Weight& weight) {
  const ir::Type& type = weight.value->type;
  return {weight, type.is_static() ? product(*type.shape) : kUnknown};
}

/// A loss reads the logits behind an ArgMax.
ir::Values scores_behind(const Tensors& outputs) {
  ir::Values scores;
  for (const Tensor& output : outputs)
    scores.push_back(ir::value_of(analysis::head_of(output).logits));
  return scores;
}

/// The nodes before a quantiser whose levels are computed with in some way that has no float twin.
std::unordered_set<const ir::Node*> before_quantizers(ir::Module& module, const ir::Values& roots) {
  ir::Values levels;
  for (const ir::Node* node : schedule(module.root(), roots)) {
    if (node->op->has(ir::kQuantizes)) levels.push_back(node->output());
  }
  const std::vector<const ir::Node*> nodes = schedule(module.root(), levels);
  return {nodes.begin(), nodes.end()};
}

std::vector<StoredWeight> weights_behind(ir::Module& module, const ir::Values& outputs) {
  const std::vector<analysis::Weight> floats = analysis::classify_weights(module, outputs);
  const analysis::Quantization found(module, with_outputs(module, outputs));
  std::map<const Value*, StoredWeight> weights;
  for (const analysis::Weight& weight : floats) weights.emplace(weight.value, plain(weight));
  if (!found.empty() && !outputs.empty()) {
    TwinOptions options{TwinOptions::kSurvey, outputs, {}};
    for (const auto& entry : weights) options.trained.insert(entry.first);
    ir::ValueSet quantized;
    for (const auto& [levels, weight] : found.weights) {
      options.trained.insert(weight.stored);
      if (!weight.is_exposed) quantized.insert(weight.stored);
    }
    const FloatTwin twin(module, found, options);
    std::unordered_map<const Value*, const Value*> originals;
    for (const auto& [original, copy] : twin.stored) originals[ir::value_of(copy)] = original;
    ir::Values results;
    for (const Tensor& result : twin.results) results.push_back(ir::value_of(result));
    const ir::Values scores = scores_behind(twin.results);
    const auto cut_off = before_quantizers(*twin.module, scores);
    // The floats that the twin does not read are scales, or zero points.
    for (auto& [value, weight] : weights) {
      if (weight.role != "variable" && !quantized.contains(value))
        weight = plain({value, "quantiser scale", false, "it multiplies integers"});
    }
    const std::vector<analysis::Weight> judged = analysis::classify_weights(*twin.module, results);
    ir::Values values;
    for (const analysis::Weight& weight : judged) values.push_back(weight.value);
    const std::vector<const ir::Node*> cuts = analysis::cutting_nodes(scores, values);
    for (size_t i = 0; i < judged.size(); ++i) {
      const analysis::Weight& in_twin = judged[i];
      if (!originals.contains(in_twin.value)) continue;
      StoredWeight weight = plain(in_twin);
      weight.value = originals.at(in_twin.value);
      weight.is_quantized = quantized.contains(weight.value);
      if (weight.trainable && (cuts[i] != nullptr || cut_off.contains(in_twin.value->node))) {
        weight.is_cut_off = true;
        weight.trainable = false;
        weight.reason = "no gradient passes the ops on integers behind it";
      }
      weights.insert_or_assign(weight.value, weight);
    }
  }
  std::vector<StoredWeight> all;
  for (const auto& entry : weights) all.push_back(entry.second);
  std::ranges::sort(all, {}, [](const StoredWeight& weight) { return weight.value->node->id; });
  return all;
}

}  // namespace

std::vector<StoredWeight> all_weights(ir::Module& module, const ir::Values& outputs) {
  ir::Values reals;
  for (const Value* output : outputs) reals.push_back(analysis::real_value(output));
  return weights_behind(module, reals);
}

std::optional<Graph> with_float_parameters(const Graph& graph, const Value* output) {
  ir::Module& module = *ir::module_of(graph);
  const analysis::Quantization found(module, with_outputs(module, {output}));
  if (found.weights.empty()) return std::nullopt;
  TwinOptions options{TwinOptions::kGradient, {output}, {}};
  bool has_levels = false;
  for (const StoredWeight& weight : all_weights(module, {output})) {
    if (weight.trainable) options.trained.insert(weight.value);
    has_levels |= weight.trainable && weight.is_quantized;
  }
  if (!has_levels) return std::nullopt;
  return ir::wrap(FloatTwin(module, found, options).module);
}

}  // namespace pullback::transform
