// Recurrent layers and their cells. Keras orders an LSTM's gates input, forget, cell, output.
#include "formats/layers/recurrent.h"

#include "formats/keras/layers/windows.h"
#include "formats/keras/translator.h"

namespace pullback::keras {
namespace {

using layers::RecurrentResult;
using layers::StepMask;

enum class CellKind : std::uint8_t { kSimple, kGru, kLstm, kConvLstm, kStack };

CellKind kind_of(const KerasLayer& layer) {
  const std::string& name = layer.class_name;
  const auto has = [&](const char* part) { return name.find(part) != std::string::npos; };
  if (layer.is_custom || !layer.problem.empty())
    throw Unsupported(fmt::format("the cell {}", name));
  if (has("ConvLSTM")) return CellKind::kConvLstm;
  if (has("LSTM")) return CellKind::kLstm;
  if (has("GRU")) return CellKind::kGru;
  if (has("SimpleRNN")) return CellKind::kSimple;
  if (name == "StackedRNNCells") return CellKind::kStack;
  fail("{} is no recurrent cell", name);
}

/// Keras 1 has weights for each gate. These are its letters, in the order of its file.
std::string_view old_gates(const KerasLayer& layer, const KerasVersion& version) {
  if (version.major != 1 || kind_of(layer) == CellKind::kSimple) return "";
  const Json& layout = layer.config["implementation"];
  if (layout.is_text() && layout.text() == "gpu") return "";
  return kind_of(layer) == CellKind::kGru ? "zrh" : "icfo";
}

LayerWeights cell_weights(const KerasLayer& layer, const KerasVersion& version) {
  const bool has_cell =
      !layer.class_name.ends_with("Cell") && !layer.class_name.starts_with("CuDNN");
  const std::string part = has_cell ? "cell" : "";
  const LayerWeights whole =
      with_bias(layer, {{"kernel", true, part}, {"recurrent_kernel", true, part}});
  LayerWeights by_gate;
  for (const char gate : old_gates(layer, version)) {
    for (const LayerWeight& weight : whole) by_gate.push_back({weight.name + '_' + gate});
  }
  return by_gate.empty() ? whole : by_gate;
}

/// A weight with its gates side by side; undefined for a bias that is left out.
Tensor gate_weights(const LayerCall& cell, const std::string& name) {
  const std::string_view old = old_gates(cell.layer(), cell.version());
  if (old.empty()) return cell.weight(name);
  Tensors gates;
  for (const char gate : old == "icfo" ? "ifco" : old) {
    const Tensor stored = cell.weight(name + '_' + gate);
    if (!stored.defined()) return {};
    gates.push_back(stored.rank() > 2 ? kernel_of(cell, stored) : stored);
  }
  return concatenate(gates, -1);
}

struct CellWeights {
  Tensor kernel;
  Tensor recurrent;
  Tensor bias;
};

/// cuDNN's layers keep each gate's matrices transposed, and a second bias for the recurrent
/// product.
void convert_from_cudnn(CellWeights& weights, int64_t gates) {
  Tensors kernels = ops::split_evenly(weights.kernel, gates);
  Tensors recurrents = ops::split_evenly(weights.recurrent, gates);
  for (Tensor& gate : kernels) gate = transpose(reshape(gate, {gate.dim(1), gate.dim(0)}));
  for (Tensor& gate : recurrents) gate = transpose(gate);
  const Tensor biases = reshape(weights.bias, {2, -1});
  weights = {concatenate(kernels, 1), concatenate(recurrents, 1),
             gates == 4 ? sum(biases, 0) : biases};
}

/// Takes the next parts of a given first state, or makes zeros.
class FirstState {
 public:
  explicit FirstState(std::vector<Masked> given) : given_(std::move(given)) {}

  Tensor next(const Tensor& shape, DType dtype) {
    if (given_.empty()) return zeros(shape, dtype);
    if (taken_ == given_.size()) fail("its initial state has only {} parts", given_.size());
    return astype(given_[taken_++].value, dtype);
  }

 private:
  std::vector<Masked> given_;
  size_t taken_ = 0;
};

RecurrentResult run_conv_lstm(const LayerCall& cell, const Tensor& steps, FirstState& first,
                              const StepMask& mask) {
  cell.ignore({"kernel_size", "filters"});
  const Tensor filter = layers::filter_from_kernel(gate_weights(cell, "kernel"));
  const Tensor recurrent = layers::filter_from_kernel(gate_weights(cell, "recurrent_kernel"));
  const Tensor leading = shape_part(steps, 0, 2);
  const Tensor frames =
      cell.to_image(reshape(steps, joined({prod(leading), shape_part(steps, 2)})));
  const Tensor all = layers::add_channel_bias(conv(frames, filter, window_of(cell, filter)),
                                              gate_weights(cell, "bias"));
  const Tensor pixels = shape_part(all, 2);
  const int64_t filters = recurrent.dim(1);
  const bool is_first = cell.has_channels_first();
  const Tensor shape = is_first ? joined({size_of(steps, 1), filters, pixels})
                                : joined({size_of(steps, 1), pixels, filters});
  const Tensors state{cell.to_image(first.next(shape, all.dtype())),
                      cell.to_image(first.next(shape, all.dtype()))};
  const Activation squash = cell.activation("activation", "");
  const Activation gate = cell.activation("recurrent_activation", "");
  if (!squash || !gate) fail("it lacks its activations");
  const auto step = [&](const Tensor& input, const Tensors& before) -> Tensors {
    const Tensors sums = ops::split_evenly(
        input + conv(before[0], recurrent, {.padding = Padding::kSameUpper}), 4, 1);
    const Tensor memory = gate(sums[1]) * before[1] + gate(sums[0]) * squash(sums[2]);
    return {gate(sums[3]) * squash(memory), memory};
  };
  RecurrentResult result =
      layers::recur(step, reshape(all, joined({leading, shape_part(all, 1)})), state, mask);
  if (!is_first) result.outputs = moveaxis(result.outputs, 2, -1);
  for (Tensor& part : result.state) part = cell.from_image(part);
  return result;
}

/// Runs a cell over a whole sequence, which has its steps first.
RecurrentResult run_cell(const LayerCall& cell, const Tensor& given, FirstState& first,
                         const StepMask& mask) {
  cell.ignore({"implementation", "recurrent_dropout"});
  const CellKind kind = kind_of(cell.layer());
  if (kind == CellKind::kStack) {
    // No cell reads one above it, so they can take the sequence in turn.
    RecurrentResult all{given};
    for (const KerasLayer& child : cell.layer().children) {
      const LayerCall inner(cell.translator(), child, cell.passing({LayerArgument::of({{given}})}));
      const RecurrentResult next = run_cell(inner, all.outputs, first, mask);
      inner.refuse_unread();
      all.outputs = next.outputs;
      all.state.insert(all.state.end(), next.state.begin(), next.state.end());
    }
    return all;
  }
  const Tensor steps = cell.with_dropout(astype(given, cell.dtype()), cell.number("dropout", 0),
                                         ops::NoiseKind::kDropout, {0});
  if (kind == CellKind::kConvLstm) return run_conv_lstm(cell, steps, first, mask);

  CellWeights weights{LayerCall::ranked(gate_weights(cell, "kernel"), 2),
                      LayerCall::ranked(gate_weights(cell, "recurrent_kernel"), 2),
                      gate_weights(cell, "bias")};
  const bool is_cudnn = cell.layer().class_name.starts_with("CuDNN");
  if (is_cudnn && weights.bias.defined())
    convert_from_cudnn(weights, kind == CellKind::kLstm ? 4 : 3);
  const int64_t units = weights.recurrent.dim(0);
  cell.expect("units", units);
  const auto next_state = [&] {
    return first.next(joined({size_of(steps, 1), units}), steps.dtype());
  };
  const auto project = [&] {
    return layers::dense(LayerCall::ranked(steps, 3), weights.kernel, weights.bias);
  };
  const Activation squash = cell.activation("activation", "tanh");
  if (kind == CellKind::kSimple)
    return layers::simple_rnn(project(), weights.recurrent, next_state(), squash, mask);
  const Activation gate = cell.activation("recurrent_activation", "sigmoid");
  if (kind == CellKind::kLstm) {
    for (Tensor* weight : {&weights.kernel, &weights.recurrent, &weights.bias}) {
      if (weight->defined()) *weight = layers::reorder_gates(*weight, {0, 3, 1, 2});
    }
    const Tensors state{next_state(), next_state()};
    return layers::masked_lstm(project(), weights.recurrent, state,
                               {.gate = gate, .candidate = squash, .output = squash}, mask);
  }
  layers::GruOptions options{cell.flag("reset_after", is_cudnn), {}, gate, squash};
  if (options.reset_after && weights.bias.defined()) {
    // Only the candidate's recurrent bias cannot be added to that of the input.
    const Tensor both = LayerCall::ranked(weights.bias, 2);
    const Tensors recurrent = split(take(both, 1), {2 * units, units});
    options.candidate_bias = recurrent[1];
    weights.bias = take(both, 0) + pad(recurrent[0], 0, units);
  }
  return layers::masked_gru(project(), weights.recurrent, next_state(), options, mask);
}

/// Keras 2 appends the initial state to the inputs.
std::vector<Masked> initial_state_of(const LayerCall& call) {
  const std::vector<Masked> named = call.argument({"initial_state", "states"}, 1).tensors();
  return named.empty() ? std::vector(call.inputs().begin() + 1, call.inputs().end()) : named;
}

/// A stateful layer's file has no state, so each run starts as its first batch would.
LayerOutputs Recurrent(const LayerCall& call) {
  call.ignore("stateful");
  const Masked& input = call.given();
  const bool is_time_major = call.flag("time_major");
  const bool goes_back = call.flag("go_backwards");
  const auto steps_first = [&](const Tensor& x) { return is_time_major ? x : swapaxes(x, 0, 1); };
  const auto in_order = [&](const Tensor& x) {
    return goes_back ? flip(steps_first(x), 0) : steps_first(x);
  };
  StepMask mask{.gives_zeros = call.flag("zero_output_for_mask")};
  const std::vector<Masked> state = initial_state_of(call);
  // Keras 3 does not hand an input's mask to a layer that is given other tensors too.
  if (input.mask.defined() && (!call.is_keras3() || state.empty() || call.has("mask"))) {
    const bool has_pixels = input.mask.rank() > 2;
    mask.counts = in_order(has_pixels ? any(input.mask, arange(2, input.mask.rank())) : input.mask);
  }
  FirstState first(state);
  RecurrentResult result;
  if (call.is("RNN")) {
    const LayerCall cell(call.translator(), call.layer().children.at(0),
                         call.passing({LayerArgument::of({input})}));
    result = run_cell(cell, in_order(input.value), first, mask);
    cell.refuse_unread();
  } else {
    result = run_cell(call, in_order(input.value), first, mask);
  }
  std::vector<Masked> outputs{call.flag("return_sequences")
                                  ? Masked{steps_first(result.outputs), input.mask}
                                  : Masked{take(result.outputs, -1)}};
  if (call.flag("return_state")) {
    for (const Tensor& part : result.state) outputs.push_back({part});
  }
  return outputs;
}

/// A cell by itself takes one step, and gives its output and then its state.
LayerOutputs Cell(const LayerCall& call) {
  const Tensor step = expand_dims(call.given().value, 0);
  FirstState first(initial_state_of(call));
  RecurrentResult result = run_cell(call, step, first, {});
  result.state.insert(result.state.begin(), take(result.outputs, 0));
  return result.state;
}

LayerOutputs Bidirectional(const LayerCall& call) {
  const Masked& input = call.given();
  const std::vector<Masked> state = initial_state_of(call);
  const auto half = state.begin() + std::ssize(state) / 2;
  const auto run = [&](size_t i, const std::vector<Masked>& first) {
    LayerArguments arguments = call.passing({LayerArgument::of({input}), LayerArgument::of(first)});
    arguments.named = {{"mask", call.argument({"mask"})}};
    return call.call_child(i, std::move(arguments));
  };
  const std::vector<Masked> forward = run(0, {state.begin(), half});
  const std::vector<Masked> backward = run(1, {half, state.end()});
  const KerasLayer& inner = call.layer().children[0];
  const bool is_sequence = inner.has_flag("return_sequences");
  const Tensor a = forward[0].value;
  const Tensor b = is_sequence ? flip(backward[0].value, inner.has_flag("time_major") ? 0 : 1)
                               : backward[0].value;
  const Tensor mask = is_sequence ? input.mask : Tensor();
  std::vector<Masked> outputs{{a, mask}, {b, mask}};
  if (call.has("merge_mode")) {
    const size_t mode = call.choice("merge_mode", {"concat", "sum", "mul", "ave"});
    outputs = {{mode == 0   ? concatenate({a, b}, -1)
                : mode == 1 ? a + b
                : mode == 2 ? a * b
                            : (a + b) / 2,
                mask}};
  }
  for (const auto* side : {&forward, &backward})
    outputs.insert(outputs.end(), side->begin() + 1, side->end());
  return outputs;
}

}  // namespace

void add_recurrent_importers(Importers& table) {
  for (const char* name : {"SimpleRNN", "GRU", "LSTM", "CuDNNGRU", "CuDNNLSTM", "ConvLSTM1D",
                           "ConvLSTM2D", "ConvLSTM3D"})
    table.add({{name, Recurrent, cell_weights}});
  for (const char* name : {"SimpleRNNCell", "GRUCell", "LSTMCell"})
    table.add({{name, Cell, cell_weights}});
  table.add({{"RNN", Recurrent}, {"StackedRNNCells", Cell}, {"Bidirectional", Bidirectional}});
}

}  // namespace pullback::keras
