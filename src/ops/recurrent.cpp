// Whole-sequence LSTM and GRU: composites whose expansions are loops.
#include "graph/all_ops.h"
#include "ops/batching.h"
#include "ops/rules.h"
#include "ops/shapes.h"

namespace pullback {
namespace {

using namespace ops;

/// The lengths that a recurrent op's operands must agree on.
class Lengths {
 public:
  explicit Lengths(const Inference& in) : in_(in), dtype_(in.common_dtype()) {}

  void sequence(size_t i, int64_t gates) {
    match(i, {{&steps_, 1}, {&batch_, 1}, {&hidden_, gates}});
  }
  void state(size_t i) { match(i, {{&batch_, 1}, {&hidden_, 1}}); }
  void weight(size_t i, int64_t gates) { match(i, {{&hidden_, gates}, {&hidden_, 1}}); }
  void bias(size_t i) { match(i, {{&hidden_, 1}}); }

  [[nodiscard]] Type sequence_type(int64_t gates) const {
    return {dtype_, Dims{steps_, batch_, product({hidden_, gates})}};
  }
  [[nodiscard]] Type state_type() const { return {dtype_, Dims{batch_, hidden_}}; }

 private:
  /// Each axis is a multiple of one of the lengths.
  void match(size_t i, const std::vector<std::pair<int64_t*, int64_t>>& axes) {
    const Dims shape = in_.shape(i).value_or(Dims(axes.size(), kUnknown));
    bool fits = shape.size() == axes.size();
    for (size_t axis = 0; fits && axis < axes.size(); ++axis) {
      const auto [length, multiple] = axes[axis];
      if (shape[axis] == kUnknown) continue;
      if (*length == kUnknown) *length = shape[axis] / multiple;
      fits = *length * multiple == shape[axis];
    }
    if (!fits) {
      fail("operand {} of {}, {}, does not fit states of shape {}", i, in_.op.name,
           to_string(in_.type(i)), to_string(Dims{steps_, batch_, hidden_}));
    }
  }

  const Inference& in_;
  DType dtype_;
  int64_t steps_ = kUnknown;
  int64_t batch_ = kUnknown;
  int64_t hidden_ = kUnknown;
};

/// Loops over the steps of `sequence`, and stacks a [batch, widths[i] * hidden] for each `i`.
Tensors over_steps(const Tensor& sequence, const Tensors& state, const Shape& widths,
                   FunctionRef<Tensors(const Tensor&, const Tensors&)> step) {
  Types types;
  Tensors shapes;
  for (const int64_t width : widths) {
    types.push_back({sequence.dtype(), Dims(2, kUnknown)});
    shapes.push_back(shape_of(state[0]) * Tensor::from(Shape{1, width}));
  }
  return scan_steps(size_of(sequence, 0), state, types, shapes, step);
}

/// The state before each step, from the first and those after each step.
Tensor shifted(const Tensor& first, const Tensor& after) {
  return slice(concatenate({expand_dims(first, 0), after}), 0, -1, 0);
}

Tensor weight_gradient(const Tensor& gates, const Tensor& previous) {
  return matmul(transpose(as_matrix(gates)), as_matrix(previous));
}

Tensor sigmoid_slope(const Tensor& y) { return y * (1 - y); }

Tensors expand_lstm(const Tensors& in, const Attributes& /*attributes*/) {
  const Tensor weight = transpose(in[1]);
  const Tensors results = over_steps(
      in[0], {in[2], in[3]}, {1, 1, 4}, [&](const Tensor& t, const Tensors& state) -> Tensors {
        const Tensors raw = split_evenly(take(in[0], t) + matmul(state[0], weight), 4);
        const Tensors gates{sigmoid(raw[0]), sigmoid(raw[1]), sigmoid(raw[2]), tanh(raw[3])};
        const Tensor cell = gates[2] * state[1] + gates[0] * gates[3];
        const Tensor hidden = gates[1] * tanh(cell);
        return {hidden, cell, hidden, cell, concatenate(gates, -1)};
      });
  return {results.begin() + 2, results.end()};
}

Tensors expand_lstm_backward(const Tensors& in, const Attributes& /*attributes*/) {
  const Tensor previous_cells = shifted(in[4], in[3]);
  const Tensor zero = zeros_like(in[4]);
  const Tensors results = over_steps(
      in[0], {zero, zero}, {4}, [&](const Tensor& step, const Tensors& state) -> Tensors {
        const Tensor t = -1 - step;
        const Tensors gates = split_evenly(take(in[2], t), 4);
        const Tensor squashed = tanh(take(in[3], t));
        const Tensor d_hidden = state[0] + take(in[0], t);
        const Tensor d_cell =
            state[1] + take(in[1], t) + d_hidden * gates[1] * (1 - square(squashed));
        const Tensor d_raw =
            concatenate({d_cell * gates[3] * sigmoid_slope(gates[0]),
                         d_hidden * squashed * sigmoid_slope(gates[1]),
                         d_cell * take(previous_cells, t) * sigmoid_slope(gates[2]),
                         d_cell * gates[0] * (1 - square(gates[3]))},
                        -1);
        return {matmul(d_raw, in[5]), d_cell * gates[2], d_raw};
      });
  return {flip(results[2], 0), results[0], results[1]};
}

Tensors expand_gru(const Tensors& in, const Attributes& /*attributes*/) {
  const Tensor weight = transpose(in[1]);
  const Tensors results =
      over_steps(in[0], {in[3]}, {1, 4}, [&](const Tensor& t, const Tensors& state) -> Tensors {
        const Tensors given = split_evenly(take(in[0], t), 3);
        const Tensors recalled = split_evenly(matmul(state[0], weight), 3);
        const Tensor update = sigmoid(given[0] + recalled[0]);
        const Tensor reset = sigmoid(given[1] + recalled[1]);
        const Tensor memory = recalled[2] + in[2];
        const Tensor candidate = tanh(given[2] + reset * memory);
        const Tensor hidden = candidate + update * (state[0] - candidate);
        return {hidden, hidden, concatenate({update, reset, candidate, memory}, -1)};
      });
  return {results.begin() + 1, results.end()};
}

Tensors expand_gru_backward(const Tensors& in, const Attributes& /*attributes*/) {
  const Tensor zero = zeros(shape_part(in[0], 1), in[0].dtype());
  const Tensors results =
      over_steps(in[0], {zero}, {3, 3}, [&](const Tensor& step, const Tensors& state) -> Tensors {
        const Tensor t = -1 - step;
        const Tensors gates = split_evenly(take(in[1], t), 4);
        const Tensor d_hidden = state[0] + take(in[0], t);
        const Tensor d_candidate = d_hidden * (1 - gates[0]) * (1 - square(gates[2]));
        const Tensor d_update = d_hidden * (take(in[2], t) - gates[2]) * sigmoid_slope(gates[0]);
        const Tensor d_reset = d_candidate * gates[3] * sigmoid_slope(gates[1]);
        const Tensor d_recalled = concatenate({d_update, d_reset, d_candidate * gates[1]}, -1);
        return {d_hidden * gates[0] + matmul(d_recalled, in[3]),
                concatenate({d_update, d_reset, d_candidate}, -1), d_recalled};
      });
  return {flip(results[1], 0), flip(results[2], 0), results[0]};
}

}  // namespace

/// From the cotangents of the hidden states and of the cells, the gates, the cells, the first cell
/// and the weight: the cotangents of the projected input and of the two first states.
const Op ops::kLstmBackward(
    {.name = "lstm_backward",
     .dtypes = kFloats,
     .infer = [](const Inference& in) -> Types {
       Lengths lengths(in);
       for (size_t i = 0; i < 4; ++i) lengths.sequence(i, i == 2 ? 4 : 1);
       lengths.state(4);
       lengths.weight(5, 4);
       return {lengths.sequence_type(4), lengths.state_type(), lengths.state_type()};
     },
     .expand = expand_lstm_backward,
     .batch = [](Batching& b) -> Tensors {
       return batch_merged(b, {1, 1, 1, 1, 0}, {1, 0, 0});
     },
     .multiply_adds = [](const RunShapes& s) { return product(s.output()) * s.input().back(); }});

/// Gives the hidden states, the cells and the activated gates.
const Op ops::kLstm(
    {.name = "lstm",
     .dtypes = kFloats,
     .infer = [](const Inference& in) -> Types {
       Lengths lengths(in);
       lengths.sequence(0, 4);
       lengths.weight(1, 4);
       lengths.state(2);
       lengths.state(3);
       return {lengths.sequence_type(1), lengths.sequence_type(1), lengths.sequence_type(4)};
     },
     .vjp =
         [](Vjp& v) {
           const Tensors& back = v.once([&] {
             return kLstmBackward.apply({v.cotangent(0), v.cotangent(1), v.output(2), v.output(1),
                                         v.input(3), v.input(1)});
           });
           if (v.operand == 1) return weight_gradient(back[0], shifted(v.input(2), v.output(0)));
           return back[v.operand == 0 ? 0 : v.operand - 1];
         },
     .expand = expand_lstm,
     .residuals = 1,
     .batch = [](Batching& b) -> Tensors {
       return batch_merged(b, {1, std::nullopt, 0, 0}, {1, 1, 1});
     },
     .multiply_adds = [](const RunShapes& s) { return product(s.input()) * s.output().back(); }});

/// From the cotangent of the states, the gates, the states before each step and the weight: the
/// cotangents of the projected input, of the recurrent products and of the first state.
const Op ops::kGruBackward(
    {.name = "gru_backward",
     .dtypes = kFloats,
     .infer = [](const Inference& in) -> Types {
       Lengths lengths(in);
       for (size_t i = 0; i < 3; ++i) lengths.sequence(i, i == 1 ? 4 : 1);
       lengths.weight(3, 3);
       return {lengths.sequence_type(3), lengths.sequence_type(3), lengths.state_type()};
     },
     .expand = expand_gru_backward,
     .batch = [](Batching& b) -> Tensors {
       return batch_merged(b, {1, 1, 1}, {1, 1, 0});
     },
     .multiply_adds = [](const RunShapes& s) { return product(s.output()) * s.input().back(); }});

/// Gives the states, and the gates: update, reset, candidate, and what the reset gate scaled.
const Op ops::kGru({.name = "gru",
                    .dtypes = kFloats,
                    .infer = [](const Inference& in) -> Types {
                      Lengths lengths(in);
                      lengths.sequence(0, 3);
                      lengths.weight(1, 3);
                      lengths.bias(2);
                      lengths.state(3);
                      return {lengths.sequence_type(1), lengths.sequence_type(4)};
                    },
                    .vjp =
                        [](Vjp& v) {
                          const Tensors& back = v.once([&] {
                            const Tensor previous = shifted(v.input(3), v.output(0));
                            Tensors results = kGruBackward.apply(
                                {v.cotangent(0), v.output(1), previous, v.input(1)});
                            results.push_back(previous);
                            return results;
                          });
                          if (v.operand == 1) return weight_gradient(back[1], back[3]);
                          if (v.operand == 2) return sum(split_evenly(back[1], 3)[2], {0, 1});
                          return back[v.operand == 0 ? 0 : 2];
                        },
                    .expand = expand_gru,
                    .residuals = 1,
                    .batch = [](Batching& b) -> Tensors {
                      return batch_merged(b, {1, std::nullopt, std::nullopt, 0}, {1, 1});
                    },
                    .multiply_adds =
                        [](const RunShapes& s) { return product(s.input()) * s.output().back(); }});

LstmStates lstm(const Tensor& projected, const Tensor& recurrent, const Tensor& hidden,
                const Tensor& cell) {
  const Tensors results = kLstm.apply({projected, recurrent, hidden, cell});
  return {results[0], results[1]};
}

Tensor gru(const Tensor& projected, const Tensor& recurrent, const Tensor& candidate_bias,
           const Tensor& hidden) {
  return kGru({projected, recurrent, candidate_bias, hidden});
}

}  // namespace pullback
