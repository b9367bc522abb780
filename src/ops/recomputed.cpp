#include "ops/recomputed.h"

#include "graph/access.h"
#include "graph/all_ops.h"
#include "graph/kernel.h"
#include "ops/rules.h"

namespace pullback::ops {
namespace {

struct Recipe : ir::Object {
  std::function<Tensor(const Tensor&)> function;
};

}  // namespace

/// Its operand, as a value that no plan takes for a constant.
const Op kUnfolded({.name = "unfolded",
                    .flags = kUnique | kView | kStopsGradient,
                    .infer = first_type,
                    .host_kernel = [](ir::Call& call) { call.outputs[0] = call.input(); }});

// Having a rule keeps it whole until the backward pass is built.
const Op kRecomputed({.name = "recomputed",
                      .attributes = {{"function", kObject}, {"types", kTypes}},
                      .flags = kUnique | kStopsGradient,
                      .infer =
                          [](const Inference& in) { return in.attributes.get<Types>("types"); },
                      .vjp = [](Vjp&) { return Tensor(); },
                      .expand = [](const Tensors& in, const Attributes& attributes) -> Tensors {
                        return {attributes.object<Recipe>("function").function(kUnfolded(in))};
                      }});

Tensor recomputed(const Tensor& x, const Type& type,
                  std::function<Tensor(const Tensor&)> function) {
  const auto recipe = std::make_shared<Recipe>();
  recipe->function = std::move(function);
  return kRecomputed({x}, {{"function", recipe}, {"types", Types{type}}});
}

Tensor computed_again(const Tensor& value) {
  const ir::Value* source = ir::value_of(value);
  if (source == nullptr || !source->node->is(kRecomputed)) return value;
  return kRecomputed(ir::wrap(source->node->inputs), source->node->attributes);
}

}  // namespace pullback::ops
