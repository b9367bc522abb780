// RNN, GRU and LSTM. The usual cells are whole ops; any other is a loop.
#include <algorithm>

#include "formats/onnx/ops/shared.h"
#include "graph/all_ops.h"
#include "pullback/ops/layers.h"
#include "pullback/ops/quantize.h"

namespace pullback::onnx {
namespace {

/// The weights of all directions, each as [directions, gates * hidden, features].
struct RnnWeights {
  Tensor input;
  Tensor recurrent;
};

/// One direction of a recurrent node, with time running forward.
struct RnnDirection {
  const OnnxNode& node;
  const RnnWeights& weights;
  int64_t direction;
  int64_t directions;
  Tensor x;        ///< [steps, batch, features]
  Tensors states;  ///< The first ones: [batch, hidden]
  std::vector<NamedActivation> activations;
  bool is_usual;  ///< Whether the activations are the default ones, and nothing is clipped.

  /// This direction's part of an input.
  [[nodiscard]] Tensor part(const Tensor& all) const {
    return squeeze(directions == 1 ? all : slice(all, direction, direction + 1, 0), 0);
  }
  [[nodiscard]] Tensor recurrent() const { return part(weights.recurrent); }
  [[nodiscard]] Tensor projected() const { return matmul(x, transpose(part(weights.input))); }

  /// The input's bias and the state's, as two rows. Undefined if there are none.
  [[nodiscard]] Tensor biases() const {
    return node.has_input(3) ? reshape(part(node.input(3)), {2, -1}) : Tensor();
  }
  [[nodiscard]] Tensor projected_with_biases() const {
    return node.has_input(3) ? projected() + sum(biases(), 0) : projected();
  }

  [[nodiscard]] Tensor activate(size_t i, const Tensor& value) const {
    const double limit = node.number("clip", 0);
    return activations[i](node.has("clip") ? clip(value, -limit, limit) : value);
  }

  /// The states after each step, where `step` maps a step's input and the states to new states.
  Tensors loop(const Tensor& inputs,
               FunctionRef<Tensors(const Tensor&, const Tensors&)> step) const {
    const ir::Types types(states.size(), {x.dtype(), Dims(2, kUnknown)});
    const Tensors results =
        ops::scan_steps(size_of(x, 0), states, types, Tensors(states.size(), shape_of(states[0])),
                        [&](const Tensor& t, const Tensors& now) {
                          const Tensors next = step(take(inputs, t), now);
                          Tensors twice = next;
                          twice.insert(twice.end(), next.begin(), next.end());
                          return twice;
                        });
    return {results.begin() + std::ssize(states), results.end()};
  }
};

Tensors rnn_states(const RnnDirection& pass) {
  const Tensor weight = transpose(pass.recurrent());
  return pass.loop(pass.projected_with_biases(), [&](const Tensor& input, const Tensors& now) {
    return Tensors{pass.activate(0, input + matmul(now[0], weight))};
  });
}

Tensors gru_states(const RnnDirection& pass) {
  const bool resets_product = pass.node.flag("linear_before_reset");
  Tensor projected = pass.projected();
  Tensor candidate_bias = zeros(size_of(pass.states[0], 1), projected.dtype());
  if (const Tensor biases = pass.biases(); biases.defined()) {
    Tensors inner = ops::split_evenly(take(biases, 1), 3);
    if (resets_product) std::swap(inner[2], candidate_bias);
    projected = projected + (take(biases, 0) + concatenate(inner));
  }
  if (pass.is_usual && resets_product)
    return {gru(projected, pass.recurrent(), candidate_bias, pass.states[0])};

  const Tensors weights = ops::split_evenly(transpose(pass.recurrent()), 3);
  return pass.loop(projected, [&](const Tensor& input, const Tensors& now) {
    const Tensors given = ops::split_evenly(input, 3);
    const Tensor update = pass.activate(0, given[0] + matmul(now[0], weights[0]));
    const Tensor reset = pass.activate(0, given[1] + matmul(now[0], weights[1]));
    const Tensor memory = resets_product ? reset * (matmul(now[0], weights[2]) + candidate_bias)
                                         : matmul(reset * now[0], weights[2]);
    return Tensors{(1 - update) * pass.activate(1, given[2] + memory) + update * now[0]};
  });
}

Tensors lstm_states(const RnnDirection& pass) {
  const bool coupled = pass.node.flag("input_forget");
  const bool peeps = pass.node.has_input(7);
  const Tensor projected = pass.projected_with_biases();
  if (pass.is_usual && !coupled && !peeps) {
    const LstmStates states = lstm(projected, pass.recurrent(), pass.states[0], pass.states[1]);
    return {states.hidden, states.cell};
  }
  const Tensor weight = transpose(pass.recurrent());
  const Tensors peepholes = peeps ? ops::split_evenly(pass.part(pass.node.input(7)), 3) : Tensors();
  return pass.loop(projected, [&](const Tensor& input, const Tensors& now) {
    const Tensors raw = ops::split_evenly(input + matmul(now[0], weight), 4);
    const auto gate = [&](size_t i, const Tensor& cell) {
      return pass.activate(0, peeps ? raw[i] + peepholes[i] * cell : raw[i]);
    };
    const Tensor admit = gate(0, now[1]);
    const Tensor cell =
        (coupled ? 1 - admit : gate(2, now[1])) * now[1] + admit * pass.activate(1, raw[3]);
    return Tensors{gate(1, cell) * pass.activations[2](cell), cell};
  });
}

/// The activations of every direction. Each takes the next `alpha` and `beta` if it has a use for
/// them.
std::vector<NamedActivation> activations_of(const OnnxNode& node,
                                            const std::vector<std::string>& defaults,
                                            size_t directions) {
  const std::vector<std::string> names = node.texts("activations");
  const std::vector<float> alphas = node.numbers("activation_alpha");
  const std::vector<float> betas = node.numbers("activation_beta");
  const size_t count = defaults.size() * directions;
  if (!names.empty() && names.size() < count)
    fail("it needs {} activations, but has {}", count, names.size());
  auto alpha = alphas.begin();
  auto beta = betas.begin();
  std::vector<NamedActivation> activations;
  for (size_t i = 0; i < count; ++i) {
    NamedActivation next =
        find_activation(names.empty() ? defaults[i % defaults.size()] : names[i]);
    if (next.parameter_count > 0 && alpha != alphas.end()) next.alpha = *alpha++;
    if (next.parameter_count > 1 && beta != betas.end()) next.beta = *beta++;
    activations.push_back(next);
  }
  return activations;
}

/// The sequences of a batch, which may end early.
class PaddedSequences {
 public:
  PaddedSequences(const Tensor& x, const Tensor& lengths)
      : lengths_(lengths.defined() ? ops::wrap_index(lengths, size_of(x, 0) + 1) : lengths) {}

  /// `x` with zeros after each end.
  [[nodiscard]] Tensor masked(const Tensor& x) const {
    if (!lengths_.defined()) return x;
    return where(ops::positions_along(x, 0) < expand_dims(lengths_, 1), x, 0);
  }

  [[nodiscard]] Tensor reversed(const Tensor& x) const {
    return lengths_.defined() ? reverse_steps(x, lengths_, 0, 1) : flip(x, 0);
  }

  /// The last step of each; zeros for one that is empty, as in ONNX Runtime.
  [[nodiscard]] Tensor last(const Tensor& x) const {
    if (!lengths_.defined()) return take(x, -1);
    const Tensor steps = gather_nd(x, stack({lengths_ - 1, arange(0, size_of(x, 1))}, 1));
    return where(expand_dims(lengths_, 1) > 0, steps, 0);
  }

 private:
  Tensor lengths_;
};

Tensor stack_directions(const Tensors& parts, int64_t axis) {
  return parts.size() == 1 ? expand_dims(parts[0], axis) : stack(parts, axis);
}

OpOutputs recurrent(const OnnxNode& node, const RnnWeights& weights,
                    Tensors (*states_of)(const RnnDirection&), size_t state_count,
                    const std::vector<std::string>& defaults) {
  const size_t mode = node.choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = mode == 2 ? 2 : 1;
  const bool batch_first = node.flag("layout");
  const auto time_first = [&](size_t i) {
    const Tensor input = with_rank(node.input(i), 3);
    return batch_first ? swapaxes(input, 0, 1) : input;
  };
  node.ignore("output_sequence");
  const Dims expected = {directions, kUnknown, node.integer("hidden_size", kUnknown)};
  if (!ir::compatible(ir::type_of(weights.recurrent).shape, expected)) {
    fail("the recurrent weights must have the shape {}, but are {}", to_string(expected),
         to_string(ir::type_of(weights.recurrent)));
  }
  const std::vector<NamedActivation> activations = activations_of(node, defaults, directions);
  const PaddedSequences sequences(time_first(0), node.optional_input(4));
  const Tensor x = sequences.masked(time_first(0));
  const Tensor zero = zeros(joined({size_of(x, 1), size_of(weights.recurrent, -1)}), x.dtype());

  std::vector<Tensors> results(1 + state_count);
  for (int64_t direction = 0; direction < directions; ++direction) {
    const bool backward = mode == 1 || direction == 1;
    RnnDirection pass{
        node, weights, direction,        directions, backward ? sequences.reversed(x) : x,
        {},   {},      !node.has("clip")};
    for (size_t i = 0; i < defaults.size(); ++i) {
      pass.activations.push_back(activations[direction * defaults.size() + i]);
      pass.is_usual = pass.is_usual && pass.activations[i].name == defaults[i];
    }
    for (size_t i = 5; i < 5 + state_count; ++i) {
      pass.states.push_back(node.has_input(i) ? pass.part(time_first(i)) : zero);
    }
    const Tensors states = states_of(pass);
    results[0].push_back(sequences.masked(backward ? sequences.reversed(states[0]) : states[0]));
    for (size_t i = 0; i < state_count; ++i) results[1 + i].push_back(sequences.last(states[i]));
  }
  const Tensor y = stack_directions(results[0], 1);
  Tensors outputs = {batch_first ? moveaxis(y, 2, 0) : y};
  for (size_t i = 1; i < results.size(); ++i)
    outputs.push_back(stack_directions(results[i], batch_first ? 1 : 0));
  return outputs;
}

RnnWeights weights_of(const OnnxNode& node) { return {node.input(1), node.input(2)}; }

OpOutputs RNN(const OnnxNode& node) {
  return recurrent(node, weights_of(node), rnn_states, 1, {"Tanh"});
}
OpOutputs GRU(const OnnxNode& node) {
  return recurrent(node, weights_of(node), gru_states, 1, {"Sigmoid", "Tanh"});
}
OpOutputs LSTM(const OnnxNode& node) {
  return recurrent(node, weights_of(node), lstm_states, 2, {"Sigmoid", "Tanh", "Tanh"});
}

/// ONNX Runtime also rounds the operands of each product to 8 bits, by a range that depends on the
/// rest of the batch. The schema does not ask for that, so here only the weights are quantised.
OpOutputs DynamicQuantizeLSTM(const OnnxNode& node) {
  const auto weight = [&](size_t i, size_t scale) {
    const Tensor stored = with_rank(node.input(i), 3);
    // A parameter has an entry for each direction, or for each of its columns too.
    const Tensor shape = joined({size_of(stored, 0), 1, -1});
    return swapaxes(dequantize(stored, reshape(node.input(scale), shape),
                               reshape(node.input(scale + 1), shape)),
                    1, 2);
  };
  return recurrent(node, {weight(1, 8), weight(2, 10)}, lstm_states, 2,
                   {"Sigmoid", "Tanh", "Tanh"});
}

}  // namespace

void add_recurrent_importers(Importers& table) {
  table.add(kMicrosoftDomain, {{"DynamicQuantizeLSTM", DynamicQuantizeLSTM}});

  table.add(kDefaultDomain, {{"GRU", GRU, &ops::kGru}, {"LSTM", LSTM, &ops::kLstm}, {"RNN", RNN}});
}

}  // namespace pullback::onnx
