// The generator of random arrays. Its distributions are bound from their header.
#include "pullback/ops/random.h"

#include <nanobind/stl/optional.h>

#include "bindings.h"

namespace pullback::python {

void bind_random(nb::module_& module) {
  using random::Generator;
  nb::class_<Generator>(
      module.def_submodule("random"), "Generator",
      "Where draws come from. The same seed and the same calls give the same arrays.\n\n"
      "With a `graph`, each call adds a node that draws anew whenever it runs: by `seed`, or "
      "else\nby the session's.")
      .def(
          "__init__",
          [](Generator* self, std::optional<std::uint64_t> seed, const Graph* graph) {
            new (self) Generator(graph != nullptr ? Generator(*graph, seed)
                                 : seed           ? Generator(*seed)
                                                  : Generator());
          },
          "seed"_a = nb::none(), nb::kw_only(), "graph"_a = nb::none())
      .def("__repr__", [](const Generator&) { return "<random.Generator>"; })
      .def_static(
          "from_key", [](Argument<Tensor> key) { return Generator::from_key(key); }, "key"_a,
          "Draws that are a function of `key`: two integers, which a graph may compute.");
}

}  // namespace pullback::python
