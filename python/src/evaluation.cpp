#include "pullback/evaluation.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "feeds.h"
#include "gil.h"
#include "training.h"

namespace pullback::python {
namespace {

nb::any evaluate_any(const Graph& graph, nb::handle data, nb::handle loss, nb::handle output,
                     std::optional<bool> from_logits, int64_t batch_size, int64_t top_k,
                     std::optional<int> threads, const std::string& device,
                     const std::string& precision) {
  const std::vector<Objective> objectives = objectives_from(graph, loss, output, from_logits);
  Tensors outputs;
  for (const Objective& objective : objectives) outputs.push_back(objective.output);
  const Dataset examples = dataset_from(data, outputs);
  const EvaluateOptions options{batch_size,          top_k,
                                threads.value_or(0), [](int64_t) { (*interruptible().poll)(); },
                                precision,           device};
  const auto results = without_gil([&] { return evaluate(graph, examples, objectives, options); });
  const bool several = nb::isinstance<nb::dict>(loss) || is_sequence(loss);
  return nb::borrow<nb::any>(several ? nb::cast(results) : nb::cast(results[0]));
}

std::vector<AnyDict> curves_of(const Evaluation& evaluation) {
  std::vector<AnyDict> curves;
  for (const Evaluation::Curve& curve : evaluation.curves) {
    const std::pair<std::string, std::vector<double>> columns[] = {
        {"thresholds", curve.thresholds},
        {"false_alarm_rate", curve.false_alarm_rate},
        {"recall", curve.recall},
        {"precision", curve.precision}};
    curves.push_back(to_dict(columns));
  }
  return curves;
}

}  // namespace

void bind_evaluation(nb::module_& module) {
  nb::class_<Evaluation>(module, "Evaluation", "How good an output is.")
      .def(
          "__getitem__", [](const Evaluation& all, const std::string& name) { return all[name]; },
          "One of `metrics`.")
      .def("__repr__",
           [](const Evaluation& all) {
             return nb::str("<Evaluation {}>").format(to_dict(all.metrics));
           })
      .def_ro("examples", &Evaluation::examples, "How many were measured.")
      .def_prop_ro(
          "metrics", [](const Evaluation& all) { return to_dict(all.metrics); },
          "Numbers by name, such as \"loss\", \"accuracy\" or \"rmse\". An undefined one is NaN.")
      .def_ro("names", &Evaluation::names, "The classes or targets.")
      .def_prop_ro(
          "details", [](const Evaluation& all) { return to_dict(all.details); },
          "Metrics with a number for each of `names`.")
      .def_ro("confusion", &Evaluation::confusion,
              "How many examples of each class (the row) were taken for each class.")
      .def_ro("reliability", &Evaluation::reliability,
              "For each tenth of confidence: the count, the mean confidence and the accuracy.")
      .def_prop_ro("curves", curves_of,
                   "For each class, the points of its ROC and precision-recall curves: a dict of\n"
                   "\"thresholds\", \"false_alarm_rate\", \"recall\" and \"precision\".")
      .def_prop_ro(
          "worst",
          [](const Evaluation& all) {
            Shape rows;
            for (const Evaluation::Example& example : all.worst) rows.push_back(example.row);
            return rows;
          },
          "The positions of the examples with the largest losses, worst first.");
  module.def(
      "evaluate", evaluate_any, "graph"_a, "data"_a, "loss"_a, nb::kw_only(),
      "output"_a = nb::none(), "from_logits"_a = nb::none(), "batch_size"_a = 64, "top_k"_a = 5,
      "threads"_a = nb::none(), "device"_a = EvaluateOptions().device,
      "precision"_a = EvaluateOptions().precision,
      "Runs `graph` on all of `data`, and gives an `Evaluation`, or a list for several losses.\n\n"
      "`data` and `loss` are as for a `Trainer`.");
  define(module, "measure_classes", measure_classes,
         "Measures probabilities against the right classes, or against a 0 or 1 for each.",
         "probabilities"_a, "labels"_a, nb::kw_only(), "top_k"_a = 5);
  define(module, "measure_values", measure_values,
         "Measures predictions against labels of the same shape.", "predictions"_a, "labels"_a);
}

}  // namespace pullback::python
