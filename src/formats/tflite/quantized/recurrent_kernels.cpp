// The LSTM with states of 8 and 16 bits, and the SVDF of integers.
#include <cmath>

#include "formats/tflite/quantized/gate_functions.h"
#include "formats/tflite/quantized/kernels.h"
#include "pullback/control.h"

namespace pullback::tflite {
namespace {

/// The int32 sums of `x` times each row of weights.
Tensor products(const Tensor& x, const Tensor& rows) {
  return matmul(x, astype(transpose(rows), DType::kInt32));
}

Tensor saturated(const Tensor& x) { return clip(x, INT16_MIN, INT16_MAX); }

Tensor looked_up(const Tensor& table, const Tensor& x) {
  return astype(take(table, x - INT16_MIN), DType::kInt32);
}

/// Where the groups of an LSTM's inputs begin. Most have an entry for each gate.
enum LstmInput : std::uint8_t {
  kInputWeights = 1,
  kRecurrentWeights = 5,
  kPeepholes = 9,  ///< The cell gate has none.
  kGateBiases = 12,
  kProjection = 16,
  kProjectionBias,
  kOutputState,
  kCellState,
  kLayerNorms,
};

/// The gates' sums have 3 bits before the point, and their results none.
struct IntegerLstm {
  static constexpr float kGateUnit = 0x1p-12F;
  static constexpr size_t kGates = 4;  ///< Input, forget, cell and output.

  Tensors operator()(const KernelOperands& operands) const {
    const std::vector<QuantizedTensor>& in = operands.inputs;
    QuantizedTensor x = in[0];
    x.values = !is_sequence ? expand_dims(x.values, 0) : with_steps_first(x.values);
    const auto first_state = [&](size_t i, const Tensor& width) {
      return broadcast_to(reshape(in[i].values, joined({-1, width})),
                          joined({size_of(x.values, 1), width}));
    };
    const Tensor sums =
        products(x.centered(), all_gates(in, kInputWeights)) + all_gates(in, kGateBiases);
    const Tensor projected = saturated(factors(in, kInputWeights, x.scale)(sums));

    const Tensor recurrent = all_gates(in, kRecurrentWeights);
    const FixedPoint recurrent_factors = factors(in, kRecurrentWeights, in[kOutputState].scale);
    const Tables tables{sigmoid_table(), tanh_table(3), tanh_table(15 + cell_exponent)};
    const auto step = [&](const Tensors& state, const Tensors& now) {
      const QuantizedTensor last{state[0], {}, in[kOutputState].zero};
      const Tensor gates = now[0] + recurrent_factors(products(last.centered(), recurrent));
      return advance(in, tables, saturated(gates), astype(state[1], DType::kInt32));
    };
    const Tensor& weights = in[kRecurrentWeights + kGates - 1].values;
    const Scanned result = scan(step,
                                {first_state(kOutputState, size_of(weights, 1)),
                                 first_state(kCellState, size_of(weights, 0))},
                                {projected});
    const Tensor& steps = result.outputs[0];
    return {is_sequence ? with_steps_first(steps) : squeeze(steps, 0), result.state[0],
            result.state[1]};
  }

  struct Tables {
    Tensor sigmoid;
    Tensor tanh;
    Tensor cell_tanh;
  };

  [[nodiscard]] Scanned advance(const std::vector<QuantizedTensor>& in, const Tables& tables,
                                const Tensor& gates, const Tensor& cell) const {
    const Tensors sums = ops::split_evenly(gates, static_cast<int64_t>(kGates - first_gate));
    const auto gate = [&](size_t number, const Tensor& seen) {
      Tensor sum = sums[number - first_gate];
      if (has_peepholes) {
        const QuantizedTensor& weights = in[kPeepholes + std::min<size_t>(number, 2)];
        const FixedPoint factor =
            FixedPoint::of(std::ldexp(1 / kGateUnit, cell_exponent) * weights.scale);
        sum = saturated(sum + factor(weights.centered() * seen));
      }
      return looked_up(tables.sigmoid, sum);
    };
    const Tensor forget = gate(1, cell);
    const Tensor input = first_gate == 0 ? gate(0, cell) : INT16_MAX - forget;
    const Tensor candidate = looked_up(tables.tanh, sums[2 - first_gate]);
    Tensor next = saturated(ops::rounding_shift(forget * cell, 15) +
                            ops::rounding_shift(input * candidate, 30 + cell_exponent));
    if (cell_limit > 0) next = clip(next, -cell_limit, cell_limit);
    const FixedPoint to_hidden = FixedPoint::of(scalar(0x1p-30 / hidden_scale, DType::kFloat32));
    const Tensor exposed = to_hidden(gate(3, next) * looked_up(tables.cell_tanh, next));
    Tensor output = clip(exposed + hidden_zero, INT8_MIN, INT8_MAX);
    if (has_projection) output = project(in, output - hidden_zero);
    output = astype(output, DType::kInt8);
    return {{output, astype(next, DType::kInt16)}, {output}};
  }

  [[nodiscard]] Tensor project(const std::vector<QuantizedTensor>& in, const Tensor& hidden) const {
    Tensor sums = products(hidden, in[kProjection].values);
    if (has_projection_bias) sums = sums + in[kProjectionBias].values;
    const QuantizedTensor& state = in[kOutputState];
    const FixedPoint factor = FixedPoint::of(in[kProjection].scale * hidden_scale / state.scale);
    const Tensor levels =
        clip(factor(sums) + astype(state.zero, DType::kInt32), INT8_MIN, INT8_MAX);
    return projection_limit > 0 ? clip(levels, -projection_limit, projection_limit) : levels;
  }

  /// It is its own inverse.
  [[nodiscard]] Tensor with_steps_first(const Tensor& x) const {
    return is_time_major ? x : swapaxes(x, 0, 1);
  }

  [[nodiscard]] Tensor all_gates(const std::vector<QuantizedTensor>& in, size_t group) const {
    Tensors parts;
    for (size_t gate = first_gate; gate < kGates; ++gate) parts.push_back(in[group + gate].values);
    return concatenate(parts);
  }

  [[nodiscard]] FixedPoint factors(const std::vector<QuantizedTensor>& in, size_t group,
                                   const Tensor& scale) const {
    Tensors parts;
    for (size_t gate = first_gate; gate < kGates; ++gate) {
      const QuantizedTensor& weights = in[group + gate];
      parts.push_back(broadcast_to(weights.scale * scale / kGateUnit, size_of(weights.values, 0)));
    }
    return FixedPoint::of(concatenate(parts));
  }

  bool is_sequence;
  bool is_time_major;
  size_t first_gate;  ///< 1 if the input gate is one less the forget gate.
  bool has_peepholes;
  bool has_projection;
  bool has_projection_bias;
  int cell_exponent;  ///< The cell's scale is this power of two.
  int cell_limit;
  int projection_limit;
  float hidden_scale;
  int64_t hidden_zero;
};

bool is_given(const LiteNode& node, size_t i) {
  return node.has_input(i) && node.input(i).size() != 0;
}

bool holds(const LiteNode& node, size_t i, DType dtype) {
  return is_activation(node, i) && node.input(i).dtype() == dtype;
}

bool is_bias(const LiteNode& node, size_t i) {
  return node.has_input(i) && node.input(i).dtype() == DType::kInt32;
}

bool has_integer_gates(const LiteNode& node, size_t first_gate) {
  for (size_t gate = first_gate; gate < IntegerLstm::kGates; ++gate) {
    const size_t peephole = kPeepholes + std::min<size_t>(gate, 2);
    if (!holds(node, kInputWeights + gate, DType::kInt8) || !is_bias(node, kGateBiases + gate) ||
        !holds(node, kRecurrentWeights + gate, DType::kInt8) ||
        node.input_def(kRecurrentWeights + gate).shape.size() != 2 ||
        (is_given(node, kPeepholes + 2) && !holds(node, peephole, DType::kInt16))) {
      return false;
    }
  }
  return !is_given(node, kProjection) || holds(node, kProjection, DType::kInt8);
}

LevelKernel lstm_kernel(const LiteNode& node) {
  constexpr size_t kIntermediates = 5;
  const std::vector<int>& intermediates = node.definition().intermediates;
  const size_t first_gate = is_given(node, kInputWeights) ? 0 : 1;
  if (intermediates.size() != kIntermediates || intermediates.back() == kNoTensor ||
      !holds(node, 0, DType::kInt8) || !holds(node, kOutputState, DType::kInt8) ||
      !holds(node, kCellState, DType::kInt16) || node.output_dtype() != DType::kInt8 ||
      is_given(node, kLayerNorms + 1) || !has_integer_gates(node, first_gate) ||
      (is_given(node, kProjectionBias) && !is_bias(node, kProjectionBias))) {
    return {};
  }
  const TensorQuantization& hidden =
      node.model().tensor({node.subgraph(), intermediates.back()}).quantization;
  const float cell_scale = node.input_def(kCellState).quantization.scales[0];
  const float cell_exponent = std::round(std::log2(cell_scale));
  if (hidden.scales.size() != 1 || !(hidden.scales[0] > 0) || cell_exponent < -15 ||
      cell_exponent > -9)
    return {};
  const auto limit = [&](std::string_view option, float scale, float largest) {
    const float steps = node.option<float>(option) / scale;
    return steps > 0 ? static_cast<int>(std::min(steps, largest)) : 0;
  };
  const bool is_sequence = !node.is("LSTM");
  return IntegerLstm{
      .is_sequence = is_sequence,
      .is_time_major = is_sequence && node.flag("time_major"),
      .first_gate = first_gate,
      .has_peepholes = is_given(node, kPeepholes + 2),
      .has_projection = is_given(node, kProjection),
      .has_projection_bias = is_given(node, kProjectionBias),
      .cell_exponent = static_cast<int>(cell_exponent),
      .cell_limit = limit("cell_clip", cell_scale, INT16_MAX),
      .projection_limit = limit("proj_clip", node.output_def().quantization.scales[0], INT8_MAX),
      .hidden_scale = hidden.scales[0],
      .hidden_zero = hidden.zero_points[0]};
}

/// The range of the output stands for the activation, which the reference kernel does not apply.
Tensors integer_svdf(int64_t rank, const KernelOperands& operands) {
  const QuantizedTensor& x = operands.inputs[0];
  const QuantizedTensor& features = operands.inputs[1];
  const QuantizedTensor& by_age = operands.inputs[2];
  QuantizedTensor state = operands.inputs[4];
  const Tensor batch = size_of(x.values, 0);
  const FixedPoint to_state = FixedPoint::of(x.scale * features.scale / state.scale);
  const Tensor latest = Clamp{}.levels(to_state(products(x.centered(), features.values)), state);
  const Tensor past = reshape(state.values, joined({batch, shape_of(by_age.values)}));
  state.values = concatenate({slice(past, 1, INT64_MAX, 2), expand_dims(latest, 2)}, 2);
  const Tensor terms = state.centered() * by_age.centered();
  Tensor sums = sum(reshape(terms, joined({batch, floor_divide(size_of(past, 1), rank), -1})), 2);
  if (const Tensor bias = operands.inputs[3].values; bias.defined()) sums = sums + bias;
  const FixedPoint to_output = FixedPoint::of(state.scale * by_age.scale / operands.output.scale);
  return {Clamp{}.levels(to_output(sums), operands.output),
          reshape(state.values, shape_of(operands.inputs[4].values))};
}

}  // namespace

LevelKernel recurrent_kernel(const LiteNode& node) {
  if (!is_activation(node, 0) || !has_levels(node.output_def())) return {};
  if (node.is("LSTM") || node.is("UNIDIRECTIONAL_SEQUENCE_LSTM")) return lstm_kernel(node);
  const bool is_svdf = node.is("SVDF") && is_activation(node, 1) && is_activation(node, 2) &&
                       is_activation(node, 4) && (!node.has_input(3) || is_bias(node, 3));
  return is_svdf ? std::bind_front(integer_svdf, node.integer("rank")) : LevelKernel();
}

}  // namespace pullback::tflite
