#include "pullback/ops/cells.h"

#include "ops/rules.h"
#include "ops/shapes.h"
#include "pullback/control.h"
#include "pullback/ops/layers.h"

namespace pullback {
namespace {

using namespace ops;

Tensor activated(const LstmOptions::Activation& chosen, Tensor (*otherwise)(const Tensor&),
                 const Tensor& x) {
  return chosen ? chosen(x) : otherwise(x);
}

LstmStates lstm_states(const Tensor& projected, const Tensor& recurrent, const Tensor& hidden,
                       const Tensor& cell, const LstmOptions& options) {
  const bool is_plain = !options.peepholes.defined() && options.clip == 0 && !options.gate &&
                        !options.candidate && !options.output;
  if (is_plain) return lstm(projected, recurrent, hidden, cell);
  const auto step = [&](const Tensors& state, const Tensors& now) -> Scanned {
    const LstmStep next = lstm_cell(now[0], recurrent, state[0], state[1], options);
    return {{next.hidden, next.cell}, {next.hidden, next.cell}};
  };
  const Tensors states = scan(step, {hidden, cell}, {projected}).outputs;
  return {states[0], states[1]};
}

Tensor sru_state(const Tensor& candidate, const Tensor& forget, const Tensor& cell) {
  return forget * cell + (1 - forget) * candidate;
}

Tensor sru_output(const Tensor& x, const Tensor& reset, const Tensor& cell) {
  return reset * tanh(cell) + (1 - reset) * x;
}

}  // namespace

LstmStep lstm_cell(const Tensor& projected, const Tensor& recurrent, const Tensor& hidden,
                   const Tensor& cell, const LstmOptions& options) {
  if (!(options.clip >= 0)) fail("an LSTM cannot clip at {}", options.clip);
  const Tensors sums = split_evenly(projected + matmul(hidden, transpose(recurrent)), 4);
  const Tensors peepholes =
      options.peepholes.defined() ? split_evenly(options.peepholes, 3) : Tensors();
  const auto gate = [&](size_t i, const Tensor& state) {
    return activated(options.gate, sigmoid,
                     peepholes.empty() ? sums[i] : sums[i] + peepholes[i] * state);
  };
  LstmStep step{.input_gate = gate(0, cell),
                .forget_gate = gate(2, cell),
                .candidate = activated(options.candidate, tanh, sums[3])};
  step.cell = step.forget_gate * cell + step.input_gate * step.candidate;
  if (options.clip > 0) step.cell = clip(step.cell, -options.clip, options.clip);
  step.output_gate = gate(1, step.cell);
  step.hidden = step.output_gate * activated(options.output, tanh, step.cell);
  return step;
}

LstmLayer lstm_layer(const Tensor& projected, const Tensor& recurrent, const Tensor& hidden,
                     const Tensor& cell, const LstmOptions& options, const Tensor& lengths,
                     bool reverse) {
  if (!lengths.defined()) {
    const LstmStates states =
        lstm_states(reverse ? flip(projected, 0) : projected, recurrent, hidden, cell, options);
    return {reverse ? flip(states.hidden, 0) : states.hidden, take(states.hidden, -1),
            take(states.cell, -1)};
  }
  const Tensor steps = size_of(projected, 0);
  const Tensor given = astype(lengths, DType::kInt64);
  const Tensor counts =
      checked(given, (given >= 0) & (given <= steps), "the length of a sequence is out of range");
  const auto ordered = [&](const Tensor& x) {
    return reverse ? reverse_steps(x, counts, 0, 1) : x;
  };
  const LstmStates states = lstm_states(ordered(projected), recurrent, hidden, cell, options);
  const auto last = [&](const Tensor& first, const Tensor& after) {
    return gather_nd(concatenate({expand_dims(first, 0), after}),
                     stack({counts, arange(0, size_of(counts))}, 1));
  };
  const Tensor is_step = expand_dims(expand_dims(arange(0, steps), 1) < counts, 2);
  return {where(is_step, ordered(states.hidden), 0), last(hidden, states.hidden),
          last(cell, states.cell)};
}

GruStep gru_cell(const Tensor& projected, const Tensor& recurrent, const Tensor& hidden) {
  const Tensors sums = split_evenly(projected, 3);
  const Tensors weights = split_evenly(transpose(recurrent), 3);
  const Tensor update = sigmoid(sums[0] + matmul(hidden, weights[0]));
  const Tensor reset = sigmoid(sums[1] + matmul(hidden, weights[1]));
  const Tensor candidate = tanh(sums[2] + matmul(reset * hidden, weights[2]));
  return {update * hidden + (1 - update) * candidate, update, reset, candidate};
}

SruStates sru_cell(const Tensor& x, const Tensor& projected, const Tensor& cell) {
  const Tensors sums = split_evenly(projected, 3);
  const Tensor next = sru_state(sums[0], sigmoid(sums[1]), cell);
  return {sru_output(x, sigmoid(sums[2]), next), next};
}

// Only the cell state depends on the step before.
SruStates sru(const Tensor& x, const Tensor& projected, const Tensor& cell) {
  const Tensors sums = split_evenly(projected, 3);
  const auto step = [](const Tensors& state, const Tensors& now) -> Scanned {
    const Tensor next = sru_state(now[0], now[1], state[0]);
    return {{next}, {next}};
  };
  const Tensor cells = scan(step, {cell}, {sums[0], sigmoid(sums[1])}).outputs[0];
  return {sru_output(x, sigmoid(sums[2]), cells), cells};
}

}  // namespace pullback
