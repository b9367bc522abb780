#pragma once

#include <functional>

#include "pullback/tensor.h"

// Single steps of recurrent networks, and the variants that `lstm` and `gru` in nn.h do not cover.
// As there, `projected` is the input times its weights, plus biases; `recurrent` is [gates *
// hidden, hidden]; states are [batch, hidden]; and sequences have their steps along the first axis.
namespace pullback {

struct LstmOptions {
  using Activation = std::function<Tensor(const Tensor&)>;

  /// [3 * hidden]: how the cell state adds to the input, output and forget gates.
  Tensor peepholes = {};
  /// Limits the magnitude of the cell state; 0 means no limit.
  double clip = 0;
  Activation gate = {};       ///< `sigmoid` by default.
  Activation candidate = {};  ///< `tanh` by default.
  Activation output = {};     ///< Of the cell state; `tanh` by default.
};

struct LstmStep {
  Tensor hidden;
  Tensor cell;
  Tensor input_gate;
  Tensor output_gate;
  Tensor forget_gate;
  Tensor candidate;
};

/// One step of an LSTM, with gates in the order input, output, forget, cell.
LstmStep lstm_cell(const Tensor& projected, const Tensor& recurrent, const Tensor& hidden,
                   const Tensor& cell, const LstmOptions& options = {});

struct LstmLayer {
  Tensor outputs;  ///< The hidden state after each step.
  Tensor hidden;   ///< The last.
  Tensor cell;     ///< The last.
};

/// `lstm_cell` over sequences, from the first step or in `reverse` from the last. With `lengths`,
/// only the first `lengths[b]` steps of sequence `b` count, and its other outputs are zero.
LstmLayer lstm_layer(const Tensor& projected, const Tensor& recurrent, const Tensor& hidden,
                     const Tensor& cell, const LstmOptions& options = {},
                     const Tensor& lengths = {}, bool reverse = false);

struct GruStep {
  Tensor hidden;
  Tensor update_gate;
  Tensor reset_gate;
  Tensor candidate;
};

/// One step of a GRU, with gates in the order update, reset, candidate. As in Cho et al. (2014),
/// and unlike in `gru`, the reset gate scales the state before its product.
GruStep gru_cell(const Tensor& projected, const Tensor& recurrent, const Tensor& hidden);

struct SruStates {
  Tensor hidden;
  Tensor cell;
};

/// One step of a simple recurrent unit (Lei et al., 2017). `x` is the input, which is as wide as
/// the state, and `projected` has the order candidate, forget, reset.
SruStates sru_cell(const Tensor& x, const Tensor& projected, const Tensor& cell);

/// The states after each `sru_cell` of a sequence.
SruStates sru(const Tensor& x, const Tensor& projected, const Tensor& cell);

}  // namespace pullback
