// Assignments, and the scopes that order and name nodes.
#include "pullback/state.h"

#include <functional>

#include "arrays.h"
#include "bindings.h"
#include "graph/builder.h"
#include "pullback/ops/elementwise.h"
#include "pullback/ops/shape.h"
#include "pullback/tensor_array.h"
#include "results.h"
#include "tensor/exact.h"
#include "tensor/fail.h"
#include "tensor/parallel.h"

namespace pullback::python {
namespace {

/// A context manager that holds one of the library's scopes open.
class ContextManager {
 public:
  ContextManager(std::string description, std::function<std::shared_ptr<void>()> open)
      : description_(std::move(description)), open_(std::move(open)) {}

  [[nodiscard]] nb::str represent() const {
    return nb::str("<Scope {}>").format(description_.c_str());
  }

  void enter() { entries().push_back({this, ir::context().region, open_()}); }

  /// Scopes restore what they found, so one may end only where it began, and after all inside it.
  void exit() {
    if (entries().empty() || entries().back().owner != this ||
        entries().back().region != ir::context().region) {
      fail("scopes must end in the reverse order of their start, on the same thread");
    }
    entries().pop_back();
  }

 private:
  struct Entry {
    const ContextManager* owner;
    const ir::Region* region;
    std::shared_ptr<void> scope;
  };

  static std::vector<Entry>& entries() {
    // Never destroyed: by the end of a thread, what an open scope would restore may be gone.
    thread_local auto* const open = new std::vector<Entry>;
    return *open;
  }

  std::string description_;
  std::function<std::shared_ptr<void>()> open_;
};

ContextManager control_dependencies(const Tensors& values) {
  return {fmt::format("after {} values", values.size()),
          [values] { return std::make_shared<ControlDependencies>(values); }};
}

ContextManager thread_limit(int threads) {
  return {fmt::format("of {} threads", threads),
          [threads] { return std::make_shared<ThreadLimit>(threads); }};
}

ContextManager name_scope(const std::string& name) {
  return {fmt::format("\"{}\"", name), [name] { return std::make_shared<NameScope>(name); }};
}

template <auto kFunction>
Tensor update_of(Argument<Tensor> target, Argument<Operand> source) {
  const Tensor destination = destination_from(target.object);
  return kFunction(destination, operand_for(destination, source.object));
}

Tensor scatter_update(Argument<Tensor> target, const Tensor& indices, Argument<Operand> updates,
                      int64_t axis, const std::string& combine) {
  const Tensor destination = destination_from(target.object);
  const int way = choose("combine", combine, {"replace", "add", "multiply", "min", "max"});
  return assign_scatter(destination, indices, operand_for(destination, updates.object), axis,
                        static_cast<Combine>(way));
}

}  // namespace

Tensor destination_from(nb::handle object) {
  if (tensor_in(object) == nullptr && !is_array(object)) wrong_type("a tensor or an array", object);
  if (is_array(object)) {
    const bool shared =
        as_array(object).is(object) && dtype_from(object.attr("dtype")) != DType::kString;
    if (!shared)
      fail("cannot assign to a NumPy array of strings, or one that is misaligned or byte-swapped");
  }
  return Convert<Tensor>::from(object);
}

Tensor operand_for(const Tensor& destination, nb::handle object) {
  const DType dtype = destination.dtype();
  if (!is_sequence(object)) {
    return ir::as_tensor(Convert<Operand>::from(object), dtype);
  }
  const Tensor data = ir::wrap(share_array(as_array(object)));
  if (is_integer(dtype) && is_integer(data.dtype()))
    return ir::wrap(exactly_as(ir::array_of(data), dtype));
  return is_float(dtype) && data.dtype() != DType::kString ? astype(data, dtype) : data;
}

void bind_state(nb::module_& module) {
  nb::class_<ContextManager>(module, "_Scope")
      .def("__repr__", &ContextManager::represent)
      .def("__enter__", &ContextManager::enter)
      .def("__exit__", [](ContextManager& scope, const nb::args&) { scope.exit(); });
  define(module, "thread_limit", thread_limit,
         "In this context, ops on data use at most this many threads. By default they may use "
         "every core.",
         "threads"_a,
         nb::sig("def thread_limit(threads: int) -> contextlib.AbstractContextManager[None]"));
  define(module, "control_dependencies", control_dependencies,
         "In this context, new nodes run after `values`, and see the writes among them.",
         "values"_a,
         nb::sig("def control_dependencies(values: collections.abc.Sequence[TensorLike]) -> "
                 "contextlib.AbstractContextManager[None]"));
  define(
      module, "name_scope", name_scope,
      "In this context, new names start with `name` and a slash, and errors from new nodes say so.",
      "name"_a, nb::sig("def name_scope(name: str) -> contextlib.AbstractContextManager[None]"));

  define(
      module, "assign", update_of<assign>,
      "Writes `source`, broadcast and converted, to `destination`, and returns the new value.\n\n"
      "Data is written at once, through its view; the two may overlap. For a variable, the result\n"
      "is a value whose computation does the write. Its gradient goes to `source`.",
      "destination"_a, "source"_a);
  define(module, "assign_add", update_of<assign_add>,
         "Assigns `destination + amount`, with the value that a variable has by then.",
         "destination"_a, "amount"_a);
  define(module, "assign_subtract", update_of<assign_subtract>,
         "Assigns `destination - amount`, with the value that a variable has by then.",
         "destination"_a, "amount"_a);
  define(module, "assign_scatter", scatter_update,
         "Assigns `scatter(destination, indices, updates, axis, combine=combine)`.",
         "destination"_a, "indices"_a, "updates"_a, "axis"_a = 0, nb::kw_only(),
         "combine"_a = "replace");

  module.def(
      "no_op",
      [](const TensorArray& array, Argument<Tensors> after) { return no_op(array, after); }, "x"_a,
      nb::kw_only(), "after"_a = nb::tuple());
  module.def(
      "no_op",
      [](Argument<Tensor> x, Argument<Tensors> after) { return no_op(or_undefined(x), after); },
      "x"_a = nb::none(), nb::kw_only(), "after"_a = nb::tuple(),
      "`x`, once `after` and the current control dependencies have run. Without `x`, a control "
      "token.");
  define(
      module, "assert_all", assert_all,
      "A control token whose computation fails with `message` unless all of `condition` is true.",
      "condition"_a, "message"_a);
  module.def(
      "get_value", [](const Tensor& weight) { return to_numpy(ir::array_of(get_value(weight))); },
      "weight"_a, nb::sig("def get_value(weight: Tensor) -> numpy.typing.NDArray[typing.Any]"),
      "A copy of the value that a variable, constant or file's weight has now.");
  module.def(
      "set_value",
      [](const Tensor& weight, Argument<Operand> given) {
        const Tensor value = operand_for(weight, given.object);
        // A run that is writing may need the interpreter before it lets go of the graph.
        const nb::gil_scoped_release unlocked;
        set_value(weight, value);
      },
      "weight"_a, "value"_a,
      "Gives a variable or a floating-point weight a copy of `value`, without a run.");
  define(
      module, "with_variables", with_variables,
      "A copy of `graph` in which these constants are variables. Its values go by the same names.",
      "graph"_a, "constants"_a, nb::kw_only(), "trainable"_a = true);
  define(module, "with_constants", with_constants,
         "A copy of `graph` in which these variables are constants with their current values.",
         "graph"_a, "variables"_a);
}

}  // namespace pullback::python
