// Recurrent layers, and the wrappers that work on sequences.
#include "formats/layers/recurrent.h"

#include "formats/dl4j/activations.h"
#include "formats/dl4j/node.h"
#include "ops/shapes.h"
#include "pullback/control.h"
#include "pullback/ops/indexing.h"

namespace pullback::dl4j {
namespace {

int64_t step_axis(const JavaObject& layer) { return has_channels_last(layer) ? 1 : 2; }

/// A view of a layer's sequences as [steps, batch, features], and back.
Tensor steps_first(const JavaObject& layer, const Tensor& x) {
  return moveaxis(x, step_axis(layer), 0);
}
Tensor batch_first(const JavaObject& layer, const Tensor& steps) {
  return moveaxis(steps, 0, step_axis(layer));
}

Tensor first_state(const Dl4jNode& node, const Tensor& steps) {
  return zeros(ops::joined({size_of(steps, 1), node.settings.length("nOut")}), steps.dtype());
}

/// The outputs of all steps. Unlike in Keras, a masked step sets the state to zeros.
Tensor run_steps(const layers::CellStep& step, const Tensor& inputs, const Tensors& state,
                 const Tensor& mask) {
  if (!mask.defined()) return layers::recur(step, inputs, state).outputs;
  const auto masked = [&](const Tensors& before, const Tensors& now) -> Scanned {
    Tensors next = step(now[0], before);
    for (Tensor& part : next) part = part * now[1];
    return {next, {next[0]}};
  };
  return scan(masked, state, {inputs, expand_dims(transpose(mask), 2)}).outputs[0];
}

bool has_peepholes(const JavaObject& layer) { return layer.type().starts_with("Graves"); }

/// The peepholes are three more columns of the recurrent weights.
ParameterSpecs lstm_parameters_with(const JavaObject& layer, const std::string& suffix) {
  const int64_t hidden = layer.length("nOut");
  const int64_t columns = 4 * hidden + (has_peepholes(layer) ? 3 : 0);
  return {{"W" + suffix, {layer.length("nIn"), 4 * hidden}, ParameterSpec::kColumnMajor},
          {"RW" + suffix, {hidden, columns}, ParameterSpec::kColumnMajor},
          {"b" + suffix, {4 * hidden}}};
}

ParameterSpecs lstm_parameters(const JavaObject& layer) { return lstm_parameters_with(layer, ""); }

ParameterSpecs two_way_parameters(const JavaObject& layer) {
  ParameterSpecs specs = lstm_parameters_with(layer, "F");
  for (ParameterSpec& spec : lstm_parameters_with(layer, "B")) specs.push_back(std::move(spec));
  return specs;
}

/// DL4J's gates have the order cell, forget, output, input; and its peepholes the same, without
/// the cell. Ours are the reverse.
Tensor lstm_outputs(const Dl4jNode& node, const Tensor& steps, const Tensor& mask,
                    const std::string& suffix) {
  const JavaObject& layer = node.settings;
  const auto reordered = [](const Tensor& x) { return layers::reorder_gates(x, {3, 2, 1, 0}); };
  const Tensor projected = layers::dense(steps, reordered(node.parameter("W" + suffix)),
                                         reordered(node.parameter("b" + suffix)));
  Tensor recurrent = node.parameter("RW" + suffix);
  LstmOptions options;
  if (has_peepholes(layer)) {
    options.peepholes = ravel(transpose(flip(slice(recurrent, -3, INT64_MAX, 1), 1)));
    recurrent = slice(recurrent, 0, -3, 1);
  }
  recurrent = reordered(recurrent);
  if (activation_name(layer) != "tanh") options.candidate = options.output = activation_of(layer);
  const char* gate = "gateActivationFn";
  if (layer.has(gate) && activation_name(layer, gate) != "sigmoid")
    options.gate = activation_of(layer, gate);

  const Tensors state(2, first_state(node, steps));
  if (!mask.defined()) return layers::masked_lstm(projected, recurrent, state, options).outputs;
  const Tensor weight = transpose(recurrent);
  const auto step = [&](const Tensor& input, const Tensors& before) -> Tensors {
    const LstmStep next = lstm_cell(input, weight, before[0], before[1], options);
    return {next.hidden, next.cell};
  };
  return run_steps(step, projected, state, mask);
}

Tensor Lstm(const Dl4jNode& node) {
  const Tensor steps = steps_first(node.settings, node.dropped(node.input(3)));
  return batch_first(node.settings, lstm_outputs(node, steps, node.mask, ""));
}

Tensor reversed_mask(const Tensor& mask) { return mask.defined() ? flip(mask, 1) : mask; }

Tensor TwoWayLstm(const Dl4jNode& node) {
  const Tensor steps = steps_first(node.settings, node.input(3));
  const Tensor backward = lstm_outputs(node, flip(steps, 0), reversed_mask(node.mask), "B");
  return batch_first(node.settings, lstm_outputs(node, steps, node.mask, "F") + flip(backward, 0));
}

ParameterSpecs simple_parameters(const JavaObject& layer) {
  const int64_t hidden = layer.length("nOut");
  ParameterSpecs specs = dense_parameters(layer.length("nIn"), hidden);
  specs.insert(specs.begin() + 1, {"RW", {hidden, hidden}, ParameterSpec::kColumnMajor});
  if (layer.flag("hasLayerNorm", false)) specs.push_back({"g", {2 * hidden}});
  return specs;
}

Tensor SimpleRnn(const Dl4jNode& node) {
  const Tensor steps = steps_first(node.settings, node.dropped(node.input(3)));
  const Tensor gains = node.optional_parameter("g");
  const auto normalized = [&](const Tensor& x, size_t half) {
    if (!gains.defined()) return x;
    return layer_norm(x, ops::split_evenly(gains, 2)[half], {}, kNormEpsilon);
  };
  const auto step = [&](const Tensor& input, const Tensors& state) -> Tensors {
    return {node.activated(input + normalized(matmul(state[0], node.parameter("RW")), 1))};
  };
  const Tensor projected = normalized(matmul(steps, node.parameter("W")), 0) + node.parameter("b");
  return batch_first(node.settings,
                     run_steps(step, projected, {first_state(node, steps)}, node.mask));
}

ExampleShape takes_any_steps(const JavaObject& wrapper, const ExampleShape& /*gives*/) {
  return shape_taken(wrapper.wrapped(), {});
}

ParameterSpecs wrapped_parameters(const JavaObject& wrapper) {
  return parameters_of(wrapper.wrapped());
}

ParameterSpecs bidirectional_parameters(const JavaObject& wrapper) {
  ParameterSpecs specs;
  for (const std::string way : {"fwd", "bwd"}) {
    for (ParameterSpec& spec : parameters_of(wrapper.object(way))) {
      spec.name.insert(0, 1, way[0]);
      specs.push_back(std::move(spec));
    }
  }
  return specs;
}

Tensor Bidirectional(const Dl4jNode& node) {
  const JavaObject& wrapper = node.settings;
  const int64_t axis = step_axis(wrapper);
  Dl4jNode forward = node.inner(wrapper.object("fwd"), node.input(3));
  Dl4jNode backward = node.inner(wrapper.object("bwd"), flip(node.input(3), axis));
  forward.prefix += 'f';
  backward.prefix += 'b';
  backward.mask = reversed_mask(node.mask);
  const Tensor a = forward.result();
  const bool has_steps = a.rank() == 3;
  const Tensor b = has_steps ? flip(backward.result(), axis) : backward.result();
  const std::string mode = wrapper.text("mode");
  if (mode == "ADD") return a + b;
  if (mode == "MUL") return a * b;
  if (mode == "AVERAGE") return (a + b) * 0.5;
  if (mode != "CONCAT") throw Unsupported(fmt::format("mode=\"{}\"", mode));
  return concatenate({a, b}, has_steps ? 3 - axis : 1);
}

/// The mask that a MaskZeroLayer in or within `layer` makes of `x`; undefined if there is none.
Tensor mask_within(const JavaObject& layer, const Tensor& x) {
  if (!layer.defined()) return {};
  if (layer.type() != "MaskZeroLayer") return mask_within(layer.wrapped(), x);
  const int64_t features =
      layer.wrapped().type().starts_with("Embedding") ? 1 : 3 - step_axis(layer);
  return astype(any(not_equal(x, layer.number("maskingValue", 0)), features), x.dtype());
}

ExampleShape takes_masked_steps(const JavaObject& wrapper, const ExampleShape& gives) {
  const ExampleShape inner = shape_taken(wrapper.wrapped(), gives);
  return inner.size() == 1 ? with_channels(inner, 1, false) : inner;
}

Tensor MaskZero(const Dl4jNode& node) {
  const std::string type = node.settings.innermost().type();
  if (!type.ends_with("LSTM") && type != "SimpleRnn" && type != "RnnOutputLayer" &&
      type != "EmbeddingSequenceLayer") {
    throw Unsupported("a mask for " + type);
  }
  Dl4jNode inner = node.inner(node.settings.wrapped(), node.input(3));
  inner.mask = astype(mask_within(node.settings, inner.input()), node.network->dtype);
  return inner.result();
}

Tensor LastTimeStep(const Dl4jNode& node) {
  const Tensor x = node.input(3);
  const Tensor y = node.inner(node.settings.wrapped(), x).result();
  const int64_t axis = step_axis(node.settings);
  const Tensor mask = node.mask.defined() ? node.mask : mask_within(node.settings.wrapped(), x);
  if (!mask.defined()) return take(y, -1, axis);
  const Tensor last = max(where(mask > 0, ops::positions_along(mask, 1), 0), 1);
  return gather_nd(moveaxis(y, axis, 1), expand_dims(last, 1), 1);
}

ExampleShape takes_each_step(const JavaObject& wrapper, const ExampleShape& /*gives*/) {
  ExampleShape shape = shape_taken(wrapper.wrapped(), {});
  if (shape.empty()) shape.emplace_back();
  shape.emplace(shape.begin() + step_axis(wrapper) - 1);
  return shape;
}

Tensor TimeDistributed(const Dl4jNode& node) {
  const int64_t axis = step_axis(node.settings);
  const Tensor x = moveaxis(node.input(), axis, 1);
  const auto lengths = [](const Tensor& of, int64_t first, int64_t end) {
    return slice(shape_of(of), first, end, 0);
  };
  const Tensor rows =
      reshape(x, ops::joined({size_of(x, 0) * size_of(x, 1), lengths(x, 2, INT64_MAX)}));
  const Tensor y = node.inner(node.settings.wrapped(), rows).result();
  return moveaxis(reshape(y, ops::joined({lengths(x, 0, 2), lengths(y, 1, INT64_MAX)})), 1, axis);
}

ExampleShape takes_one_step(const JavaObject& layer, const ExampleShape& gives) {
  return {takes_rank<3>(layer, gives)[2 - step_axis(layer)]};
}

Tensor RepeatVector(const Dl4jNode& node) {
  const Tensor x = node.dropped(node.input(2));
  return batch_first(node.settings,
                     broadcast_to(x, ops::joined({node.settings.length("n"), shape_of(x)})));
}

/// Without a mask from outside, which an archive does not hold, it changes nothing.
Tensor Mask(const Dl4jNode& node) { return node.input(); }

}  // namespace

void add_recurrent_importers(Importers& table) {
  table.add({
      {"LSTM", Lstm, takes_sequence, lstm_parameters},
      {"GravesLSTM", Lstm, takes_sequence, lstm_parameters},
      {"GravesBidirectionalLSTM", TwoWayLstm, takes_sequence, two_way_parameters},
      {"SimpleRnn", SimpleRnn, takes_sequence, simple_parameters},
      {"Bidirectional", Bidirectional, takes_any_steps, bidirectional_parameters},
      {"LastTimeStep", LastTimeStep, takes_any_steps, wrapped_parameters},
      {"MaskZeroLayer", MaskZero, takes_masked_steps, wrapped_parameters},
      {"TimeDistributed", TimeDistributed, takes_each_step, wrapped_parameters},
      {"RepeatVector", RepeatVector, takes_one_step},
      {"MaskLayer", Mask, takes_what_it_gives},
  });
}

}  // namespace pullback::dl4j
