#include "pullback/explain.h"

#include <nanobind/stl/string.h>

#include "bindings.h"
#include "feeds.h"
#include "graph/access.h"
#include "results.h"
#include "training.h"

namespace pullback::python {

void bind_explain(nb::module_& module) {
  const auto field = [](Tensor Explanation::*member) {
    return [member](const Explanation& explanation) -> nb::object {
      const Tensor& tensor = explanation.*member;
      return tensor.defined() ? nb::cast(tensor).attr("numpy")() : nb::none();
    };
  };
  nb::class_<Explanation>(module, "Explanation", "Arrays, each with a row for each example.")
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
      .def("__repr__", [](const Explanation& explanation) {
        return "<Explanation with attributions " +
               to_string(ir::type_of(explanation.attributions)) + ">";
      });

  module.def(
      "explain",
      [](const Graph& graph, nb::handle feeds, const std::string& method, nb::handle output,
         std::optional<int64_t> target, nb::handle wrt, Argument<Tensor> baseline,
         std::optional<int64_t> steps, double noise, std::uint64_t seed, int threads,
         const std::string& precision) {
        const BorrowedFeeds borrowed(*ir::module_of(graph), feeds);
        const Feeds given = borrowed.wrapped();
        const auto value = [&](nb::handle key) { return value_in(graph, key); };
        const ExplainOptions options{
            method, value(output), target, value(wrt), or_undefined(baseline),
            steps,  noise,         seed,   threads,    precision};
        const nb::gil_scoped_release unlocked;
        return explain(graph, given, options);
      },
      "graph"_a, "feeds"_a, "method"_a = "integrated_gradients", nb::kw_only(),
      "output"_a = nb::none(), "target"_a = nb::none(), "wrt"_a = nb::none(),
      "baseline"_a = nb::none(), "steps"_a = nb::none(), "noise"_a = 0.15, "seed"_a = 0,
      "threads"_a = 0, "precision"_a = ExplainOptions().precision,
      "Says which parts of its input make a model give a score.\n\n"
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
