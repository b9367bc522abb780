// The fused recurrent layers. Inside this file, sequences have their steps along the first axis.
#include <algorithm>
#include "formats/tflite/ops/layers.h"
#include "formats/tflite/translator.h"
#include "pullback/control.h"

namespace pullback::tflite {
namespace {

bool takes_sequence(const LiteNode& node) {
  return node.is_known() && node.definition().name.find("_SEQUENCE_") != std::string_view::npos;
}

bool is_time_major(const LiteNode& node) {
  return node.flag("time_major", node.is("BIDIRECTIONAL_SEQUENCE_LSTM"));
}

Tensor sequence_input(const LiteNode& node, size_t i) {
  if (!takes_sequence(node)) return expand_dims(node.input(i, 2), 0);
  return is_time_major(node) ? node.input(i, 3) : swapaxes(node.input(i, 3), 0, 1);
}

Tensor sequence_output(const LiteNode& node, const Tensor& steps) {
  if (!takes_sequence(node)) return squeeze(steps, 0);
  return is_time_major(node) ? steps : swapaxes(steps, 0, 1);
}

/// Some files give an empty array for an input that they leave out.
bool is_given(const LiteNode& node, size_t i) {
  return node.has_input(i) && node.input(i).size() != 0;
}

/// The state at input `i`, with a row of `width` for each sequence of `x`.
Tensor first_state(const LiteNode& node, size_t i, const Tensor& x, const Tensor& width) {
  return broadcast_to(reshape(node.input(i), joined({-1, width})), joined({size_of(x, 1), width}));
}

Tensor dense(const Tensor& x, const Tensor& weights) { return matmul(x, transpose(weights)); }

Tensor clipped(const Tensor& x, float limit) { return limit > 0 ? clip(x, -limit, limit) : x; }

/// One direction of a layer. A position of 0 stands for inputs that the op does not have.
struct LayerDirection {
  Tensor x;
  size_t weights;  ///< The position of its first weight among the inputs.
  size_t state;
  bool reverse = false;
  /// A second input, with weights of its own.
  Tensor auxiliary = {};
  size_t auxiliary_weights = 0;
  size_t norms = 0;
};

/// The gates in the file's order.
enum FusedGate : std::uint8_t { kInputGate, kForgetGate, kCellGate, kOutputGate };

/// An LSTM's weights come in groups, with one for each gate. Without an input gate (CIFG), that is
/// one less the forget gate.
class FusedLstm {
 public:
  FusedLstm(const LiteNode& node, const LayerDirection& direction)
      : node_(node),
        direction_(direction),
        activation_(activation_of(node)),
        cell_clip_(node.option<float>("cell_clip")),
        projection_clip_(node.option<float>("proj_clip")),
        gates_{kOutputGate, kForgetGate, kCellGate},
        has_norms_(direction.norms != 0 && is_given(node, direction.norms + kForgetGate)) {
    if (has(kWeights + kInputGate)) gates_.insert(gates_.begin(), kInputGate);
    recurrent_ = all_gates(direction.weights + kRecurrent);
    if (!recurrent_.has_rank()) throw Unsupported("weights of unknown rank");
  }

  [[nodiscard]] Scanned run() const {
    const size_t first = direction_.weights;
    Tensor projected = dense(direction_.x, all_gates(first + kWeights));
    if (direction_.auxiliary.defined()) {
      projected = projected + dense(direction_.auxiliary, all_gates(direction_.auxiliary_weights));
    }
    if (!has_norms_) projected = projected + all_gates(first + kBiases);
    const Tensor cells = size_of(weight(kWeights + kOutputGate), 0);
    const Tensor width = has(kProjection) ? size_of(weight(kProjection), 0) : cells;
    const Tensor hidden = first_state(node_, direction_.state, direction_.x, width);
    const Tensor cell = first_state(node_, direction_.state + 1, direction_.x, cells);
    if (!is_plain()) {
      const auto advance = [&](const Tensors& state, const Tensors& now) {
        return step(now[0], state[0], state[1]);
      };
      return scan(advance, {hidden, cell}, {projected}, {.reverse = direction_.reverse});
    }
    const auto ordered = [&](const Tensor& x) { return direction_.reverse ? flip(x, 0) : x; };
    const LstmStates states = lstm(ordered(projected), recurrent_, hidden, cell);
    return {{take(states.hidden, -1), take(states.cell, -1)}, {ordered(states.hidden)}};
  }

 private:
  // Where each group begins. The cell gate has no peephole.
  static constexpr size_t kWeights = 0, kRecurrent = 4, kPeepholes = 8, kBiases = 11,
                          kProjection = 15, kProjectionBias = 16;

  [[nodiscard]] bool has(size_t i) const { return is_given(node_, direction_.weights + i); }
  [[nodiscard]] Tensor weight(size_t i) const { return node_.input(direction_.weights + i); }

  /// The group that begins at input `first`, joined in the order that `lstm` takes.
  [[nodiscard]] Tensor all_gates(size_t first) const {
    Tensors parts;
    for (const FusedGate gate : gates_) parts.push_back(node_.input(first + gate));
    return concatenate(parts);
  }

  [[nodiscard]] bool is_plain() const {
    return gates_.size() == 4 && activation_ == FusedActivation::kTanh && !(cell_clip_ > 0) &&
           !has_norms_ && !has(kPeepholes + 1) && !has(kProjection) && recurrent_.rank() == 2;
  }

  [[nodiscard]] Scanned step(const Tensor& projected, const Tensor& hidden,
                             const Tensor& cell) const {
    constexpr double kEpsilon = 1e-8;
    const int64_t count = std::ssize(gates_);
    // A vector stands for a diagonal matrix.
    const Tensor carried =
        recurrent_.rank() == 1 ? tile(hidden, {1, count}) * recurrent_ : dense(hidden, recurrent_);
    const Tensors sums = ops::split_evenly(projected + carried, count);
    const auto sum_of = [&](FusedGate gate, const Tensor& state) {
      Tensor x = sums[std::ranges::find(gates_, gate) - gates_.begin()];
      const size_t peephole = kPeepholes + std::min<size_t>(gate, 2);
      if (gate != kCellGate && has(peephole)) x = x + weight(peephole) * state;
      if (!has_norms_) return x;
      return layer_norm(x, node_.input(direction_.norms + gate), weight(kBiases + gate), kEpsilon);
    };
    const Tensor forget = sigmoid(sum_of(kForgetGate, cell));
    const Tensor input = count == 4 ? sigmoid(sum_of(kInputGate, cell)) : 1 - forget;
    const Tensor candidate = activate(sum_of(kCellGate, cell), activation_);
    const Tensor next = clipped(forget * cell + input * candidate, cell_clip_);
    Tensor output = sigmoid(sum_of(kOutputGate, next)) * activate(next, activation_);
    if (has(kProjection)) {
      output = dense(output, weight(kProjection));
      if (has(kProjectionBias)) output = output + weight(kProjectionBias);
      output = clipped(output, projection_clip_);
    }
    return {{output, next}, {output}};
  }

  const LiteNode& node_;
  LayerDirection direction_;
  FusedActivation activation_;
  float cell_clip_;
  float projection_clip_;
  std::vector<FusedGate> gates_;
  bool has_norms_;
  Tensor recurrent_;
};

Scanned lstm_direction(const LiteNode& node, const LayerDirection& direction) {
  return FusedLstm(node, direction).run();
}

/// Its weights are those of the input, those of the state and the bias.
Scanned rnn_direction(const LiteNode& node, const LayerDirection& direction) {
  const FusedActivation activation = activation_of(node);
  const Tensor recurrent = node.input(direction.weights + 1, 2);
  Tensor projected =
      dense(direction.x, node.input(direction.weights, 2)) + node.input(direction.weights + 2, 1);
  if (direction.auxiliary.defined()) {
    projected = projected + dense(direction.auxiliary, node.input(direction.auxiliary_weights, 2));
  }
  const auto step = [&](const Tensors& state, const Tensors& now) -> Scanned {
    const Tensor next = activate(now[0] + dense(state[0], recurrent), activation);
    return {{next}, {next}};
  };
  return scan(step, {first_state(node, direction.state, direction.x, size_of(recurrent, 0))},
              {projected}, {.reverse = direction.reverse});
}

Tensors followed_by(Tensors first, const Tensors& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Tensors one_way(const LiteNode& node, const Scanned& result) {
  return followed_by({sequence_output(node, result.outputs[0])}, result.state);
}

/// The input at `auxiliary` adds to both directions if it has weights, which `probe` is one of.
/// Otherwise it is what the backward direction reads.
Tensors both_ways(const LiteNode& node, Scanned (*run)(const LiteNode&, const LayerDirection&),
                  LayerDirection forward, LayerDirection backward, size_t auxiliary, size_t probe) {
  if (is_given(node, auxiliary) && is_given(node, probe)) {
    forward.auxiliary = backward.auxiliary = sequence_input(node, auxiliary);
  } else if (is_given(node, auxiliary)) {
    backward.x = sequence_input(node, auxiliary);
  }
  const Scanned first = run(node, forward);
  const Scanned second = run(node, backward);
  Tensors outputs{sequence_output(node, first.outputs[0]),
                  sequence_output(node, second.outputs[0])};
  if (node.flag("merge_outputs")) outputs = {concatenate(outputs, -1)};
  return followed_by(followed_by(outputs, first.state), second.state);
}

/// Takes the input, the last output, one matrix, its bias and the last cell state. It also gives
/// the matrix's operand and result.
Tensors basic_lstm(const LiteNode& node) {
  node.ignore({"activation", "cell_clip", "proj_clip"});  // LiteRT's kernel ignores them too.
  const Tensor both = concatenate({node.input(0), node.input(1)}, -1);
  const Tensor sums = dense(both, node.input(2, 2)) + node.input(3, 1);
  const Tensors gates = ops::split_evenly(sums, 4);
  const Tensor cell = sigmoid(gates[0]) * tanh(gates[1]) + sigmoid(gates[2]) * node.input(4);
  const Tensor output = sigmoid(gates[3]) * tanh(cell);
  return {output, cell, both, sums, output, cell};
}

OpOutputs Lstm(const LiteNode& node) {
  if (node.is("LSTM") && node.choice("kernel_type", 2) == 1) return basic_lstm(node);
  node.ignore({"diagonal_recurrent_tensors"});  // The ranks of the weights say the same.
  return one_way(
      node,
      lstm_direction(node, {.x = sequence_input(node, 0), .weights = 1, .state = 18, .norms = 20}));
}

OpOutputs BidirectionalLstm(const LiteNode& node) {
  const Tensor x = sequence_input(node, 0);
  return both_ways(node, lstm_direction,
                   {.x = x, .weights = 1, .state = 35, .auxiliary_weights = 40},
                   {.x = x, .weights = 18, .state = 37, .reverse = true, .auxiliary_weights = 44},
                   39, 40 + kForgetGate);
}

OpOutputs Rnn(const LiteNode& node) {
  return one_way(node,
                 rnn_direction(node, {.x = sequence_input(node, 0), .weights = 1, .state = 4}));
}

OpOutputs BidirectionalRnn(const LiteNode& node) {
  const Tensor x = sequence_input(node, 0);
  return both_ways(node, rnn_direction, {.x = x, .weights = 1, .state = 4, .auxiliary_weights = 10},
                   {.x = x, .weights = 5, .state = 8, .reverse = true, .auxiliary_weights = 11}, 9,
                   10);
}

/// Each filter keeps its latest features and weighs them by age; a unit adds up `rank` filters.
OpOutputs Svdf(const LiteNode& node) {
  const int64_t rank = node.integer("rank");
  if (rank < 1) fail("its rank cannot be {}", rank);
  const Tensor features = dense(node.input(0, 2), node.input(1, 2));
  const Tensor by_age = node.input(2, 2);
  const Tensor batch = size_of(features, 0);
  const Tensor past = reshape(node.input(4), joined({batch, shape_of(by_age)}));
  const Tensor memory = concatenate({slice(past, 1, INT64_MAX, 2), expand_dims(features, 2)}, 2);
  const Tensor units = floor_divide(size_of(by_age, 0), rank);
  Tensor y = sum(reshape(sum(memory * by_age, 2), joined({batch, units, rank})), 2);
  if (is_given(node, 3)) y = y + node.input(3, 1);
  return {activate(y, activation_of(node)), reshape(memory, shape_of(node.input(4)))};
}

}  // namespace

bool is_streaming(const LiteNode& node) {
  if (!takes_sequence(node)) return true;
  const Dims& lengths = node.input_def().signature;
  return lengths.size() == 3 && lengths[is_time_major(node) ? 0 : 1] == 1;
}

void add_recurrent_importers(LiteImporters& table) {
  table.add({
      {"LSTM", Lstm, nullptr,
       "activation cell_clip proj_clip kernel_type asymmetric_quantize_inputs"},
      {"UNIDIRECTIONAL_SEQUENCE_LSTM", Lstm, nullptr,
       "activation cell_clip proj_clip time_major asymmetric_quantize_inputs "
       "diagonal_recurrent_tensors"},
      {"BIDIRECTIONAL_SEQUENCE_LSTM", BidirectionalLstm, nullptr,
       "activation cell_clip proj_clip merge_outputs time_major asymmetric_quantize_inputs"},
      {"RNN", Rnn, nullptr, "activation asymmetric_quantize_inputs"},
      {"UNIDIRECTIONAL_SEQUENCE_RNN", Rnn, nullptr,
       "time_major activation asymmetric_quantize_inputs"},
      {"BIDIRECTIONAL_SEQUENCE_RNN", BidirectionalRnn, nullptr,
       "time_major activation merge_outputs asymmetric_quantize_inputs"},
      {"SVDF", Svdf, nullptr, "rank activation asymmetric_quantize_inputs"},
  });
}

}  // namespace pullback::tflite
