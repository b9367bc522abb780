#include "formats/layers/recurrent.h"

#include "ops/shapes.h"
#include "pullback/control.h"
#include "pullback/ops/elementwise.h"
#include "pullback/ops/indexing.h"
#include "pullback/ops/reduce.h"
#include "pullback/ops/shape.h"
#include "tensor/function_ref.h"

namespace pullback::layers {
namespace {

using ops::split_evenly;

/// `a` where `flags`, which have its leading axes, hold.
Tensor where_leading(const Tensor& flags, const Tensor& a, const Operand& b) {
  return where(ops::with_trailing_axes(flags, a.rank() - flags.rank()), a, b);
}

/// Whether each step has an output other than zeros.
Tensor has_output(const StepMask& mask) {
  return mask.gives_zeros ? mask.counts : cumsum(astype(mask.counts, DType::kInt64), 0) > 0;
}

/// For each sequence, its steps at `steps`, which is [any, batch].
Tensor pick_steps(const Tensor& sequence, const Tensor& steps) {
  const Tensor batch = size_of(sequence, 1);
  return take(reshape(sequence, ops::joined({size_of(sequence, 0) * batch, size_of(sequence, 2)})),
              steps * batch + arange(0, batch));
}

/// Runs a kernel that knows no masks, and gives each part of the state after each step. The steps
/// that count are moved to the front, where no masked step can reach them.
RecurrentResult with_kernel(FunctionRef<Tensors(const Tensor&)> kernel, const Tensor& projected,
                            const Tensors& first, const StepMask& mask) {
  RecurrentResult result;
  if (!mask.counts.defined()) {
    const Tensors states = kernel(projected);
    for (const Tensor& state : states) result.state.push_back(take(state, -1));
    result.outputs = states[0];
    return result;
  }
  const Tensor counted = astype(mask.counts, DType::kInt64);
  const Tensors states = kernel(pick_steps(projected, argsort(1 - counted, 0)));
  const Tensor done = cumsum(counted, 0);
  for (size_t i = 0; i < states.size(); ++i) {
    const Tensor all = concatenate({expand_dims(first[i], 0), states[i]});
    if (i == 0) result.outputs = where_leading(has_output(mask), pick_steps(all, done), 0);
    result.state.push_back(pick_steps(all, sum(counted, 0)));
  }
  return result;
}

}  // namespace

RecurrentResult recur(const CellStep& step, const Tensor& inputs, const Tensors& state,
                      const StepMask& mask) {
  const bool is_masked = mask.counts.defined();
  const auto one_step = [&](const Tensors& before, const Tensors& now) -> Scanned {
    Tensors next = step(now[0], before);
    for (size_t i = 0; is_masked && i < next.size(); ++i)
      next[i] = where_leading(now[1], next[i], before[i]);
    return {next, {next[0]}};
  };
  const Scanned all =
      scan(one_step, state, is_masked ? Tensors{inputs, mask.counts} : Tensors{inputs});
  return {is_masked ? where_leading(has_output(mask), all.outputs[0], 0) : all.outputs[0],
          all.state};
}

Tensor reorder_gates(const Tensor& x, const Shape& order) {
  const Tensors parts = split_evenly(x, std::ssize(order));
  Tensors ordered;
  for (const int64_t i : order) ordered.push_back(parts[i]);
  return concatenate(ordered, -1);
}

RecurrentResult simple_rnn(const Tensor& projected, const Tensor& recurrent, const Tensor& hidden,
                           const Activation& activation, const StepMask& mask) {
  const auto step = [&](const Tensor& input, const Tensors& state) -> Tensors {
    const Tensor total = input + matmul(state[0], recurrent);
    return {activation ? activation(total) : tanh(total)};
  };
  return recur(step, projected, {hidden}, mask);
}

RecurrentResult masked_lstm(const Tensor& projected, const Tensor& recurrent, const Tensors& state,
                            const LstmOptions& options, const StepMask& mask) {
  const Tensor weight = transpose(recurrent);
  if (!options.peepholes.defined() && options.clip == 0 && !options.gate && !options.candidate &&
      !options.output) {
    const auto kernel = [&](const Tensor& inputs) -> Tensors {
      const LstmStates all = lstm(inputs, weight, state[0], state[1]);
      return {all.hidden, all.cell};
    };
    return with_kernel(kernel, projected, state, mask);
  }
  const auto step = [&](const Tensor& input, const Tensors& before) -> Tensors {
    const LstmStep next = lstm_cell(input, weight, before[0], before[1], options);
    return {next.hidden, next.cell};
  };
  return recur(step, projected, state, mask);
}

RecurrentResult masked_gru(const Tensor& projected, const Tensor& recurrent, const Tensor& hidden,
                           const GruOptions& options, const StepMask& mask) {
  const Tensor bias = options.candidate_bias.defined()
                          ? options.candidate_bias
                          : zeros({recurrent.dim(0)}, recurrent.dtype());
  if (options.reset_after && !options.gate && !options.candidate) {
    const auto kernel = [&](const Tensor& inputs) -> Tensors {
      return {gru(inputs, transpose(recurrent), bias, hidden)};
    };
    return with_kernel(kernel, projected, {hidden}, mask);
  }
  const Tensors weights = split_evenly(recurrent, 3);
  const auto gate = [&](const Tensor& x) { return options.gate ? options.gate(x) : sigmoid(x); };
  const auto step = [&](const Tensor& input, const Tensors& state) -> Tensors {
    const Tensors given = split_evenly(input, 3);
    const Tensor& before = state[0];
    const Tensor update = gate(given[0] + matmul(before, weights[0]));
    const Tensor reset = gate(given[1] + matmul(before, weights[1]));
    const Tensor total =
        given[2] + (options.reset_after ? reset * (matmul(before, weights[2]) + bias)
                                        : matmul(reset * before, weights[2]));
    const Tensor candidate = options.candidate ? options.candidate(total) : tanh(total);
    return {update * before + (1 - update) * candidate};
  };
  return recur(step, projected, {hidden}, mask);
}

}  // namespace pullback::layers
