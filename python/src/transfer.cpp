#include "pullback/transfer.h"

#include <fmt/core.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "bindings.h"
#include "training.h"

namespace pullback::python {

void bind_transfer(nb::module_& module) {
  module.def(
      "with_new_head",
      [](const Graph& graph, int64_t width, nb::handle output, Argument<std::string> pool,
         bool keep_activation) {
        return with_new_head(
            graph, width, {value_in(graph, output), pool.optional().value_or(""), keep_activation});
      },
      "graph"_a, "width"_a, nb::kw_only(), "output"_a = nb::none(), "pool"_a = nb::none(),
      "keep_activation"_a = true,
      "A copy whose only output comes from a new dense layer, `width` wide.\n\n"
      "That replaces the classifier, or follows an encoder after `pool`, \"mean\" or \"cls\".\n"
      "Its weights, \"head.weight\" and \"head.bias\", start at zero. The copy saves as ONNX,\n"
      "or in its own format if that is TFLite, Keras or DL4J.");
  nb::class_<Lora>(module, "Lora",
                   "A copy of a graph with two thin matrices beside each dense layer's weight.")
      .def(
          "__init__",
          [](Lora* self, const Graph& graph, int64_t rank, nb::handle weights,
             std::optional<double> alpha, std::uint64_t seed) {
            LoraOptions options{.alpha = alpha, .seed = seed};
            if (!weights.is_none()) options.weights = values_in(graph, weights);
            new (self) Lora(graph, rank, options);
          },
          "graph"_a, "rank"_a, nb::kw_only(), "weights"_a = nb::none(), "alpha"_a = nb::none(),
          "seed"_a = 0, "Their product is scaled by `alpha / rank`, by default 2.")
      .def("__repr__",
           [](const Lora& lora) {
             return fmt::format("<Lora on {} weights>", lora.parameters().size() / 2);
           })
      .def_prop_ro("graph", &Lora::graph, "The copy, in which every value keeps its name.")
      .def_prop_ro(
          "parameters", [](const Lora& lora) { return to_list(lora.parameters()); },
          "The thin matrices.")
      .def("merge", &Lora::merge, nb::call_guard<nb::gil_scoped_release>(),
           "Gives the original graph what has been trained in the copy, the products added in.");
}

}  // namespace pullback::python
