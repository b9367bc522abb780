#include "transform/fold_weights.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "analysis/stored_loss.h"
#include "analysis/views.h"
#include "graph/access.h"
#include "pullback/ops/elementwise.h"
#include "pullback/ops/nn.h"
#include "pullback/ops/shape.h"
#include "pullback/state.h"

namespace pullback::transform {
namespace {

using dataset::ColumnScaling;
using ir::Node;
using ir::Value;

/// x @ weight + bias, whose stored values nothing else reads.
struct DenseLayer {
  const Value* weight = nullptr;
  bool transposed = false;
  const Value* bias = nullptr;

  [[nodiscard]] int64_t length(size_t axis) const {
    return (*weight->type.shape)[transposed ? 1 - axis : axis];
  }
};

/// Whether a node gives the elements of its first input, in their order.
bool keeps_elements(const Node& node) {
  if (node.is(ops::kAstype))
    return node.inputs[0]->type.differentiable() && node.output()->type.differentiable();
  return node.is(ops::kIdentity, ops::kIdleDropout, ops::kEnsureShape, ops::kReadVariable,
                 ops::kReshape, ops::kSqueeze, ops::kExpandDims);
}

class LayerFinder {
 public:
  explicit LayerFinder(ir::Module& module) : outputs_(module.outputs()) {
    // A file's own loss should compare the unscaled output with its labels.
    if (const std::optional<analysis::StoredLoss> loss = analysis::StoredLoss::of(module)) {
      for (const Value* part : loss->parts()) std::erase(outputs_, part);
    }
    for_each_nested(schedule(module.root(), outputs_), [&](const Node& node) {
      if (analysis::reads_only_shape(node)) return;
      for (const Value* input : node.inputs) readers_[input].push_back(&node);
      for (const Value* capture : node.captures) readers_[capture].push_back(&node);
    });
  }

  /// The layer that alone reads `input`.
  [[nodiscard]] std::optional<DenseLayer> after(const Value* input) const {
    const Node* node = next(input);
    return node != nullptr && node->inputs[0] == input ? layer_at(*node) : std::nullopt;
  }

  /// The layer that gives `output` and nothing else. A ReLU may follow it, if `rectified` allows.
  [[nodiscard]] std::optional<DenseLayer> before(const Value* output, bool rectified) const {
    if (readers_.contains(output)) return {};
    for (const Node* node = output->node;; node = output->node) {
      if (node->is(ops::kMatmul)) return layer_at(*node);
      if (!keeps_elements(*node) && !node->is(ops::kAdd) && !(rectified && node->is(ops::kRelu)))
        return {};
      const bool bias_first = node->is(ops::kAdd) && stored(node->inputs[0]) != nullptr;
      if (node->is(ops::kAdd) &&
          !analysis::behind_views(node->inputs[bias_first ? 1 : 0])->node->is(ops::kMatmul))
        return {};
      output = node->inputs[bias_first ? 1 : 0];
      if (only_reader(output) == nullptr) return {};
    }
  }

 private:
  [[nodiscard]] const Node* only_reader(const Value* value) const {
    const auto found = readers_.find(value);
    const bool once = found != readers_.end() && found->second.size() == 1;
    return once && std::ranges::count(outputs_, value) == 0 ? found->second[0] : nullptr;
  }

  /// The only node that computes with `value`, which becomes that node's operand.
  const Node* next(const Value*& value) const {
    const Node* node = only_reader(value);
    while (node != nullptr && keeps_elements(*node) && only_reader(node->output()) != nullptr)
      node = only_reader(value = node->output());
    return node;
  }

  /// The float32 or float64 weight that only `value` shows, or null.
  const Value* stored(const Value* value, bool* transposed = nullptr) const {
    for (; only_reader(value) != nullptr; value = value->node->inputs[0]) {
      const Node& node = *value->node;
      if (node.is(ops::kStored)) {
        const DType dtype = value->type.dtype;
        const bool wide = dtype == DType::kFloat32 || dtype == DType::kFloat64;
        return wide && value->type.is_static() ? value : nullptr;
      }
      if (transposed != nullptr && node.is(ops::kTranspose) &&
          node.inputs[1]->content == Dims{1, 0}) {
        *transposed = !*transposed;
      } else if (!keeps_elements(node) || (transposed != nullptr && node.is(ops::kReshape))) {
        break;
      }
    }
    return nullptr;
  }

  [[nodiscard]] std::optional<DenseLayer> layer_at(const Node& product_node) const {
    if (!product_node.is(ops::kMatmul)) return {};
    DenseLayer layer;
    layer.weight = stored(product_node.inputs[1], &layer.transposed);
    if (layer.weight == nullptr || layer.weight->type.shape->size() != 2) return {};
    const Value* result = product_node.output();
    const Node* sum = next(result);
    if (sum == nullptr || !sum->is(ops::kAdd)) return layer;
    const Value* term = sum->inputs[sum->inputs[0] == result ? 1 : 0];
    layer.bias = stored(term);
    const bool fits = layer.bias != nullptr && term->type.is_static() &&
                      product(*term->type.shape) == layer.length(1) &&
                      (term->type.shape->empty() || term->type.shape->back() == layer.length(1));
    return fits ? std::optional(layer) : std::nullopt;
  }

  ir::Values outputs_;
  std::unordered_map<const Value*, std::vector<const Node*>> readers_;
};

bool only_stretches(const ColumnScaling& scaling) {
  return std::ranges::all_of(scaling.offsets, [](double offset) { return offset == 0; }) &&
         std::ranges::min(scaling.scales) > 0;
}

/// Whether a column's offset dwarfs its spread, as a time stamp's does. A first layer would then
/// sum large terms that cancel, and lose the digits that matter.
bool cancels(const ColumnScaling& scaling, DType dtype) {
  const double most = dtype == DType::kFloat32 ? 1e3 : 1e11;
  for (size_t i = 0; i < scaling.scales.size(); ++i) {
    if (std::abs(scaling.offsets[i]) > most * std::abs(scaling.scales[i])) return true;
  }
  return false;
}

Tensor as_tensor(const std::vector<double>& numbers) {
  return ir::wrap(Array::from(numbers.data(), DType::kFloat64, {std::ssize(numbers)}));
}

void fold(const DenseLayer& layer, const ColumnScaling& scaling, bool is_input) {
  const auto read = [](const Value* value) {
    return astype(get_value(ir::wrap(value)), DType::kFloat64);
  };
  const auto write = [](const Value* value, const Tensor& numbers) {
    set_value(ir::wrap(value),
              astype(reshape(numbers, value->type.shape->to_vector()), value->type.dtype));
  };
  const Tensor offsets = as_tensor(scaling.offsets);
  const Tensor scales = as_tensor(scaling.scales);
  Tensor weight = layer.transposed ? transpose(read(layer.weight)) : read(layer.weight);
  weight = is_input ? weight / expand_dims(scales, 1) : weight * scales;
  write(layer.weight, layer.transposed ? transpose(weight) : weight);
  if (layer.bias == nullptr) return;
  // The bias makes up for the weight as it was rounded.
  weight = layer.transposed ? transpose(read(layer.weight)) : read(layer.weight);
  const Tensor bias = ravel(read(layer.bias));
  write(layer.bias, is_input ? bias - matmul(offsets, weight) : bias * scales + offsets);
}

bool fold_all(Graph& graph, const dataset::ModelScaling& scaling) {
  ir::Module& module = *ir::module_of(graph);
  const LayerFinder finder(module);
  std::vector<std::tuple<DenseLayer, const ColumnScaling*, bool>> changes;
  for (const bool is_input : {true, false}) {
    for (const auto& [name, columns] : is_input ? scaling.inputs : scaling.outputs) {
      const Value* value = module.find(name);
      if (value == nullptr) return false;
      const std::optional<DenseLayer> layer =
          is_input ? finder.after(value) : finder.before(value, only_stretches(columns));
      if (!layer || layer->length(is_input ? 0 : 1) != std::ssize(columns.scales) ||
          (layer->bias == nullptr && !only_stretches(columns))) {
        return false;
      }
      changes.emplace_back(*layer, &columns, is_input);
    }
  }
  for (const auto& [layer, columns, is_input] : changes) fold(layer, *columns, is_input);
  return true;
}

}  // namespace

bool fold_into_weights(Graph& graph, const dataset::ModelScaling& scaling) {
  const ir::Module& module = *ir::module_of(graph);
  const auto loses_digits = [&](const auto& entry) {
    return cancels(entry.second, module.at(entry.first)->type.dtype);
  };
  return std::ranges::none_of(scaling.inputs, loses_digits) && fold_all(graph, scaling);
}

bool unfold_from_weights(Graph& graph, dataset::ModelScaling scaling) {
  for (auto* side : {&scaling.inputs, &scaling.outputs}) {
    for (auto& [name, columns] : *side) {
      for (size_t i = 0; i < columns.scales.size(); ++i) {
        columns.offsets[i] /= -columns.scales[i];
        columns.scales[i] = 1 / columns.scales[i];
      }
    }
  }
  return fold_all(graph, scaling);
}

}  // namespace pullback::transform
