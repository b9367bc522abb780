// Graphs, and the functions that load, differentiate and branch them.
#include "pullback/graph.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "arrays.h"
#include "bindings.h"
#include "data/text.h"
#include "gil.h"
#include "graph/access.h"
#include "graph/module.h"
#include "pullback/grad.h"
#include "pullback/load.h"
#include "pullback/ops/elementwise.h"
#include "pullback/summary.h"
#include "pullback/tensor_array.h"
#include "tensor/fail.h"

namespace pullback::python {
namespace {

/// The caller of `load` keeps `function` alive.
void add_custom_object(LoadOptions& options, nb::handle name, nb::handle function) {
  if (!nb::isinstance<nb::str>(name)) wrong_type("a name", name);
  if (PyCallable_Check(function.ptr()) == 0) wrong_type("a CustomOp or a function", function);
  options.custom_objects[nb::cast<std::string>(name)] = [function](const Tensors& operands) {
    const HoldGil locked;
    const nb::object results = function(*to_list(operands));
    return Convert<Tensors>::from(is_sequence(results) ? results : nb::make_tuple(results));
  };
}

std::string represent(const Graph& graph) {
  const auto list = [](const Tensors& values) {
    std::string text;
    for (const Tensor& value : values) {
      const std::string name = data::printable(value.name());
      text += fmt::format("{}{}{}{}", text.empty() ? "" : ", ", name, name.empty() ? "" : ": ",
                          to_string(ir::type_of(value)));
    }
    return text;
  };
  return fmt::format("<Graph ({}) -> ({})>", list(graph.inputs()), list(graph.outputs()));
}

/// Like a feed, a cotangent that is data takes the float type of the value that it belongs to.
Tensor cotangent_for(const Tensor& of, nb::handle object) {
  if (object.is_none()) return {};
  if (const Tensor* tensor = tensor_in(object)) return *tensor;
  const Tensor data = ir::wrap(share_array(as_array(object)));
  return is_float(of.dtype()) && data.dtype() != DType::kString ? astype(data, of.dtype()) : data;
}

/// Visits the entries of a mapping with strings as keys, or of `None`.
void for_each_entry(nb::handle mapping, FunctionRef<void(const std::string&, nb::handle)> visit) {
  if (mapping.is_none()) return;
  if (!nb::hasattr(mapping, "keys")) wrong_type("a dict", mapping);
  for (const nb::handle key : mapping) {
    if (!nb::isinstance<nb::str>(key)) wrong_type("a name", key);
    visit(nb::cast<std::string>(key), nb::object(mapping[key]));
  }
}

/// The notes of a write, which runs without the GIL.
nb::list sentences_from(FunctionRef<std::vector<std::string>()> write) {
  nb::list sentences;
  for (const std::string& note : without_gil(write)) sentences.append(data::printable(note));
  return sentences;
}

nb::list export_onnx(const Graph& graph, const std::filesystem::path& path, nb::handle outputs,
                     nb::handle metadata, bool external_data) {
  ExportOptions options{.external_data = external_data};
  for_each_entry(outputs, [&](const std::string& name, nb::handle value) {
    const Tensor* tensor = tensor_in(value);
    if (tensor == nullptr && !nb::isinstance<nb::str>(value)) wrong_type("a graph's value", value);
    options.outputs.emplace_back(name, tensor ? *tensor : graph[nb::cast<std::string>(value)]);
  });
  if (!outputs.is_none() && options.outputs.empty()) fail("an export needs at least one output");
  for_each_entry(metadata, [&](const std::string& key, nb::handle text) {
    if (!nb::isinstance<nb::str>(text)) wrong_type("a string", text);
    options.metadata.emplace_back(key, nb::cast<std::string>(text));
  });
  return sentences_from([&] { return graph.export_onnx(path, options); });
}

nb::list save(const Graph& graph, const std::filesystem::path& path) {
  const nb::list notes = sentences_from([&] { return graph.save(path); });
  for (const nb::handle note : notes) warn(nb::cast<std::string>(note));
  return notes;
}

void bind_graph_class(nb::module_& module) {
  using Unlocked = nb::call_guard<nb::gil_scoped_release>;
  nb::class_<Graph>(module, "Graph",
                    "A computation with its weights. Ops on its values add nodes, which existing "
                    "sessions see.")
      .def(nb::init<>(), "An empty graph.")
      .def(
          "placeholder",
          [](Graph& graph, const std::string& name, Argument<DType> dtype, nb::handle shape) {
            return graph.placeholder(name, dtype, partial_shape(shape));
          },
          "name"_a, "dtype"_a = "float32", "shape"_a = nb::none(),
          nb::sig("def placeholder(self, name: str, dtype: numpy.typing.DTypeLike = 'float32', "
                  "shape: collections.abc.Sequence[int | None] | None = None) -> Tensor"),
          "Adds an input. An axis may be `None`; with no shape, the rank is unknown too.")
      .def(
          "constant",
          [](Graph& graph, Argument<Tensor> value, const std::string& name) {
            return graph.constant(value, name);
          },
          "value"_a, "name"_a = "", "Stores a copy of `value`.")
      .def(
          "variable",
          [](Graph& graph, Argument<Tensor> value, const std::string& name, bool trainable) {
            return graph.variable(value, name, trainable);
          },
          "value"_a, "name"_a = "", nb::kw_only(), "trainable"_a = true,
          "Stores a copy of `value` that training and assignments change.")
      .def(
          "set_name",
          [](Graph& graph, const TensorArray& array, const std::string& name) {
            return TensorArray(graph.set_name(array, name));
          },
          "value"_a, "name"_a)
      .def("set_name", &Graph::set_name, "value"_a, "name"_a,
           "Gives `value` a name, which must be new, and returns the named value.")
      .def(
          "set_outputs",
          [](Graph& graph, Argument<Tensors> outputs) { graph.set_outputs(outputs); }, "outputs"_a,
          "Chooses the values that a run fetches by default.")
      .def_prop_ro(
          "inputs", [](const Graph& graph) { return to_list(graph.inputs()); },
          "The values that need a feed.")
      .def_prop_ro(
          "outputs", [](const Graph& graph) { return to_list(graph.outputs()); },
          "The values that a run fetches by default.")
      .def_prop_ro(
          "parameters", [](const Graph& graph) { return to_list(graph.parameters()); },
          "The trainable weights that the outputs read.")
      .def(
          "__getitem__", [](const Graph& graph, const std::string& name) { return graph[name]; },
          "The value with this name.")
      .def("__contains__",
           [](const Graph& graph, const std::string& name) { return graph.contains(name); })
      .def("__repr__", represent)
      .def("clone", &Graph::clone, Unlocked(),
           "A copy whose weights change independently of this graph's.")
      .def(
          "astype", [](const Graph& graph, Argument<DType> dtype) { return graph.astype(dtype); },
          "dtype"_a, "A copy in which every floating-point value has type `dtype`.")
      .def("save", save, "path"_a,
           nb::sig("def save(self, path: str | os.PathLike[str]) -> list[str]"),
           "Writes the file that was loaded, with its current weights.\n\n"
           "An ONNX file whose outputs were changed keeps the nodes that they need. Any other "
           "changed\n"
           "graph, one built in code, and one of another format under a name that ends in `.onnx` "
           "is\n"
           "written as by `export_onnx`. An existing model is replaced whole or not at all. Warns "
           "of\n"
           "each thing that the file leaves out or no longer needs, and returns those sentences.")
      .def("export_onnx", export_onnx, "path"_a, "outputs"_a = nb::none(), nb::kw_only(),
           "metadata"_a = nb::none(), "external_data"_a = false,
           nb::sig("def export_onnx(self, path: str | os.PathLike[str], outputs: "
                   "collections.abc.Mapping[str, Tensor | str] | None = None, *, metadata: "
                   "collections.abc.Mapping[str, str] | None = None, external_data: bool = False) "
                   "-> list[str]"),
           "Writes any values of the graph, gradients too, as an ONNX model.\n\n"
           "`outputs` maps the file's output names to values; by default they are the graph's.\n"
           "`external_data` puts the weights in `PATH.data`, as is done anyway above 2 GB.\n"
           "Returns a sentence for each thing that is left out or is not in standard ops.");
}

}  // namespace

std::optional<Shape> partial_shape(nb::handle shape) {
  if (shape.is_none()) return std::nullopt;
  Shape lengths;
  for (const nb::handle length : shape) {
    if (!length.is_none() && !PyIndex_Check(length.ptr())) wrong_type("a length or None", length);
    lengths.push_back(length.is_none() ? kUnknown : nb::cast<int64_t>(length));
  }
  return lengths;
}

void bind_graph(nb::module_& module) {
  bind_graph_class(module);
  module.def(
      "load",
      [](const std::filesystem::path& path, Argument<std::string> signature, bool mmap,
         const std::optional<nb::typed<nb::dict, nb::str, nb::callable>>& custom_objects) {
        LoadOptions options{.signature = signature.optional().value_or(""), .mmap = mmap};
        if (custom_objects) {
          for (const auto [name, function] : static_cast<const nb::dict&>(*custom_objects))
            add_custom_object(options, name, function);
        }
        Graph graph = without_gil([&] { return load(path, options); });
        if (const std::string text = warning_about(graph); !text.empty()) warn(text);
        return graph;
      },
      "path"_a, nb::kw_only(), "signature"_a = nb::none(), "mmap"_a = false,
      "custom_objects"_a = nb::none(),
      "Reads a model, whose format is told by its content. `signature` chooses among those of a\n"
      "SavedModel or a TFLite file, or among the models of a `.task` bundle. `mmap` maps the\n"
      "model's files rather than a private copy of them, so they must not be changed in place\n"
      "while the graph lives. `custom_objects` has a `CustomOp`, or any function of tensors, for\n"
      "each Lambda layer, custom layer and custom activation of a Keras model, by the name of the\n"
      "layer, its class or the function. It is given the layer's inputs and then its weights.");
  module.def(
      "grad",
      [](const Tensor& of, Argument<Tensors> wrt, Argument<Tensor> cotangent,
         bool straight_through) {
        return to_list(grad(of, wrt, {cotangent_for(of, cotangent.object), straight_through}));
      },
      "of"_a, "wrt"_a, nb::kw_only(), "cotangent"_a = nb::none(), "straight_through"_a = false,
      "The derivative of `sum(of * cotangent)` by each of `wrt`; `cotangent` is ones by "
      "default.\n\n"
      "`wrt` may list any floating-point values of the graph. The results are graph values, and\n"
      "can be differentiated again. A quantiser to integers on any path is an error, unless\n"
      "`straight_through` takes its rounding for the identity.");
  module.def(
      "stop_gradient", [](const TensorArray& array) { return stop_gradient(array); }, "x"_a);
  module.def(
      "stop_gradient", [](Argument<Tensor> x) { return stop_gradient(x.get()); }, "x"_a,
      "`x`, through which no gradient flows.");
}

}  // namespace pullback::python
