// Branches, loops and tensor arrays.
#include "pullback/control.h"

#include "arrays.h"
#include "bindings.h"
#include "graph/access.h"
#include "pullback/derivatives.h"
#include "pullback/tensor_array.h"
#include "tensor/fail.h"

namespace pullback::python {
namespace {

/// Tensors in nested tuples, lists and dicts. `None` is a nest with nothing in it.
class Nest {
 public:
  Nest() = default;
  explicit Nest(nb::object example) : example_(std::move(example)) {}

  [[nodiscard]] bool defined() const { return example_.is_valid(); }

  /// The tensors of `object`, which must be nested like the example.
  [[nodiscard]] Tensors flatten(nb::handle object) const {
    Tensors leaves;
    gather(example_, object, leaves, 0);
    return leaves;
  }
  [[nodiscard]] Tensors leaves() const { return flatten(example_); }

  [[nodiscard]] nb::object rebuild(const Tensors& leaves) const {
    auto next = leaves.begin();
    return fill(example_, next);
  }

 private:
  static void gather(nb::handle example, nb::handle object, Tensors& leaves, int depth) {
    constexpr int kDeepest = 100;
    if (depth > kDeepest) fail("values are nested more than {} deep", kDeepest);
    const auto require = [&](bool alike) {
      if (!alike)
        fail("expected values nested like {}, but got {}", nb::repr(example).c_str(),
             nb::repr(object).c_str());
    };
    if (is_sequence(example)) {
      require(is_sequence(object) && nb::len(object) == nb::len(example));
      for (size_t i = 0; i < nb::len(example); ++i)
        gather(example[i], object[i], leaves, depth + 1);
    } else if (PyDict_Check(example.ptr())) {
      require(PyDict_Check(object.ptr()) && nb::len(object) == nb::len(example));
      for (const nb::handle key : example) {
        require(nb::borrow<nb::dict>(object).contains(key));
        gather(example[key], object[key], leaves, depth + 1);
      }
    } else {
      require(example.is_none() == object.is_none() && !is_sequence(object) &&
              !PyDict_Check(object.ptr()));
      if (!object.is_none()) leaves.push_back(Convert<Tensor>::from(object));
    }
  }

  static nb::object fill(nb::handle example, Tensors::const_iterator& next) {
    if (example.is_none()) return nb::none();
    if (PyDict_Check(example.ptr())) {
      nb::dict entries;
      for (const nb::handle key : example) entries[key] = fill(example[key], next);
      return entries;
    }
    if (!is_sequence(example)) {
      const Tensor& leaf = *next++;
      return nb::isinstance<TensorArray>(example) ? nb::cast(TensorArray(leaf)) : nb::cast(leaf);
    }
    nb::list items;
    for (const nb::handle item : example) items.append(fill(item, next));
    if (PyList_Check(example.ptr())) return items;
    return nb::hasattr(example, "_make") ? example.attr("_make")(items) : nb::tuple(items);
  }

  nb::object example_;
};

nb::object branch(const Tensor& predicate, const nb::callable& if_true,
                  const nb::callable& if_false) {
  Nest nest;
  const auto arm = [&nest](const nb::callable& function) {
    return [&nest, &function] {
      const nb::object results = function();
      if (!nest.defined()) nest = Nest(results);
      return nest.flatten(results);
    };
  };
  const Tensors results = cond(predicate, arm(if_true), arm(if_false));
  return nest.rebuild(results);
}

nb::object loop(const nb::callable& condition, const nb::callable& body, nb::handle first) {
  if (!is_sequence(first)) wrong_type("a list of loop values", first);
  const Nest nest{nb::list(first)};
  const bool single = nb::len(first) == 1 && !is_sequence(first[0]);
  return nest.rebuild(while_loop(
      [&](const Tensors& state) { return Convert<Tensor>::from(condition(*nest.rebuild(state))); },
      [&](const Tensors& state) {
        const nb::object next = body(*nest.rebuild(state));
        return nest.flatten(single && !is_sequence(next) ? nb::make_tuple(next) : next);
      },
      nest.leaves()));
}

nb::tuple scan_nests(const nb::callable& step, nb::handle first, nb::handle given,
                     Argument<Operand> length, bool reverse) {
  const Nest state{nb::borrow(first)};
  const Nest inputs{nb::borrow(given)};
  Nest outputs;
  const Scanned result = scan(
      [&](const Tensors& current, const Tensors& slices) -> Scanned {
        const nb::object pair = step(state.rebuild(current), inputs.rebuild(slices));
        if (!is_sequence(pair) || nb::len(pair) != 2)
          wrong_type("a pair of state and outputs", pair);
        if (!outputs.defined()) outputs = Nest(pair[1]);
        return {state.flatten(pair[0]), outputs.flatten(pair[1])};
      },
      state.leaves(), inputs.leaves(), {length.optional(), reverse});
  return nb::make_tuple(state.rebuild(result.state), outputs.rebuild(result.outputs));
}

nb::object map_nests(const nb::callable& function, const nb::args& given) {
  const Nest inputs{given};
  Nest outputs;
  const Tensors results = vmap(
      [&](const Tensors& slices) {
        const nb::object result = function(*inputs.rebuild(slices));
        if (!outputs.defined()) outputs = Nest(result);
        return outputs.flatten(result);
      },
      inputs.leaves());
  return outputs.rebuild(results);
}

TensorArrayOptions array_options(nb::handle element_shape, bool growing) {
  return {partial_shape(element_shape), growing};
}

void bind_tensor_array(nb::module_& module) {
  nb::class_<TensorArray> type(
      module, "TensorArray",
      "A sequence of arrays of one dtype, which gradients flow through.\n\n"
      "It is a value: a write returns the new array and leaves the old one as it was. In a graph\n"
      "that costs O(1) unless the old one is still needed. Indices are never negative.");
  type.def(
          "__init__",
          [](TensorArray* self, Argument<DType> dtype, Argument<Operand> size,
             nb::handle element_shape, bool growing) {
            new (self) TensorArray(dtype, size, array_options(element_shape, growing));
          },
          "dtype"_a, "size"_a = 0, nb::kw_only(), "element_shape"_a = nb::none(),
          "growing"_a = false,
          "`size` elements that have not been written.\n\n"
          "Each must match `element_shape`, in which an axis may be `None`; if none is, an "
          "unwritten\n"
          "element reads as zeros. With `growing`, a write past the end extends the array.")
      .def_static(
          "of", [](Argument<Tensor> list) { return TensorArray(list.get()); }, "list"_a,
          "Wraps a tensor whose kind is \"list\", such as an ONNX sequence.")
      .def_static(
          "unstack",
          [](Argument<Tensor> x, nb::handle element_shape, bool growing) {
            return TensorArray::unstack(x, array_options(element_shape, growing));
          },
          "x"_a, nb::kw_only(), "element_shape"_a = nb::none(), "growing"_a = false,
          "The slices of `x` along its first axis.")
      .def_static(
          "split",
          [](Argument<Tensor> x, Argument<Ints> lengths, nb::handle element_shape, bool growing) {
            return TensorArray::split(x, lengths, array_options(element_shape, growing));
          },
          "x"_a, "lengths"_a, nb::kw_only(), "element_shape"_a = nb::none(), "growing"_a = false,
          "Consecutive pieces of `x` with these lengths, along its first axis.")
      .def("size", &TensorArray::size, "The number of elements, as an int64 of rank 0.")
      .def(
          "read",
          [](const TensorArray& array, Argument<Operand> index) { return array.read(index); },
          "index"_a, "One element.")
      .def(
          "write",
          [](const TensorArray& array, Argument<Operand> index, Argument<Operand> value) {
            return array.write(index, operand_for(array, value.object));
          },
          "index"_a, "value"_a, "The array with `value` at `index`, in place of what was there.")
      .def(
          "gather",
          [](const TensorArray& array, Argument<Ints> indices) { return array.gather(indices); },
          "indices"_a, "The elements at `indices`, along a new first axis.")
      .def(
          "scatter",
          [](const TensorArray& array, Argument<Ints> indices, Argument<Tensor> values) {
            return array.scatter(indices, operand_for(array, values.object));
          },
          "indices"_a, "values"_a,
          "The array with the slices of `values` at `indices`, which must differ.")
      .def("stack", &TensorArray::stack, "All elements, along a new first axis.")
      .def("concat", &TensorArray::concat, "All elements, joined along their first axis.")
      .def("__repr__", [](const TensorArray& array) {
        return nb::str(fmt::format("<TensorArray: {}>", to_string(ir::type_of(array))).c_str());
      });
}

}  // namespace

void bind_control(nb::module_& module) {
  bind_tensor_array(module);
  module.def(
      "vmap", map_nests,
      nb::sig("def vmap(function: collections.abc.Callable[..., object], /, *inputs: "
              "object) -> typing.Any"),
      "`function` applied to each slice of `inputs` along their first axis, with its "
      "results stacked.\n\n"
      "It is called once, and its ops then run on all slices together. Slices are taken one "
      "at a time\n"
      "only if they decide a branch, the length of a loop or an index into a tensor array. Each\n"
      "slice draws its own random numbers.");
  define(module, "cond", branch,
         "The result of `if_true()` or of `if_false()`, whichever `predicate` chooses.\n\n"
         "Both are called to build the graph; only one runs. They return tensors, nested alike in\n"
         "tuples, lists and dicts. A predicate that holds data chooses at once.",
         "predicate"_a, "if_true"_a, "if_false"_a,
         nb::sig("def cond(predicate: TensorLike, if_true: collections.abc.Callable[[], object], "
                 "if_false: collections.abc.Callable[[], object]) -> typing.Any"));
  module.def(
      "while_loop", loop, "condition"_a, "body"_a, "state"_a,
      nb::sig("def while_loop(condition: collections.abc.Callable[..., TensorLike], body: "
              "collections.abc.Callable[..., object], state: "
              "collections.abc.Sequence[object]) -> list[typing.Any]"),
      "Replaces `state` by `body(*state)` for as long as `condition(*state)` holds.\n\n"
      "Its entries are tensors or tensor arrays, or tuples, lists and dicts of them. Shapes may\n"
      "change from step to step. A loop that involves no graph runs at once.");
  module.def("scan", scan_nests, "step"_a, "state"_a.none(), "inputs"_a = nb::none(), nb::kw_only(),
             "length"_a = nb::none(), "reverse"_a = false,
             nb::sig("def scan(step: collections.abc.Callable[[typing.Any, typing.Any], "
                     "tuple[object, object]], "
                     "state: object, inputs: object = None, *, length: TensorLike | None = None, "
                     "reverse: bool = False) -> tuple[typing.Any, typing.Any]"),
             "Calls `state, output = step(state, slice)` along the first axis of `inputs`.\n\n"
             "Returns the last state and the stacked outputs. Each of the three is a tensor, a "
             "tuple, list\n"
             "or dict of them, or `None`. Without inputs, `length` gives the number of steps.");
  module.def(
      "identity", [](const TensorArray& array) { return identity(array); }, "x"_a);
}

}  // namespace pullback::python
