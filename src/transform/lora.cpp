#include <algorithm>
#include <map>

#include "analysis/views.h"
#include "data/shuffle.h"
#include "graph/all_ops.h"
#include "graph/edited_source.h"
#include "pullback/ops/elementwise.h"
#include "pullback/ops/nn.h"
#include "pullback/ops/shape.h"
#include "pullback/transfer.h"
#include "tensor/convert.h"
#include "tensor/fail.h"
#include "transform/dense_weights.h"
#include "transform/low_rank.h"
#include "transform/subgraph.h"

namespace pullback {
namespace {

using ir::Node;
using ir::Value;

struct Adapter {
  /// What it adds to the weight, in the weight's shape and at least in float32.
  [[nodiscard]] Tensor change(const Tensor& left, const Tensor& right, double scale) const {
    const auto wide = [](const Tensor& x) { return astype(x, compute_type(x.dtype())); };
    Shape lengths;
    Shape inverse(layout.order.size());
    for (const int64_t axis : layout.order) {
      inverse[axis] = std::ssize(lengths);
      lengths.push_back(layout.shape[axis]);
    }
    return transpose(reshape(matmul(wide(left) * scale, wide(right)), lengths), inverse);
  }

  transform::DenseWeight layout;
  transform::LowRank thin;
};

Tensor plus(const Tensor& weight, const Tensor& change) {
  return astype(astype(weight, change.dtype()) + change, weight.dtype());
}

}  // namespace

struct Lora::State {
  /// A stored value of the original graph.
  struct Copied {
    const Value* original;
    const Value* copy;
    std::uint64_t version;  ///< Of the copy, before it was trained.
  };

  Adapter& adapter_for(ir::Module& target, const Value* weight);
  std::optional<Tensors> adapt(ir::Rewriter& rewriter, const Node& node, Tensors inputs);

  std::shared_ptr<ir::Module> original;
  std::shared_ptr<ir::Module> adapted;
  int64_t rank = 0;
  double scale = 0;
  std::uint64_t seed = 0;
  /// Both are keyed by what lies in the original graph.
  std::map<const Value*, Adapter> adapters;
  std::map<const Node*, const Value*> layers;
  std::vector<Copied> stored;
  Tensors parameters;
};

/// The thin matrices are made when they are first needed, so that they come in the layers' order.
Adapter& Lora::State::adapter_for(ir::Module& target, const Value* weight) {
  Adapter& adapter = adapters.at(weight);
  if (adapter.thin.a.defined()) return adapter;
  const ir::Slot& slot = *ir::slot_of(weight);
  const std::string name = original->name_of(weight).empty() ? slot.key : original->name_of(weight);
  adapter.thin = transform::add_low_rank(
      target, name, {adapter.layout.rows, rank, adapter.layout.columns}, weight->type.dtype,
      data::mix({seed, parameters.size()}), slot.variable);
  parameters.insert(parameters.end(), {adapter.thin.a, adapter.thin.b});
  return adapter;
}

std::optional<Tensors> Lora::State::adapt(ir::Rewriter& rewriter, const Node& node,
                                          Tensors inputs) {
  if (node.is(ops::kReadVariable) || analysis::reads_only_shape(node)) return std::nullopt;
  // A weight that is cut up or reshaped on its way gets its change first.
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value* weight = node.inputs[i];
    if (weight->node->is(ops::kReadVariable)) weight = weight->node->inputs[0];
    const auto found = adapters.find(weight);
    if (found == adapters.end() || !found->second.layout.layers.empty()) continue;
    const Adapter& adapter = adapter_for(rewriter.target(), weight);
    inputs[i] = plus(inputs[i], adapter.change(adapter.thin.a, adapter.thin.b, scale));
  }
  const auto layer = layers.find(&node);
  if (layer == layers.end()) return rewriter.copy_node(node, inputs);
  // Beside the layer, the thin matrices cost far less than the weight's own gradient would.
  const Adapter& adapter = adapter_for(rewriter.target(), layer->second);
  return Tensors{matmul(inputs[0], inputs[1]) + adapter.thin.of(inputs[0], scale)};
}

Lora::Lora(const Graph& graph, int64_t rank, const LoraOptions& options)
    : state_(std::make_shared<State>()) {
  if (rank < 1) fail("LoRA needs a rank of 1 or more, not {}", rank);
  State& state = *state_;
  state.original = ir::module_of(graph);
  state.scale = transform::lora_scale(rank, options.alpha);
  ir::Module& source = *state.original;
  state.rank = rank;
  state.seed = options.seed;
  ir::ValueSet weights;
  for (const Tensor& weight : options.weights ? *options.weights : graph.parameters())
    weights.insert(ir::value_of(weight));
  for (const auto& [weight, layout] : transform::dense_weights(source, weights)) {
    if (std::min(layout.rows, layout.columns) <= rank) continue;
    state.adapters[weight].layout = layout;
    for (const Node* layer : layout.layers) state.layers[layer] = weight;
  }
  if (state.adapters.empty())
    fail("LoRA finds no dense layer whose weight has both sides above the rank {}", rank);

  const ir::Values results = source.outputs();
  ir::Values roots = results;
  for (const Value* input : source.inputs()) roots.push_back(input);
  transform::Subgraph subgraph(source, roots, std::bind_front(&State::adapt, &state));
  subgraph.keep_names();
  ir::Values outputs;
  for (const Tensor& output : subgraph.copies[results]) outputs.push_back(ir::value_of(output));
  subgraph.module->set_outputs(outputs);
  ir::mark_restructured(*subgraph.module);
  transform::record_lora_scale(*subgraph.module, state.scale);
  state.adapted = subgraph.module;
  for (const Node* node : source.nodes()) {
    if (!node->is(ops::kStored) || !subgraph.copies.reached(node->output())) continue;
    const Value* copy = ir::value_of(subgraph.copies[node->output()]);
    state.stored.push_back({node->output(), copy, ir::slot_of(copy)->version});
  }
}

Graph Lora::graph() const { return ir::wrap(state_->adapted); }
Tensors Lora::parameters() const { return state_->parameters; }

void Lora::merge() const {
  const ir::SlotCopies slots = state_->adapted->copy_slots();
  const auto read = [&](const Value* value) {
    const ir::Slot& slot = slots.at(ir::slot_of(value));
    return ir::wrap(ir::usable_value(slot, slot.value));
  };
  std::vector<std::pair<ir::Slot*, Array>> changes;
  for (const auto& [original, copy, version] : state_->stored) {
    const auto found = state_->adapters.find(original);
    if (found == state_->adapters.end() && slots.at(ir::slot_of(copy)).version == version) continue;
    Tensor weight = read(copy);
    if (found != state_->adapters.end()) {
      const Adapter& adapter = found->second;
      weight = plus(weight, adapter.change(read(ir::value_of(adapter.thin.a)),
                                           read(ir::value_of(adapter.thin.b)), state_->scale));
    }
    changes.emplace_back(ir::slot_of(original), ir::array_of(weight));
  }
  ir::Module& original = *state_->original;
  const std::scoped_lock lock(original.writer_mutex, original.state_mutex);
  for (auto& [slot, value] : changes) original.store(*slot, std::move(value));
}

}  // namespace pullback
