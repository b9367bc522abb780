#include "pullback/explain.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "any_data.h"
#include "bindings.h"
#include "dataset/examples.h"
#include "feeds.h"
#include "gil.h"
#include "graph/access.h"
#include "results.h"
#include "tasks/inputs.h"
#include "training.h"

namespace pullback::python {
namespace {

struct NamedExplanation : Explanation {
  std::vector<std::string> features;
};

/// Explains every row of a table, which is prepared as the model's training data was.
NamedExplanation explain_table(const Graph& graph, const Data& data,
                               const ExplainOptions& options) {
  const Dataset table = load_dataset(data, graph, {.test = true, .labelled = false});
  const dataset::Examples& examples = dataset::examples_of(table);
  tasks::require_complete(examples);
  NamedExplanation found{
      explain(graph, table.batch(iota(table.size()).to_vector()).feeds, options)};
  for (const auto& [input, columns] : examples.float_columns) {
    if (options.wrt.defined() ? options.wrt.name() == input : examples.float_columns.size() == 1)
      found.features = columns;
  }
  const HoldGil held;
  for (const std::string& text : examples.warnings) warn(text);
  return found;
}

}  // namespace

void bind_explain(nb::module_& module) {
  const auto field = [](Tensor Explanation::*member) {
    return [member](const NamedExplanation& explanation) -> nb::object {
      const Tensor& tensor = explanation.*member;
      return tensor.defined() ? nb::cast(tensor).attr("numpy")() : nb::none();
    };
  };
  nb::class_<NamedExplanation>(module, "Explanation", "Arrays, each with a row for each example.")
      .def_prop_ro("attributions", field(&Explanation::attributions),
                   nb::sig("def attributions(self) -> numpy.typing.NDArray[typing.Any]"),
                   "Shaped like `wrt`; for Grad-CAM, [examples, height, width].")
      .def_prop_ro("targets", field(&Explanation::targets),
                   nb::sig("def targets(self) -> numpy.typing.NDArray[typing.Any]"),
                   "Which score is explained.")
      .def_prop_ro("scores", field(&Explanation::scores),
                   nb::sig("def scores(self) -> numpy.typing.NDArray[typing.Any]"), "That score.")
      .def_prop_ro("baseline_scores", field(&Explanation::baseline_scores),
                   nb::sig("def baseline_scores(self) -> numpy.typing.NDArray[typing.Any] | None"),
                   "The score at the baseline of integrated gradients.")
      .def_ro("features", &NamedExplanation::features,
              "For a table, the names of the attributions' columns.")
      .def("__repr__", [](const NamedExplanation& explanation) {
        return "<Explanation with attributions " +
               to_string(ir::type_of(explanation.attributions)) + ">";
      });

  module.def(
      "explain",
      [](const Graph& graph, nb::handle feeds, const std::string& method, nb::handle output,
         std::optional<int64_t> target, nb::handle wrt, Argument<Tensor> baseline,
         std::optional<int64_t> steps, double noise, std::uint64_t seed, int threads,
         const std::string& device, const std::string& precision) {
        const auto value = [&](nb::handle key) { return value_in(graph, key); };
        const ExplainOptions options{
            method, value(output), target,    value(wrt), or_undefined(baseline), steps, noise,
            seed,   threads,       precision, device};
        if (nb::cast<bool>(nb::module_::import_("pullback._data").attr("is_table")(feeds))) {
          const Data table = any_data_from(feeds, graph);
          const nb::gil_scoped_release unlocked;
          return explain_table(graph, table, options);
        }
        const BorrowedFeeds borrowed(*ir::module_of(graph), feeds);
        const Feeds given = borrowed.wrapped();
        const nb::gil_scoped_release unlocked;
        return NamedExplanation{explain(graph, given, options)};
      },
      "graph"_a, "feeds"_a, "method"_a = "integrated_gradients", nb::kw_only(),
      "output"_a = nb::none(), "target"_a = nb::none(), "wrt"_a = nb::none(),
      "baseline"_a = nb::none(), "steps"_a = nb::none(), "noise"_a = 0.15, "seed"_a = 0,
      "threads"_a = 0, "device"_a = ExplainOptions().device,
      "precision"_a = ExplainOptions().precision,
      "Says which parts of its input make a model give a score.\n\n"
      "`feeds` is a dict of arrays, a DataFrame or a table's path.\n"
      "`method` is 'saliency', 'integrated_gradients', 'smoothgrad' or 'gradcam'. `output` holds\n"
      "the scores, by default the logits, and `target` chooses one, by default the largest.\n"
      "`wrt` is what to attribute to: the float input, or for Grad-CAM the last feature map.\n"
      "Integrated gradients start at `baseline` (zeros, after any folded scaling). `steps`\n"
      "counts their points, or SmoothGrad's copies, whose noise is `noise` times the\n"
      "input's range.");
  define(module, "heat_map", heat_map,
         "One example's attributions painted over its picture, as uint8[height, width, 3].",
         "picture"_a, "attributions"_a);
}

}  // namespace pullback::python
