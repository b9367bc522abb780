// The layers whose Python forms differ from their declarations.
#include "pullback/ops/nn.h"

#include "bindings.h"
#include "pullback/ops/cells.h"
#include "results.h"

namespace pullback::python {
namespace {

using Activation = std::optional<nb::typed<nb::callable, Tensor(Tensor)>>;

LstmOptions::Activation activation_of(const Activation& function) {
  if (!function) return {};
  return [function](const Tensor& x) { return Convert<Tensor>::from((*function)(x)); };
}

nb::typed<nb::tuple, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor> lstm_step(
    const Tensor& projected, const Tensor& recurrent, const Tensor& hidden, const Tensor& cell,
    Argument<Tensor> peepholes, double clip, const Activation& gate, const Activation& candidate,
    const Activation& output) {
  const LstmStep step = lstm_cell(projected, recurrent, hidden, cell,
                                  {or_undefined(peepholes), clip, activation_of(gate),
                                   activation_of(candidate), activation_of(output)});
  return nb::make_tuple(step.hidden, step.cell, step.input_gate, step.output_gate, step.forget_gate,
                        step.candidate);
}

LstmLayer lstm_steps(const Tensor& projected, const Tensor& recurrent, const Tensor& hidden,
                     const Tensor& cell, Argument<Tensor> peepholes, double clip,
                     const Activation& gate, const Activation& candidate, const Activation& output,
                     Argument<Tensor> lengths, bool reverse) {
  return lstm_layer(projected, recurrent, hidden, cell,
                    {or_undefined(peepholes), clip, activation_of(gate), activation_of(candidate),
                     activation_of(output)},
                    or_undefined(lengths), reverse);
}

Tensor normalize(const Tensor& x, Argument<Tensor> scale, Argument<Tensor> bias, double epsilon) {
  return layer_norm(x, or_undefined(scale), or_undefined(bias), epsilon);
}

}  // namespace

void bind_nn(nb::module_& module) {
  define(module, "layer_norm", normalize,
         "(x - mean) / sqrt(variance + epsilon) along the last axis, times `scale`, plus `bias`.",
         "x"_a, "scale"_a = nb::none(), "bias"_a = nb::none(), nb::kw_only(), "epsilon"_a = 1e-5);
  define(module, "lstm_cell", lstm_step,
         "One step of an LSTM: (hidden, cell, input gate, output gate, forget gate, candidate).\n\n"
         "The operands are those of `lstm`. `peepholes` is [3 * hidden], for the three gates, and\n"
         "`clip` limits the cell state. The last three replace `sigmoid` and `tanh`.",
         "projected"_a, "recurrent"_a, "hidden"_a, "cell"_a, nb::kw_only(),
         "peepholes"_a = nb::none(), "clip"_a = 0.0, "gate"_a = nb::none(),
         "candidate"_a = nb::none(), "output"_a = nb::none());
  define_several(module, "lstm_layer", lstm_steps,
                 "`lstm_cell` over sequences: (outputs, last hidden state, last cell state).\n\n"
                 "Only the first `lengths[b]` steps of sequence `b` count.",
                 "projected"_a, "recurrent"_a, "hidden"_a, "cell"_a, nb::kw_only(),
                 "peepholes"_a = nb::none(), "clip"_a = 0.0, "gate"_a = nb::none(),
                 "candidate"_a = nb::none(), "output"_a = nb::none(), "lengths"_a = nb::none(),
                 "reverse"_a = false);
}

}  // namespace pullback::python
