// LSTMs and GRUs over whole sequences, with one launch for each step, or two for a large one.
#include "backends/gpu/kernels.h"
#include "backends/gpu/launch.h"
#include "backends/gpu/product.h"

namespace pullback::gpu {
namespace {

using ir::Call;

/// The product that each step takes with the recurrent weight, or with its transpose.
class StepProduct {
 public:
  /// `weight` has a row for each column of the product.
  StepProduct(Call& call, const Array& weight, int64_t batch, int64_t units)
      : batch(batch), units(units), call_(call) {
    // The multiply-adds of a step up to which a launch costs more than the slower product.
    constexpr int64_t kMostInStep = int64_t{1} << 24;
    const bool is_apart = batch * weight.size() > kMostInStep;
    this->weight = is_apart ? weight : contiguous(weight, *call.environment.scratch);
    if (is_apart) result_ = call.scratch(weight.dtype, {batch, weight.shape[0]});
    groups = groups_for(batch * units * (is_apart ? 1 : 32));
  }

  /// The product with `state`, or an undefined array if the step's kernel is to take it.
  const Array& of(const Array& state) {
    if (result_.defined()) multiply(call_, state, weight.transposed({1, 0}), result_);
    return result_;
  }
  /// The same for a state of zeros.
  const Array& of_zeros() {
    if (result_.defined()) fill_zeros(result_);
    return result_;
  }

  Array weight;
  int64_t batch;
  int64_t units;
  int64_t groups;

 private:
  Call& call_;
  Array result_;
};

/// Operand `i` at step `t`, with rows that have no gaps.
Array step_of(Call& call, size_t i, int64_t t) { return call.contiguous_input(i).at(0, t); }

void lstm(Call& call) {
  StepProduct product(call, call.input(1), call.shape()[1], call.shape()[2]);
  Array hidden = call.contiguous_input(2);
  Array cell = call.contiguous_input(3);
  const Array results[] = {call.allocate(0), call.allocate(1), call.allocate(2)};
  for (int64_t t = 0; t < call.shape()[0]; ++t) {
    const Array state = std::exchange(hidden, results[0].at(0, t));
    const Array before = std::exchange(cell, results[1].at(0, t));
    launch(gpu_of(call), "lstm_step", product.groups,
           {product.of(state), state, product.weight, product.batch, product.units,
            step_of(call, 0, t), before, hidden, cell, results[2].at(0, t)});
  }
}

void lstm_backward(Call& call) {
  const int64_t steps = call.shape()[0];
  StepProduct product(call, call.input(5).transposed({1, 0}), call.shape(1)[0], call.shape(1)[1]);
  const Array& d_raw = call.allocate(0);
  const Array& d_hidden = call.allocate(1);
  const Array& d_cell = call.allocate(2);
  fill_zeros(d_cell);
  if (steps == 0 || d_hidden.size() == 0) return fill_zeros(d_hidden);
  for (int64_t t = steps; t-- > 0;) {
    const bool is_last = t + 1 == steps;
    const Array next = d_raw.at(0, is_last ? t : t + 1);
    launch(gpu_of(call), "lstm_step_backward", product.groups,
           {is_last ? product.of_zeros() : product.of(next), next, product.weight, product.batch,
            product.units, is_last ? 0 : next.shape[1], step_of(call, 0, t), step_of(call, 1, t),
            step_of(call, 2, t), step_of(call, 3, t),
            t == 0 ? call.contiguous_input(4) : step_of(call, 3, t - 1), d_cell, d_raw.at(0, t)});
  }
  multiply(call, d_raw.at(0, 0), call.input(5), d_hidden);
}

void gru(Call& call) {
  StepProduct product(call, call.input(1), call.shape()[1], call.shape()[2]);
  Array hidden = call.contiguous_input(3);
  const Array results[] = {call.allocate(0), call.allocate(1)};
  for (int64_t t = 0; t < call.shape()[0]; ++t) {
    const Array state = std::exchange(hidden, results[0].at(0, t));
    launch(gpu_of(call), "gru_step", product.groups,
           {product.of(state), state, product.weight, product.batch, product.units,
            step_of(call, 0, t), call.contiguous_input(2), hidden, results[1].at(0, t)});
  }
}

void gru_backward(Call& call) {
  const int64_t steps = call.shape()[0];
  StepProduct product(call, call.input(3).transposed({1, 0}), call.shape(2)[0], call.shape(2)[1]);
  const Array& d_given = call.allocate(0);
  const Array& d_recalled = call.allocate(1);
  const Array& d_hidden = call.allocate(2);
  fill_zeros(d_hidden);
  if (steps == 0 || d_hidden.size() == 0) return;
  for (int64_t t = steps; t-- > 0;) {
    const bool is_last = t + 1 == steps;
    const Array next = d_recalled.at(0, is_last ? t : t + 1);
    launch(gpu_of(call), "gru_step_backward", product.groups,
           {is_last ? product.of_zeros() : product.of(next), next, product.weight, product.batch,
            product.units, is_last ? 0 : next.shape[1], step_of(call, 0, t), step_of(call, 1, t),
            step_of(call, 2, t), d_hidden, d_given.at(0, t), d_recalled.at(0, t)});
  }
  multiply(call, d_recalled.at(0, 0), call.input(3), d_hidden, {.accumulates = true});
}

}  // namespace

ir::Kernels recurrent_kernels() {
  return {{ops::kLstm, lstm, ir::kComputes},
          {ops::kLstmBackward, lstm_backward, ir::kComputes},
          {ops::kGru, gru, ir::kComputes},
          {ops::kGruBackward, gru_backward, ir::kComputes}};
}

}  // namespace pullback::gpu
