// Derivatives beyond `grad`, ops of the user's own, and models as parts.
#include "pullback/derivatives.h"

#include <nanobind/stl/string.h>

#include "arrays.h"
#include "bindings.h"
#include "feeds.h"
#include "gil.h"
#include "graph/access.h"
#include "pullback/compose.h"
#include "pullback/custom_op.h"
#include "tensor/fail.h"

namespace pullback::python {
namespace {

/// A Python function that a graph keeps, and so may let go of on any thread.
std::shared_ptr<nb::handle> kept(nb::handle function) {
  if (PyCallable_Check(function.ptr()) == 0) wrong_type("a function", function);
  return {new nb::handle(function.inc_ref()), [](nb::handle* held) {
            if (Py_IsInitialized() != 0) {
              const HoldGil locked;
              held->dec_ref();
            }
            delete held;
          }};
}

/// One object for each of `like`, or for a lone one perhaps without a list around it.
Tensors matching(const Tensors& like, nb::handle given, const char* what) {
  const nb::object items =
      like.size() == 1 && !is_sequence(given) ? nb::make_tuple(given) : nb::borrow(given);
  if (!is_sequence(items)) wrong_type(fmt::format("a list of {}", what), given);
  if (nb::len(items) != like.size())
    fail("{} values were given {} {}", like.size(), nb::len(items), what);
  Tensors tensors;
  for (const nb::handle item : items) {
    tensors.push_back(item.is_none() ? Tensor() : operand_for(like[tensors.size()], item));
  }
  return tensors;
}

nb::object one_or_list(const Tensors& tensors) {
  return tensors.size() == 1 ? nb::cast(tensors[0]) : nb::object(to_list(tensors));
}

Tensor with_rule(const Tensor& value, const Tensors& inputs, nb::handle rule) {
  return custom_gradient(
      value, inputs,
      [function = kept(rule)](const Tensor& cotangent, const Tensor& result,
                              const Tensors& operands) {
        const HoldGil locked;
        return matching(operands, (*function)(cotangent, result, *to_list(operands)), "cotangents");
      });
}

OpDefinition definition_of(const std::string& name, nb::handle kernel, nb::handle types,
                           nb::handle gradient) {
  OpDefinition op{name};
  op.kernel = [function = kept(kernel)](const Tensors& inputs) {
    const HoldGil locked;
    nb::list arrays;
    for (const Tensor& input : inputs) arrays.append(to_numpy(ir::array_of(input)));
    const nb::object given = (*function)(*arrays);
    Tensors results;
    for (const nb::handle result : PyTuple_Check(given.ptr()) ? given : nb::make_tuple(given)) {
      results.push_back(ir::wrap(share_array(as_array(result))));
    }
    return results;
  };
  if (!types.is_none()) {
    op.types = [function = kept(types)](const Tensors& inputs) {
      std::vector<ResultType> results;
      for (const nb::handle pair : (*function)(*to_list(inputs))) {
        if (!is_sequence(pair) || nb::len(pair) != 2) wrong_type("a pair of dtype and shape", pair);
        results.push_back({dtype_from(pair[0]), Convert<Ints>::from(pair[1])});
      }
      return results;
    };
  }
  if (!gradient.is_none()) {
    op.gradient = [function = kept(gradient)](const Tensors& cotangents, const Tensors& results,
                                              const Tensors& inputs) {
      const HoldGil locked;
      const nb::object given =
          (*function)(one_or_list(cotangents), one_or_list(results), *to_list(inputs));
      return matching(inputs, given, "cotangents");
    };
  }
  return op;
}

struct NamedOp {
  CustomOp call;
  std::string name;
};

std::vector<Key> keys_from(const Graph& model, nb::handle object) {
  if (object.is_none()) return {};
  if (!is_sequence(object)) wrong_type("a list of names or tensors", object);
  std::vector<Key> keys;
  for (const nb::handle key : object)
    keys.emplace_back(ir::wrap(value_for(*ir::module_of(model), key)));
  return keys;
}

nb::object call_model(const Graph& model, const nb::args& arguments, nb::handle outputs) {
  Feeds feeds;
  const auto give = [&](const Tensor& input, nb::handle object) {
    feeds.emplace_back(input, operand_for(input, object));
  };
  if (arguments.size() == 1 && PyDict_Check(arguments[0].ptr())) {
    for (const auto& entry : nb::borrow<nb::dict>(arguments[0])) {
      give(ir::wrap(value_for(*ir::module_of(model), entry.first)), entry.second);
    }
  } else {
    const Tensors inputs = model.inputs();
    if (arguments.size() > inputs.size())
      fail("the model takes {} inputs, not {}", inputs.size(), arguments.size());
    for (size_t i = 0; i < arguments.size(); ++i) give(inputs[i], arguments[i]);
  }
  const std::vector<Key> keys = keys_from(model, outputs);
  return one_or_list(without_gil([&] { return call(model, feeds, keys); }));
}

template <auto kFunction>
Tensor whole(const Tensor& of, const Tensor& wrt, bool batched) {
  return kFunction(of, wrt, {batched});
}

Tensors directions(const Tensors& wrt, nb::handle given) {
  Tensors tensors = matching(wrt, given, "directions");
  for (const Tensor& tensor : tensors) {
    if (!tensor.defined()) wrong_type("a direction", nb::none());
  }
  return tensors;
}

}  // namespace

void bind_derivatives(nb::module_& module) {
  module.def(
      "jvp",
      [](const Tensor& of, Argument<Tensors> wrt, Argument<Tensors> tangents) {
        return jvp(of, wrt, directions(wrt, tangents.object));
      },
      "of"_a, "wrt"_a, "tangents"_a, "How `of` changes as each of `wrt` moves along its tangent.");
  module.def(
      "hvp",
      [](const Tensor& of, Argument<Tensors> wrt, Argument<Tensors> vectors) {
        return to_list(hvp(of, wrt, directions(wrt, vectors.object)));
      },
      "of"_a, "wrt"_a, "vectors"_a,
      "The Hessian of `sum(of)` by all of `wrt`, times `vectors`: one part for each of `wrt`.");
  define(module, "jacobian", whole<jacobian>,
         "The derivative of each element of `of` by each element of `wrt`.\n\n"
         "Its shape is `of.shape + wrt.shape`. With `batched`, the first axis of both counts\n"
         "examples that do not affect each other, and the result has that axis once.",
         "of"_a, "wrt"_a, nb::kw_only(), "batched"_a = false);
  define(module, "hessian", whole<hessian>,
         "The second derivatives, of shape `of.shape + wrt.shape + wrt.shape`. See `jacobian`.",
         "of"_a, "wrt"_a, nb::kw_only(), "batched"_a = false);
  define(module, "custom_gradient", with_rule,
         "`value`, whose gradient goes to `inputs` by `rule`, not the way that it was computed.\n\n"
         "`rule(cotangent, value, *inputs)` returns a cotangent for each input, or `None` for\n"
         "zero. It may use only its arguments and data.",
         "value"_a, "inputs"_a, "rule"_a);

  nb::class_<NamedOp>(module, "CustomOp",
                      "An op of your own. It computes at once on data, and otherwise adds a node.")
      .def(
          "__init__",
          [](NamedOp* self, const std::string& name, nb::handle kernel, nb::handle types,
             nb::handle gradient) {
            new (self) NamedOp{CustomOp(definition_of(name, kernel, types, gradient)), name};
          },
          "name"_a, "kernel"_a, nb::kw_only(), "types"_a = nb::none(), "gradient"_a = nb::none(),
          "`kernel(*arrays)` returns a NumPy array or a tuple of them.\n\n"
          "`types(*inputs)` lists a `(dtype, shape)` for each result; by default there is one,\n"
          "like the first input. `gradient` is a rule as for `custom_gradient`; with several\n"
          "results, its first two arguments are lists.")
      .def("__repr__", [](const NamedOp& op) { return fmt::format("<CustomOp \"{}\">", op.name); })
      .def(
          "__call__",
          [](const NamedOp& op, const nb::args& inputs) {
            return one_or_list(op.call(Convert<Tensors>::from(inputs)));
          },
          nb::sig("def __call__(self, *inputs: TensorLike) -> typing.Any"),
          "The result, or a list of several.");

  nb::borrow<nb::class_<Graph>>(nb::type<Graph>())
      .def("__call__", call_model, "inputs"_a, "outputs"_a = nb::none(),
           nb::sig("def __call__(self, *inputs: TensorLike | Feeds, outputs: "
                   "collections.abc.Sequence[str | Tensor] | None = None) -> typing.Any"),
           "The output, or a list of several, for the inputs in order or a dict of any values.\n\n"
           "On data it runs at once. On values of another graph it adds its nodes there, with one\n"
           "copy of its weights however often it is called.")
      .def(
          "cut",
          [](const Graph& model, nb::handle inputs, nb::handle outputs) {
            return cut(model, keys_from(model, inputs), keys_from(model, outputs));
          },
          nb::kw_only(), "inputs"_a = nb::none(), "outputs"_a = nb::none(),
          "The part that computes `outputs` from `inputs`, which may be any values, as a graph of "
          "its own.");
}

}  // namespace pullback::python
