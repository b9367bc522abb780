#pragma once

#include "formats/layers/layers.h"
#include "pullback/ops/cells.h"

// Recurrent layers with masks. Sequences are [steps, batch, ...]; to go backward, flip the sequence
// and the mask. `projected` is the input times its weights, plus biases, and `recurrent` is
// [hidden, gates * hidden]. An empty activation is the usual one, which has the fastest kernel.
namespace pullback::layers {

/// A step that is masked leaves the state as it was.
struct StepMask {
  /// Bools of [steps, batch], true for the steps that count. Undefined if all do.
  Tensor counts = {};
  /// Whether a masked step gives zeros, or else the output before it, which at first is zeros.
  bool gives_zeros = false;
};

struct RecurrentResult {
  Tensor outputs;  ///< The first part of the state after each step.
  Tensors state;   ///< After the last step.
};

/// The next state, from one step of the input and the state before it.
using CellStep = std::function<Tensors(const Tensor& input, const Tensors& state)>;

RecurrentResult recur(const CellStep& step, const Tensor& inputs, const Tensors& state,
                      const StepMask& mask = {});

/// The equal parts of the last axis in another order: part `i` of the result is part `order[i]`.
/// Apply it to weights, so that a plan does it once.
Tensor reorder_gates(const Tensor& x, const Shape& order);

/// The usual activation is tanh.
RecurrentResult simple_rnn(const Tensor& projected, const Tensor& recurrent, const Tensor& hidden,
                           const Activation& activation = {}, const StepMask& mask = {});

/// The gates have the order input, output, forget, cell. The state is (hidden, cell).
RecurrentResult masked_lstm(const Tensor& projected, const Tensor& recurrent, const Tensors& state,
                            const LstmOptions& options = {}, const StepMask& mask = {});

struct GruOptions {
  /// Whether the reset gate scales the candidate's recurrent product, plus `candidate_bias`, rather
  /// than the state before that product.
  bool reset_after = true;
  Tensor candidate_bias = {};
  Activation gate = {};
  Activation candidate = {};
};

/// The gates have the order update, reset, candidate.
RecurrentResult masked_gru(const Tensor& projected, const Tensor& recurrent, const Tensor& hidden,
                           const GruOptions& options = {}, const StepMask& mask = {});

}  // namespace pullback::layers
