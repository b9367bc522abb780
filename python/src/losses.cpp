// Loss functions and recurrent cells.
#include "pullback/ops/losses.h"

#include "bindings.h"
#include "pullback/ops/cells.h"
#include "results.h"

namespace pullback::python {
namespace {

using Activation = std::optional<nb::typed<nb::callable, Tensor(Tensor)>>;

Tensor weighted_by_name(const Tensor& each, const Operand& weights, const std::string& reduction) {
  const int chosen =
      choose("reduction", reduction, {"none", "sum", "mean_by_weight", "mean_by_nonzero_weight"});
  return losses::weighted(each, weights, static_cast<losses::Reduction>(chosen));
}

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

void bind_functions(nb::module_ module) {
  using namespace losses;
  define(module, "weighted", weighted_by_name,
         "`losses` times `weights`, reduced by \"none\", \"sum\", \"mean_by_weight\" or\n"
         "\"mean_by_nonzero_weight\". A mean of nothing is 0.",
         "losses"_a, "weights"_a = 1, "reduction"_a = "mean_by_nonzero_weight");
  define(module, "absolute_difference", absolute_difference, "|predictions - labels|.",
         "predictions"_a, "labels"_a);
  define(module, "squared_error", squared_error, "(predictions - labels)^2.", "predictions"_a,
         "labels"_a);
  define(module, "huber", huber, "Half the squared error up to `delta`, and a line beyond it.",
         "predictions"_a, "labels"_a, "delta"_a = 1.0);
  define(module, "pairwise_squared_error", pairwise_squared_error,
         "The mean squared difference between the errors of two elements along the last axis.",
         "predictions"_a, "labels"_a);
  define(module, "cosine_distance", cosine_distance,
         "1 - sum(predictions * labels), for vectors of length 1.", "predictions"_a, "labels"_a,
         "axis"_a = -1);
  define(module, "l2", l2, "sum(x^2) / 2.", "x"_a);
  define(module, "hinge", hinge,
         "How far each score falls short of 1 for the label 1, or of -1 for the label 0.",
         "scores"_a, "labels"_a);
  define(module, "log_loss", log_loss, "The binary cross-entropy of probabilities.",
         "probabilities"_a, "labels"_a, "epsilon"_a = 0.0);
  define(module, "log_poisson", log_poisson,
         "The negative log-likelihood of Poisson `counts`, without lgamma(counts + 1).",
         "log_rates"_a, "counts"_a);
  define(module, "sigmoid_cross_entropy", sigmoid_cross_entropy,
         "The binary cross-entropy of sigmoid(logits).", "logits"_a, "labels"_a, nb::kw_only(),
         "smoothing"_a = 0.0, "positive_weight"_a = 1);
  define(module, "softmax_cross_entropy", softmax_cross_entropy,
         "The cross-entropy of softmax(logits) with distributions, along the last axis.",
         "logits"_a, "labels"_a, nb::kw_only(), "smoothing"_a = 0.0);
  define(module, "sparse_softmax_cross_entropy", sparse_softmax_cross_entropy,
         "The cross-entropy of softmax(logits) with the index of a class for each example.",
         "logits"_a, "labels"_a);
  define(
      module, "ctc", ctc,
      "The connectionist temporal classification loss of each sequence.\n\n"
      "`log_probabilities` is [batch, steps, classes] and `labels` is [batch, length], of which\n"
      "the first `steps[b]` and `lengths[b]` count.",
      "log_probabilities"_a, "labels"_a, "steps"_a, "lengths"_a, nb::kw_only(), "blank"_a = 0);
}

}  // namespace

void bind_losses(nb::module_& module) {
  bind_functions(module.def_submodule("losses", "Losses for each element or example."));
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
  define_several(module, "gru_cell", gru_cell,
                 "One step of a GRU: (hidden, update gate, reset gate, candidate).\n\n"
                 "Unlike in `gru`, the reset gate scales the state before its product.",
                 "projected"_a, "recurrent"_a, "hidden"_a);
  define_several(module, "sru_cell", sru_cell,
                 "One step of a simple recurrent unit: (hidden, cell).\n\n"
                 "`projected` has the order candidate, forget, reset.",
                 "x"_a, "projected"_a, "cell"_a);
  define_several(module, "sru", sru, "The states after each `sru_cell` of a sequence.", "x"_a,
                 "projected"_a, "cell"_a);
}

}  // namespace pullback::python
