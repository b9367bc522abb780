#include <algorithm>
#include <cmath>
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
#include "transform/subgraph.h"

namespace pullback {
namespace {

using ir::Node;
using ir::Value;

/// The stored matrix that a dense layer multiplies by, and whether it is transposed on the way.
std::pair<const Value*, bool> dense_weight(const Node& node) {
  if (!node.is(ops::kMatmul)) return {};
  bool transposed = false;
  const Value* value = node.inputs[1];
  for (; ir::slot_of(value) == nullptr; value = value->node->inputs[0]) {
    if (value->node->is(ops::kTranspose) && value->node->inputs[1]->content == Dims{1, 0}) {
      transposed = !transposed;
    } else if (!value->node->is(ops::kIdentity) && !value->node->is(ops::kReadVariable)) {
      return {};
    }
  }
  const bool matrix = value->type.is_static() && value->type.shape->size() == 2;
  return {matrix ? value : nullptr, transposed};
}

/// Those of `weights` that only dense layers read, either all transposed or none, with that flag.
std::map<const Value*, bool> adaptable(ir::Module& module, const ir::Values& weights,
                                       int64_t rank) {
  std::map<const Value*, bool> found;
  ir::Values refused;
  for_each_nested(schedule(module.root(), module.outputs()), [&](const Node& node) {
    const auto [weight, transposed] = dense_weight(node);
    if (weight != nullptr && found.emplace(weight, transposed).first->second != transposed)
      refused.push_back(weight);
    if (analysis::reads_only_shape(node) || analysis::is_view(node)) return;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (weight == nullptr || i != 1) refused.push_back(analysis::behind_views(node.inputs[i]));
    }
  });
  std::erase_if(found, [&](const auto& entry) {
    return std::ranges::count(refused, entry.first) > 0 ||
           std::ranges::count(weights, entry.first) == 0 ||
           std::ranges::min(*entry.first->type.shape) <= rank;
  });
  return found;
}

/// Uniform within 1 / sqrt(rows), as PyTorch starts a linear layer.
Array random_matrix(const Dims& shape, DType dtype, std::uint64_t seed) {
  const Array values = Array::empty(DType::kFloat64, shape);
  for (int64_t i = 0; i < values.size(); ++i) {
    const double unit = data::unit_interval(data::mix({seed, static_cast<std::uint64_t>(i)}));
    values.as<double>()[i] = (2 * unit - 1) / std::sqrt(shape[0]);
  }
  return clone(values, dtype);
}

}  // namespace

struct Lora::State {
  struct Adapter {
    bool transposed = false;
    Tensor a;
    Tensor b;
  };

  std::shared_ptr<ir::Module> original;
  std::shared_ptr<ir::Module> adapted;
  double scale = 0;
  /// Both are keyed by the original graph's values.
  std::map<const Value*, Adapter> adapters;
  std::vector<std::pair<const Value*, const Value*>> stored;
  Tensors parameters;
};

Lora::Lora(const Graph& graph, int64_t rank, const LoraOptions& options)
    : state_(std::make_shared<State>()) {
  if (rank < 1) fail("LoRA needs a rank of 1 or more, not {}", rank);
  State& state = *state_;
  state.original = ir::module_of(graph);
  state.scale = options.alpha ? *options.alpha / static_cast<double>(rank) : 2;
  ir::Module& source = *state.original;
  ir::Values weights;
  for (const Tensor& weight : options.weights ? *options.weights : graph.parameters())
    weights.push_back(ir::value_of(weight));
  const std::map<const Value*, bool> chosen = adaptable(source, weights, rank);
  if (chosen.empty())
    fail("LoRA finds no dense layer whose weight has both sides above the rank {}", rank);

  const auto adapt = [&](ir::Rewriter& rewriter, const Node& node,
                         const Tensors& inputs) -> std::optional<Tensors> {
    const Value* weight = dense_weight(node).first;
    if (!chosen.contains(weight)) return std::nullopt;
    State::Adapter& adapter = state.adapters[weight];
    if (!adapter.a.defined()) {
      const ir::Slot& slot = *ir::slot_of(weight);
      const auto add = [&](Array value, const char* suffix) {
        const std::string name =
            (source.name_of(weight).empty() ? slot.key : source.name_of(weight)) + suffix;
        state.parameters.push_back(
            transform::add_weight(rewriter.target(), std::move(value), name, slot.variable));
        return state.parameters.back();
      };
      const DType dtype = weight->type.dtype;
      const std::uint64_t seed = data::mix({options.seed, state.parameters.size()});
      adapter = {chosen.at(weight),
                 add(random_matrix({inputs[1].dim(0), rank}, dtype, seed), ".lora_a"),
                 add(Array::zeros(dtype, {rank, inputs[1].dim(1)}), ".lora_b")};
    }
    return Tensors{matmul(inputs[0], inputs[1]) +
                   matmul(matmul(inputs[0], adapter.a) * state.scale, adapter.b)};
  };
  const ir::Values results = source.outputs();
  ir::Values roots = results;
  for (const Value* input : source.inputs()) roots.push_back(input);
  transform::Subgraph subgraph(source, roots, adapt);
  subgraph.keep_names();
  ir::Values outputs;
  for (const Tensor& output : subgraph.copies[results]) outputs.push_back(ir::value_of(output));
  subgraph.module->set_outputs(outputs);
  ir::mark_restructured(*subgraph.module);
  // For checkpoints, whose thin matrices mean something else at another scale.
  ir::set_metadata(*subgraph.module, "pullback.lora_scale", fmt::format("{}", state.scale));
  state.adapted = subgraph.module;
  for (const Node* node : source.nodes()) {
    if (node->is(ops::kStored) && subgraph.copies.reached(node->output())) {
      state.stored.emplace_back(node->output(), ir::value_of(subgraph.copies[node->output()]));
    }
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
  for (const auto& [original, copy] : state_->stored) {
    const auto found = state_->adapters.find(original);
    if (found == state_->adapters.end() && !slots.at(ir::slot_of(copy)).modified) continue;
    Tensor weight = read(copy);
    if (found != state_->adapters.end()) {
      const State::Adapter& adapter = found->second;
      const auto wide = [](const Tensor& x) { return astype(x, compute_type(x.dtype())); };
      const Tensor product =
          matmul(wide(read(ir::value_of(adapter.a))), wide(read(ir::value_of(adapter.b)))) *
          state_->scale;
      weight = astype(wide(weight) + (adapter.transposed ? transpose(product) : product),
                      weight.dtype());
    }
    changes.emplace_back(ir::slot_of(original), ir::array_of(weight));
  }
  ir::Module& original = *state_->original;
  const std::scoped_lock lock(original.writer_mutex, original.state_mutex);
  for (auto& [slot, value] : changes) original.store(*slot, std::move(value));
}

}  // namespace pullback
