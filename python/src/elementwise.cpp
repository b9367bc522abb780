// Elementwise functions, which can write into an array that the caller gives.
#include "bindings.h"
#include "graph/access.h"
#include "ops/writes.h"

namespace pullback::python {

void define_elementwise(nb::module_& module, const char* name, Tensor (*function)(const Tensor&),
                        const char* doc) {
  const auto call = [function, own = ir::find_op(name)](Argument<Tensor> x, Argument<Tensor> into) {
    if (into.object.is_none()) return function(x);
    const Tensor operand = x;
    return ops::compute_into(destination_from(into.object), own, {operand},
                             [&] { return function(operand); });
  };
  module.def(name, call, "x"_a, nb::kw_only(), "out"_a = nb::none(), doc);
}

void define_elementwise(nb::module_& module, const char* name,
                        Tensor (*function)(const Operand&, const Operand&), const char* doc) {
  const auto call = [function, own = ir::find_op(name)](Argument<Operand> a, Argument<Operand> b,
                                                        Argument<Tensor> into) {
    if (into.object.is_none()) return function(a, b);
    const Tensors operands = ir::unify({a.get(), b.get()});
    return ops::compute_into(destination_from(into.object), own, operands,
                             [&] { return function(operands[0], operands[1]); });
  };
  module.def(name, call, "a"_a, "b"_a, nb::kw_only(), "out"_a = nb::none(), doc);
}

}  // namespace pullback::python
