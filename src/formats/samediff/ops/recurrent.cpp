// LSTMs, GRUs and SRUs. ND4J's weights are [inputs, gates * hidden], in its own orders of gates.
#include "formats/samediff/node.h"
#include "graph/all_ops.h"
#include "ops/shapes.h"
#include "pullback/control.h"
#include "pullback/ops/cells.h"
#include "pullback/ops/indexing.h"
#include "pullback/ops/math.h"
#include "pullback/ops/nn.h"

namespace pullback::samediff {
namespace {

using ops::joined;

/// `x` with the equal parts of its last axis in another order.
Tensor reordered(const Tensor& x, const Shape& order) {
  const int64_t count = std::ssize(order);
  const Tensors parts = ops::split_evenly(x, count);
  Tensors chosen;
  for (const int64_t part : order) chosen.push_back(parts[part]);
  return concatenate(chosen, -1);
}

/// The rows of `weight` that multiply `x`, and the rest as our cells take them.
std::pair<Tensor, Tensor> split_rows(const Tensor& weight, const Tensor& x) {
  const Tensor inputs = size_of(x, -1);
  return {slice(weight, 0, inputs, 0), transpose(slice(weight, inputs, INT64_MAX, 0))};
}

/// The transpositions to and from [steps, batch, features].
struct SequenceLayout {
  Shape to_ours;
  Shape from_ours;
};

const SequenceLayout kStepsFirst{{0, 1, 2}, {0, 1, 2}};
const SequenceLayout kBatchFirst{{1, 0, 2}, {1, 0, 2}};
const SequenceLayout kStepsLast{{2, 0, 1}, {1, 2, 0}};

enum ActivationId : std::uint8_t { kTanh = 0, kSigmoid = 2 };

/// Empty if it is the `usual` one. Its parameters are the real arguments from `next` on.
LstmOptions::Activation activation(const SdNode& node, int64_t id, ActivationId usual,
                                   size_t& next) {
  if (id == usual) return {};
  const double a = (id >= 3 && id <= 6) || id == 8 ? node.real(next++) : 0;
  const double b = id == 3 || id == 6 ? node.real(next++) : 0;
  return [=](const Tensor& x) {
    switch (id) {
      case kTanh:
        return tanh(x);
      case 1:
        return relu(x);
      case kSigmoid:
        return sigmoid(x);
      case 3:
        return a * x + b;
      case 4:
        return leaky_relu(x, a);
      case 5:
        return where(x > a, x, 0);
      case 6:
        return a * tanh(b * x);
      case 7:
        return hard_sigmoid(x, 0.2);
      case 8:
        return elu(x, a);
      case 9:
        return softsign(x);
      case 10:
        return softplus(x);
      default:
        fail("there is no activation number {}", id);
    }
  };
}

enum Direction : std::uint8_t { kForward, kBackward, kSummed, kJoined, kStacked };

/// After the input and two weights come those of the bias, the lengths, the first hidden and cell
/// states and the peepholes that the flags announce. Gates go input, forget, cell, output.
LstmLayer one_direction(const SdNode& node, const Tensor& x, int64_t side) {
  enum Input : std::uint8_t { kBias, kLengths, kHidden, kCell, kPeepholes, kCount };
  const int64_t direction = node.integer(1);
  const auto own = [&](size_t i) {
    return direction >= kSummed ? take(node.input(i), side) : node.input(i);
  };
  Tensors given(kCount);
  for (size_t i = 0, next = 3; i < kCount; ++i) {
    if (node.flag(i)) given[i] = i == kLengths ? node.indices(next++) : own(next++);
  }
  const Shape gates{0, 3, 1, 2};
  Tensor projected = matmul(x, reordered(own(1), gates));
  if (given[kBias].defined()) projected = projected + reordered(given[kBias], gates);
  const Tensor recurrent = transpose(reordered(own(2), gates));
  for (const Input state : {kHidden, kCell}) {
    if (given[state].defined()) continue;
    given[state] = zeros(joined({size_of(x, 1), size_of(recurrent, 1)}), x.dtype());
  }

  size_t next = 1;
  LstmOptions options{.clip = node.real(0),
                      .gate = activation(node, node.integer(2), kSigmoid, next),
                      .candidate = activation(node, node.integer(3), kTanh, next),
                      .output = activation(node, node.integer(4), kTanh, next)};
  if (given[kPeepholes].defined()) options.peepholes = reordered(given[kPeepholes], {0, 2, 1});
  // Alone, the backward direction takes a short sequence from the end of the steps.
  const auto ordered = [&](const Tensor& y) { return direction == kBackward ? flip(y, 0) : y; };
  LstmLayer layer = lstm_layer(ordered(projected), recurrent, given[kHidden], given[kCell], options,
                               given[kLengths], side == 1);
  layer.outputs = ordered(layer.outputs);
  if (given[kLengths].defined()) {
    const Tensor has_steps = expand_dims(given[kLengths] > 0, 1);
    layer.hidden = where(has_steps, layer.hidden, 0);
    layer.cell = where(has_steps, layer.cell, 0);
  }
  return layer;
}

OpOutputs Lstm(const SdNode& node) {
  const SequenceLayout orders[] = {kStepsFirst, kBatchFirst, kStepsLast, kStepsFirst};
  const SequenceLayout& order = choose(orders, node.integer(0), "data format");
  const int64_t direction = node.integer(1);
  if (direction < kForward || direction > kStacked) {
    fail("there is no direction number {}", direction);
  }
  const Tensor x = transpose(node.input(), order.to_ours);
  LstmLayer layer = one_direction(node, x, 0);
  if (direction >= kSummed) {
    const LstmLayer back = one_direction(node, x, 1);
    const Tensors both{layer.outputs, back.outputs};
    layer = {direction == kSummed   ? both[0] + both[1]
             : direction == kJoined ? concatenate(both, 2)
                                    : stack(both, 1),
             stack({layer.hidden, back.hidden}), stack({layer.cell, back.cell})};
  }
  Tensors results;
  if (node.flag(5)) {
    results.push_back(direction == kStacked ? layer.outputs
                                            : transpose(layer.outputs, order.from_ours));
  }
  if (node.flag(6)) results.push_back(layer.hidden);
  if (node.flag(7)) results.push_back(layer.cell);
  return results;
}

/// TensorFlow's LSTMBlockCell. From `first` on, the inputs are one weight for the input and the
/// state, three peepholes and the bias. Gates go input, cell, forget, output.
Tensors block_step(const SdNode& node, size_t first, const Tensor& x, const Tensor& cell,
                   const Tensor& hidden) {
  const Shape gates{0, 3, 2, 1};
  const auto [weight, recurrent] = split_rows(reordered(node.input(first), gates), x);
  const Tensor forget_bias = ops::repeat_each(
      astype(Tensor::from<double>({0, 0, node.real(0), 0}), x.dtype()), size_of(cell, -1), 0);
  LstmOptions options{.clip = std::max(node.real(1), 0.0)};
  if (node.integer(0) != 0) {
    options.peepholes =
        concatenate({node.input(first + 1), node.input(first + 3), node.input(first + 2)});
  }
  const Tensor bias = reordered(node.input(first + 4), gates) + forget_bias;
  const LstmStep step = lstm_cell(matmul(x, weight) + bias, recurrent, hidden, cell, options);
  return {step.input_gate, step.cell,       step.forget_gate, step.output_gate,
          step.candidate,  tanh(step.cell), step.hidden};
}

OpOutputs LstmBlockCell(const SdNode& node) {
  return block_step(node, 3, node.input(0), node.input(1), node.input(2));
}

/// The greatest length comes first and is not used. M2.1's Java code puts it second.
OpOutputs LstmBlock(const SdNode& node) {
  const SequenceLayout orders[] = {kStepsFirst, kStepsLast, kBatchFirst};
  const SequenceLayout& order = choose(orders, node.integer(1), "data format");
  const Tensor& x = node.input(node.input(0).size() == 1 ? 1 : 0);
  const auto step = [&](const Tensors& state, const Tensors& now) -> Scanned {
    const Tensors results = block_step(node, 4, now[0], state[0], state[1]);
    return {{results[1], results[6]}, results};
  };
  Tensors results =
      scan(step, {node.input(2), node.input(3)}, {transpose(x, order.to_ours)}).outputs;
  for (Tensor& result : results) result = transpose(result, order.from_ours);
  return results;
}

const Shape kGruGates{1, 0, 2};

/// Takes the weights of the two gates and those of the candidate, and then their biases.
OpOutputs GruCell(const SdNode& node) {
  const auto together = [&](size_t i) {
    return reordered(concatenate({node.input(i), node.input(i + 1)}, -1), kGruGates);
  };
  const auto [weight, recurrent] = split_rows(together(2), node.input());
  const GruStep step =
      gru_cell(matmul(node.input(), weight) + together(4), recurrent, node.input(1));
  return {step.reset_gate, step.update_gate, step.candidate, step.hidden};
}

/// Unlike in its cell, ND4J applies the reset gate after the product here.
OpOutputs Gru(const SdNode& node) {
  const auto weight = [&](size_t i) { return reordered(node.input(i), kGruGates); };
  const Tensor& hidden = node.input(1);
  return gru(matmul(node.input(), weight(2)) + weight(4), transpose(weight(3)),
             zeros(size_of(hidden, 1), hidden.dtype()), hidden);
}

/// The candidate has no bias.
Tensor sru_projection(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  return matmul(x, weight) + pad(ravel(bias), size_of(x, -1), 0);
}

OpOutputs SruCell(const SdNode& node) {
  const Tensor& x = node.input();
  const SruStates states =
      sru_cell(x, sru_projection(x, node.input(2), node.input(3)), node.input(1));
  return {states.hidden, states.cell};
}

/// Unlike the cell, this takes the weight and the bias before the state.
OpOutputs Sru(const SdNode& node) {
  Tensor x = transpose(node.input(), kStepsLast.to_ours);
  if (node.has_input(4)) x = x * node.input(4);
  const SruStates states =
      sru(x, sru_projection(x, transpose(node.input(1)), node.input(2)), node.input(3));
  return {transpose(states.hidden, kStepsLast.from_ours),
          transpose(states.cell, kStepsLast.from_ours)};
}

}  // namespace

void add_recurrent_importers(Importers& table) {
  table.add({
      {"lstmLayer", Lstm},
      {"lstmBlockCell", LstmBlockCell},
      {"lstmBlock", LstmBlock},
      {"gruCell", GruCell},
      {"gru", Gru, &ops::kGru},
      {"sruCell", SruCell},
      {"sru", Sru},
  });
}

}  // namespace pullback::samediff
