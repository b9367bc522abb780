#include "ops/integer_kernel.h"

#include "graph/all_ops.h"
#include "ops/rules.h"

namespace pullback::ops {
namespace {

struct IntegerRecipe : ir::Object {
  size_t results = 0;
  std::function<Tensors(const Tensors&)> kernel;
};

const IntegerRecipe& recipe_of(const Attributes& attributes) {
  return attributes.object<IntegerRecipe>("kernel");
}

Types types_of_meanings(const Inference& in) {
  Types types;
  for (size_t i = 0; i < recipe_of(in.attributes).results; ++i) types.push_back(in.array(i));
  return types;
}

Tensors expand_kernel(const Tensors& inputs, const Attributes& attributes) {
  const IntegerRecipe& recipe = recipe_of(attributes);
  const auto operands = inputs.begin() + static_cast<std::ptrdiff_t>(recipe.results);
  // A graph that has been cast to other floats is no longer the file's.
  const DType dtype = inputs[0].dtype();
  if (is_float(dtype) && dtype != DType::kFloat32) return {inputs.begin(), operands};
  return recipe.kernel({operands, inputs.end()});
}

}  // namespace

/// Its first operands are the meanings of its results, and so analyses see through it.
const Op kIntegerKernel({.name = "integer_kernel",
                         .attributes = {{"kernel", kObject}},
                         .flags = kRearranges,
                         .infer = types_of_meanings,
                         .vjp =
                             [](Vjp& v) {
                               return v.operand < v.outputs.size() ? v.cotangents[v.operand]
                                                                   : Tensor();
                             },
                         .expand = expand_kernel});

Tensors with_integer_kernel(const Tensors& meanings, const Tensors& operands,
                            std::function<Tensors(const Tensors&)> kernel) {
  const auto recipe = std::make_shared<IntegerRecipe>();
  recipe->results = meanings.size();
  recipe->kernel = std::move(kernel);
  Tensors inputs = meanings;
  inputs.insert(inputs.end(), operands.begin(), operands.end());
  return kIntegerKernel.apply(inputs, {{"kernel", recipe}});
}

}  // namespace pullback::ops
