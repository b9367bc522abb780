#include "pullback/custom_op.h"

#include "autodiff/derivatives.h"
#include "graph/all_ops.h"
#include "graph/kernel.h"
#include "ops/rules.h"

namespace pullback {
namespace {

using namespace ops;

struct Definition : ir::Object {
  explicit Definition(std::shared_ptr<const OpDefinition> given) : op(std::move(given)) {}
  std::shared_ptr<const OpDefinition> op;
};

const OpDefinition& definition_in(const Attributes& attributes) {
  return *attributes.object<Definition>("definition").op;
}

// The user's code may keep what it is given and what it returns, so both cross as copies.
void custom_kernel(ir::Call& call) {
  const OpDefinition& op = definition_in(call.attributes);
  Tensors inputs;
  for (size_t i = 0; i + call.outputs.size() < call.inputs.size(); ++i) {
    inputs.push_back(ir::wrap(clone(call.input(i))));
  }
  const Tensors results = op.kernel(inputs);
  if (results.size() != call.outputs.size()) {
    fail("the kernel of {} gave {} results, not {}", op.name, results.size(), call.outputs.size());
  }
  for (size_t i = 0; i < results.size(); ++i) {
    const Array& result = ir::array_of(results[i]);
    const Type& type = call.types[i];
    const bool converts =
        result.dtype == type.dtype || (is_float(result.dtype) && is_float(type.dtype));
    if (!converts || result.shape != type.shape) {
      fail("result {} of {} must be {}, but its kernel gave {}", i, op.name, to_string(type),
           describe(result));
    }
    call.outputs[i] = clone(result, type.dtype, call.allocator);
  }
}

}  // namespace

/// Takes the inputs, and then the shape of each result. "types" gives their dtypes. It is never
/// folded, so that the user's code runs only when a graph does.
const Op ops::kCustom({.name = "custom",
                       .attributes = {{"definition", kObject}, {"types", kTypes}},
                       .flags = kUnique,
                       .infer =
                           [](const Inference& in) {
                             Types types = in.attributes.get<Types>("types");
                             const size_t first_shape = in.size() - types.size();
                             for (size_t i = 0; i < first_shape; ++i)
                               static_cast<void>(in.array(i));
                             for (size_t i = 0; i < types.size(); ++i)
                               types[i].shape = shape_operand(in, first_shape + i);
                             return types;
                           },
                       .vjp =
                           [](Vjp& v) {
                             return v.once([&] {
                               const OpDefinition& op = definition_in(v.attributes);
                               if (!op.gradient) fail("{} has no gradient", op.name);
                               const Tensors inputs(v.inputs.begin(),
                                                    v.inputs.end() - std::ssize(v.outputs));
                               Tensors cotangents;
                               for (size_t i = 0; i < v.outputs.size(); ++i)
                                 cotangents.push_back(v.cotangent(i));
                               return autodiff::checked_cotangents(
                                   op.gradient(cotangents, v.outputs, inputs), inputs);
                             })[v.operand];
                           },
                       .host_kernel = custom_kernel});

CustomOp::CustomOp(OpDefinition definition)
    : definition_(std::make_shared<const OpDefinition>(std::move(definition))) {
  if (!definition_->kernel) fail("the op {} needs a kernel", definition_->name);
}

Tensors CustomOp::operator()(const Tensors& inputs) const {
  if (inputs.empty()) fail("{} needs at least one input", definition_->name);
  const std::vector<ResultType> results =
      definition_->types ? definition_->types(inputs)
                         : std::vector<ResultType>{{inputs[0].dtype(), shape_of(inputs[0])}};
  if (results.empty()) fail("{} needs at least one result", definition_->name);
  Tensors operands = inputs;
  Types types;
  for (const ResultType& result : results) {
    operands.push_back(result.shape.tensor());
    types.push_back({result.dtype});
  }
  return kCustom.apply(
      operands, {{"definition", std::make_shared<Definition>(definition_)}, {"types", types}});
}

}  // namespace pullback
