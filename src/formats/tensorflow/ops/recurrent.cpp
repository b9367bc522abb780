// The fused LSTM and GRU cells.
#include "formats/tensorflow/node.h"

namespace pullback::tensorflow {
namespace {

/// One step, from the weights at input `first`. Gives the outputs i, cs, f, o, ci, co and h.
Tensors lstm_step(const TfNode& node, size_t first, const Tensor& x, const Tensor& cell,
                  const Tensor& hidden) {
  const bool is_second_version = node.is("BlockLSTMV2");
  const bool peeps = node.flag("use_peephole");
  const auto gate = [&](const Tensor& sum, const Tensor& seen, size_t peephole) {
    return sigmoid(peeps ? sum + seen * node.input(first + peephole) : sum);
  };
  Tensors sums = ops::split_evenly(
      matmul(concatenate({x, hidden}, 1), node.input(first, 2)) + node.input(first + 4), 4);
  if (is_second_version) std::swap(sums[1], sums[2]);
  const Tensor input = gate(sums[0], cell, 1);
  const Tensor candidate = tanh(sums[1]);
  const Tensor forget =
      gate(sums[2] + node.number("forget_bias", is_second_version ? 0 : 1), cell, 2);
  Tensor next = input * candidate + forget * cell;
  const double limit = node.number("cell_clip", is_second_version ? 0 : 3);
  if (limit > 0) next = clip(next, -limit, limit);
  const Tensor output = gate(sums[3], next, 3);
  const Tensor squashed = tanh(next);
  return {input, next, forget, output, candidate, squashed, output * squashed};
}

TfOutputs LSTMBlockCell(const TfNode& node) {
  return lstm_step(node, 3, node.input(0, 2), node.input(1, 2), node.input(2, 2));
}

/// Input 0 is the number of steps to take; the outputs of any further ones are zero.
TfOutputs BlockLSTM(const TfNode& node) {
  constexpr size_t kOutputs = 7;
  const Tensor x = node.input(1, 3);
  const Tensor cell = node.input(2, 2);
  const Tensor count = ops::as_scalar(node.indices(0));
  const auto step = [&](const Tensor& time, const Tensors& state) {
    Tensors values = lstm_step(node, 4, take(x, time), state[0], state[1]);
    values.insert(values.begin(), {values[1], values.back()});
    return values;
  };
  Tensors stacks =
      ops::scan_steps(count, {cell, node.input(3, 2)}, ir::Types(kOutputs, ir::type_of(cell)),
                      Tensors(kOutputs, shape_of(cell)), step);
  stacks.erase(stacks.begin(), stacks.begin() + 2);
  for (Tensor& stack : stacks) stack = pad(stack, {0, 0, 0}, joined({size_of(x, 0) - count, 0, 0}));
  return stacks;
}

TfOutputs GRUBlockCell(const TfNode& node) {
  const Tensor x = node.input(0, 2);
  const Tensor hidden = node.input(1, 2);
  const Tensors gates = ops::split_evenly(
      sigmoid(matmul(concatenate({x, hidden}, 1), node.input(2, 2)) + node.input(4)), 2);
  const Tensor candidate =
      tanh(matmul(concatenate({x, hidden * gates[0]}, 1), node.input(3, 2)) + node.input(5));
  return {gates[0], gates[1], candidate, gates[1] * (hidden - candidate) + candidate};
}

constexpr std::string_view kLstmOutputs = "i cs f o ci co h";

}  // namespace

void add_recurrent_importers(Importers& table) {
  table.add({
      {"LSTMBlockCell", LSTMBlockCell, nullptr, kLstmOutputs},
      {"BlockLSTM", BlockLSTM, nullptr, kLstmOutputs},
      {"BlockLSTMV2", BlockLSTM, nullptr, kLstmOutputs},
      {"GRUBlockCell", GRUBlockCell, nullptr, "r u c h"},
  });
}

}  // namespace pullback::tensorflow
