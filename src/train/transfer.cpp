#include "pullback/transfer.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "data/text.h"
#include "graph/restructured.h"
#include "graph/rewrite.h"
#include "pullback/ops/elementwise.h"
#include "pullback/ops/indexing.h"
#include "pullback/ops/nn.h"
#include "pullback/ops/reduce.h"
#include "pullback/ops/shape.h"
#include "tensor/convert.h"
#include "tensor/fail.h"
#include "train/parameters.h"
#include "train/paths.h"
#include "train/shuffle.h"

namespace pullback {
namespace {

using ir::Node;
using ir::Value;

/// A part of a graph as a graph of its own, whose weights change independently.
class Excerpt {
 public:
  Excerpt(ir::Module& source, const ir::Values& roots, const ir::Rewriter::Rule& rule = {})
      : copies(*module,
               [&](ir::Rewriter& rewriter, const Node& node,
                   const Tensors& inputs) -> std::optional<Tensors> {
                 const ir::Slot* old = ir::slot_of(node.output());
                 if (old == nullptr) return rule ? rule(rewriter, node, inputs) : std::nullopt;
                 std::unique_lock lock(source.state_mutex);
                 const auto slot = std::make_shared<ir::Slot>(*old);
                 lock.unlock();
                 slot->modified = false;
                 return Tensors{ir::stored(*module, slot, node.output()->type, slot->value)};
               }),
        source_(source) {
    module->source = source.source;
    module->label = source.label;
    copies.copy(source.root(), roots);
    for (const Value* input : source.inputs()) {
      if (copies.reached(input)) module->add_input(ir::value_of(copies[input]));
    }
  }

  /// Gives the copies their old names, unless those have been taken since.
  void keep_names() {
    for (const auto& [name, value] : source_.names()) {
      if (copies.reached(value) && module->find(name) == nullptr)
        module->bind(name, ir::value_of(copies[value]));
    }
  }

  const std::shared_ptr<ir::Module> module = std::make_shared<ir::Module>();
  ir::Rewriter copies;

 private:
  ir::Module& source_;
};

/// A weight that is trained like those around it: a variable where they are.
Tensor add_weight(ir::Module& module, Array value, const std::string& name, bool variable) {
  const auto slot = std::make_shared<ir::Slot>();
  slot->key = name;
  slot->variable = slot->trainable = variable;
  const ir::Type type{value.dtype, value.shape};
  return ir::stored(module, slot, type, std::move(value));
}

bool is_stored(const Value* value) { return ir::slot_of(train::behind_views(value)) != nullptr; }

struct Classifier {
  const Value* features = nullptr;  ///< Null if the output comes from no such layer.
  bool convolves = false;
  int64_t width = kUnknown;  ///< Of the features, as the old weight shows it.
};

Classifier find_classifier(const Value* value) {
  // A convolution's scores may still be rectified and averaged, as in SqueezeNet.
  for (bool pooled = false;;) {
    const Node& node = *train::behind_views(value)->node;
    if (node.is("matmul") && !pooled && is_stored(node.inputs[1])) {
      const std::optional<Dims>& weight = node.inputs[1]->type.shape;
      return {node.inputs[0], false, weight ? (*weight)[0] : kUnknown};
    }
    if (node.is("conv")) {
      const std::optional<Dims>& filter = node.inputs[1]->type.shape;
      const bool pointwise = filter && product(filter->sub(2)) == 1 && is_stored(node.inputs[1]);
      return pointwise ? Classifier{node.inputs[0], true, (*filter)[1]} : Classifier();
    }
    const auto is_number = [](const Value* factor) {
      return factor->type.is_static() && product(*factor->type.shape) == 1;
    };
    const auto is_bias = [&](const Value* term) {
      const Node& source = *train::behind_views(term)->node;
      return is_stored(term) ||
             (source.is("multiply") && is_stored(source.inputs[0]) && is_number(source.inputs[1]));
    };
    pooled |= node.is("mean");
    if (node.is("add") && is_bias(node.inputs[0])) {
      value = node.inputs[1];
    } else if ((node.is("add") && is_bias(node.inputs[1])) ||
               (node.is("multiply") && is_number(node.inputs[1])) || node.is("mean") ||
               (node.is("relu") && pooled)) {
      value = node.inputs[0];
    } else {
      return {};
    }
  }
}

const Value* mask_among(ir::Module& module, const ir::Values& inputs) {
  const auto found = std::ranges::find_if(inputs, [&](const Value* input) {
    const std::optional<Dims>& shape = input->type.shape;
    return shape && shape->size() == 2 &&
           data::fold_case(module.name_of(input)).find("mask") != std::string::npos;
  });
  return found == inputs.end() ? nullptr : *found;
}

Tensor pool_tokens(const Tensor& tokens, const Tensor& mask, const std::string& how) {
  if (how == "cls") return take(tokens, 0, 1);
  if (!mask.defined()) return mean(tokens, 1);
  const Tensor weights = expand_dims(astype(mask, tokens.dtype()), -1);
  return sum(tokens * weights, 1) / maximum(sum(weights, 1), 1);
}

int64_t width_of(const Tensor& features, const Tensor& output) {
  if (features.has_rank() && features.rank() >= 2 && features.dim(-1) != kUnknown)
    return features.dim(-1);
  fail("a new head needs to know how many features {} has, but they are {}",
       train::describe(ir::value_of(output)), to_string(ir::type_of(features)));
}

/// The stored matrix that a dense layer multiplies by, and whether it is transposed on the way.
std::pair<const Value*, bool> dense_weight(const Node& node) {
  if (!node.is("matmul")) return {};
  bool transposed = false;
  const Value* value = node.inputs[1];
  for (; ir::slot_of(value) == nullptr; value = value->node->inputs[0]) {
    if (value->node->is("transpose") && value->node->inputs[1]->content == Dims{1, 0}) {
      transposed = !transposed;
    } else if (!value->node->is("identity") && !value->node->is("read_variable")) {
      return {};
    }
  }
  const bool matrix = value->type.is_static() && value->type.shape->size() == 2;
  return {matrix ? value : nullptr, transposed};
}

/// Those of `weights` that nothing but dense layers reads, and that all of those read one way
/// round.
std::map<const Value*, bool> adaptable(ir::Module& module, const ir::Values& weights,
                                       int64_t rank) {
  std::map<const Value*, bool> found;
  ir::Values refused;
  for_each_nested(schedule(module.root(), module.outputs()), [&](const Node& node) {
    const auto [weight, transposed] = dense_weight(node);
    if (weight != nullptr && found.emplace(weight, transposed).first->second != transposed)
      refused.push_back(weight);
    if (node.is("shape_of") || train::behind_views(node.output()) != node.output()) return;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (weight == nullptr || i != 1) refused.push_back(train::behind_views(node.inputs[i]));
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
    const double unit = train::unit_interval(train::mix({seed, static_cast<std::uint64_t>(i)}));
    values.as<double>()[i] = (2 * unit - 1) / std::sqrt(shape[0]);
  }
  return clone(values, dtype);
}

}  // namespace

Graph with_new_head(const Graph& graph, int64_t width, const HeadOptions& options) {
  ir::Module& source = *ir::module_of(graph);
  const Tensor output = options.output.defined() ? options.output : train::default_output(source);
  if (ir::module_of(output) != &source) fail("the output is not a value of the graph");
  if (width < 1) fail("a head needs 1 output or more, not {}", width);
  if (!options.pool.empty() && options.pool != "mean" && options.pool != "cls") {
    fail("pool is \"{}\", but must be \"mean\" or \"cls\"", options.pool);
  }
  const train::Head old = train::head_of(output);
  const Classifier classifier =
      options.pool.empty() ? find_classifier(ir::value_of(old.logits)) : Classifier();
  const bool replaces = classifier.features != nullptr;
  const Value* start = replaces ? classifier.features : ir::value_of(output);
  const std::optional<Dims>& shape = start->type.shape;
  const int64_t rank = shape ? std::ssize(*shape) : 0;
  if (!start->type.differentiable() || (!options.pool.empty() && rank != 3)) {
    fail("a new head needs floats{}, but {} is {}",
         options.pool.empty() ? "" : " of [batch, tokens, features] to pool",
         train::describe(start), to_string(start->type));
  }

  Excerpt excerpt(source, {start});
  Tensor features = excerpt.copies[start];
  const bool planes = replaces ? classifier.convolves : rank > 3;
  // A convolution that gives a score for each place goes on doing so.
  const bool dense = !replaces || !old.logits.has_rank() || old.logits.rank() <= 2 ||
                     product(ir::type_of(old.logits).shape->sub(2)) == 1;
  if (planes) {
    features = dense ? mean(features, arange(2, rank)) : moveaxis(features, 1, -1);
  } else if (!replaces && rank == 3) {
    const Value* mask = mask_among(source, train::needed_inputs(source, {start}));
    features =
        pool_tokens(features, mask != nullptr ? excerpt.copies[mask] : Tensor(), options.pool);
  }

  ir::Module& module = *excerpt.module;
  const ir::Values parameters = train::parameters_of(source, {start, ir::value_of(output)});
  const bool variables = !parameters.empty() && ir::slot_of(parameters[0])->variable;
  const auto zeros = [&](const Dims& lengths, const std::string& name) {
    Tensor weight = add_weight(module, Array::zeros(features.dtype(), lengths), name, variables);
    module.bind(name, ir::value_of(weight));
    return weight;
  };
  const int64_t inputs =
      classifier.width != kUnknown ? classifier.width : width_of(features, output);
  Tensor y = matmul(features, zeros({inputs, width}, "head.weight"));
  y = y + zeros({width}, "head.bias");
  if (replaces && options.keep_activation && old.kind != train::Head::kNone) {
    y = old.kind == train::Head::kSigmoid || width == 1 ? sigmoid(y)
        : old.kind == train::Head::kSoftmax             ? softmax(y)
                                                        : log_softmax(y);
  }
  if (planes && !dense && old.axis.value_or(1) == 1) y = moveaxis(y, -1, 1);
  module.bind(replaces && !old.argmax && !output.name().empty() ? output.name() : "logits",
              ir::value_of(y));
  excerpt.keep_names();
  module.set_outputs({ir::value_of(y)});
  ir::mark_restructured(module);
  return ir::wrap(excerpt.module);
}

struct Lora::State {
  struct Adapter {
    bool transposed = false;
    Tensor a;
    Tensor b;
  };

  std::shared_ptr<ir::Module> original;
  std::shared_ptr<ir::Module> adapted;
  double scale = 0;
  /// Both by the original's values.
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
            add_weight(rewriter.target(), std::move(value), name, slot.variable));
        rewriter.target().bind(name, ir::value_of(state.parameters.back()));
        return state.parameters.back();
      };
      const DType dtype = weight->type.dtype;
      const std::uint64_t seed = train::mix({options.seed, state.parameters.size()});
      adapter = {chosen.at(weight),
                 add(random_matrix({inputs[1].dim(0), rank}, dtype, seed), ".lora_a"),
                 add(Array::zeros(dtype, {rank, inputs[1].dim(1)}), ".lora_b")};
    }
    return Tensors{matmul(inputs[0], inputs[1]) +
                   matmul(matmul(inputs[0], adapter.a) * state.scale, adapter.b)};
  };
  ir::Values roots = source.outputs();
  for (const Value* input : source.inputs()) roots.push_back(input);
  Excerpt excerpt(source, roots, adapt);
  excerpt.keep_names();
  ir::Values outputs;
  for (const Tensor& output : excerpt.copies[source.outputs()])
    outputs.push_back(ir::value_of(output));
  excerpt.module->set_outputs(outputs);
  ir::mark_restructured(*excerpt.module);
  state.adapted = excerpt.module;
  for (const Node* node : source.nodes()) {
    if (node->is("stored") && excerpt.copies.reached(node->output())) {
      state.stored.emplace_back(node->output(), ir::value_of(excerpt.copies[node->output()]));
    }
  }
}

Graph Lora::graph() const { return ir::wrap(state_->adapted); }
Tensors Lora::parameters() const { return state_->parameters; }

void Lora::merge() const {
  const auto read = [&](const Value* value) {
    return ir::wrap(state_->adapted->read(*ir::slot_of(value)));
  };
  std::vector<std::pair<ir::Slot*, Array>> changes;
  for (const auto& [original, copy] : state_->stored) {
    const auto found = state_->adapters.find(original);
    if (found == state_->adapters.end() && !ir::slot_of(copy)->modified) continue;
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
