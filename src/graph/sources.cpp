// The ops from which values come, and those that read and write variables.
#include "graph/all_ops.h"
#include "graph/content.h"
#include "graph/module.h"
#include "tensor/fail.h"

namespace pullback::ir {
namespace {

using enum AttributeKind;

Types declared_types(const Inference& in) { return in.attributes.get<Types>("types"); }

/// Adds a node without operands at the top level, where every region sees it.
Node& add_source(Module& module, const Op& op, const Attributes& attributes) {
  const Scope top(module.root(), Scope::kWithoutControl);
  return add_node(module, op, Values(), attributes);
}

const Value* variable_of(const Tensor& tensor) {
  const Value* value = value_of(tensor);
  // A list can serve as a variable that lasts for one run, and that starts as that list.
  if (value != nullptr && value->type.kind == Kind::kList) return value;
  const Slot* slot = value != nullptr ? slot_of(value) : nullptr;
  if (slot == nullptr || !slot->variable)
    fail("this {} is not a variable", to_string(type_of(tensor)));
  return value;
}

Types at_least_a_token(Types types) {
  if (types.empty()) types.push_back(Type::none());
  return types;
}

}  // namespace
}  // namespace pullback::ir

namespace pullback::ops {

using namespace ir;

const Op kPlaceholder({.name = "placeholder",
                       .attributes = {{"types", kTypes}},
                       .flags = kStructural | kUnique,
                       .infer = declared_types});

const Op kLiteral({.name = "literal",
                   .attributes = {{"value", kArray}},
                   .flags = kStructural,
                   .infer = [](const Inference& in) -> Types {
                     const auto& value = in.attributes.get<Array>("value");
                     return {{value.dtype, value.shape}};
                   }});

// A plan's copy is "pinned": it stands for the value that the slot had when the run began.
const Op kStored({.name = "stored",
                  .attributes = {{"slot", kObject}, {"types", kTypes}, {"pinned", kInt}},
                  .flags = kStructural,
                  .infer = declared_types});

const Op kReadVariable({.name = "read_variable",
                        .flags = kStructural | kUnique | kRearranges,
                        .infer = [](const Inference& in) -> Types { return {in.type(0)}; }});

const Op kAssign({.name = "assign",
                  .flags = kStructural | kUnique | kEffect,
                  .infer = [](const Inference& in) -> Types {
                    if (in.type(0).kind == Kind::kList) return {in.type(0)};
                    if (in.array(1).dtype != in.type(0).dtype ||
                        !compatible(in.shape(0), in.shape(1))) {
                      fail("cannot assign {} to a variable of type {}", to_string(in.type(1)),
                           to_string(in.type(0)));
                    }
                    return {{in.type(0).dtype, refine(in.shape(0), in.shape(1))}};
                  }});

const Op kNoOp({.name = "no_op", .flags = kUnique, .infer = [](const Inference&) -> Types {
                  return {Type::none()};
                }});

const Op kUnsupported({.name = "unsupported",
                       .attributes = {{"what", kString}, {"types", kTypes}},
                       .flags = kStructural | kUnique,
                       .infer = declared_types});

const Op kFailure({.name = "failure",
                   .attributes = {{"message", kString}, {"types", kTypes}},
                   .flags = kEffect | kUnique | kStopsGradient,
                   .infer = declared_types});

}  // namespace pullback::ops

namespace pullback::ir {

Tensor placeholder(Module& module, const Type& type) {
  return wrap(add_source(module, ops::kPlaceholder, {{"types", Types{type}}}).output());
}

Tensor literal(Module& module, Array value) {
  if (!value.aligned()) value = clone(value);
  return wrap(add_source(module, ops::kLiteral, {{"value", std::move(value)}}).output());
}

const Array* literal_of(const Value* value) {
  return value->node->op == &ops::kLiteral ? &value->node->attributes.get<Array>("value") : nullptr;
}

Tensor stored(Module& module, Array value, std::string key) {
  auto slot = std::make_shared<Slot>();
  slot->key = std::move(key);
  const Type type{value.dtype, value.shape};
  return stored(module, slot, type, std::move(value));
}

Tensor stored(Module& module, const std::shared_ptr<Slot>& slot, const Type& type, Array value) {
  // A weight belongs to the graph itself, which saves it and shares it among plans.
  const Scope no_overlay{std::shared_ptr<Overlay>()};
  const Scope top(module.root(), Scope::kWithoutControl);
  Node& node = place_node(module, ops::kStored, {},
                          {{"slot", slot}, {"types", Types{type}}, {"pinned", false}}, {type});
  if (!slot->variable && tracks_content(type)) node.outputs[0].content = value.to_ints();
  slot->value = std::move(value);
  slot->version = next_version();
  module.publish(node);
  return wrap(node.output());
}

Tensor pinned(Module& module, const Value* stored, const Type& type, bool fixed) {
  const Attributes& given = stored->node->attributes;
  const bool is_same = given.flag("pinned") && stored->type == type;
  Node& node = add_source(module, ops::kStored,
                          is_same ? given : given.with("pinned", true).with("types", Types{type}));
  node.fixed = fixed && type.is_static();
  return wrap(node.output());
}

Tensor read_variable(const Tensor& variable) {
  const Values inputs{variable_of(variable)};
  return wrap(add_node(*module_of(variable), ops::kReadVariable, inputs, {}).output());
}

Tensor write_variable(const Tensor& variable, const Tensor& value) {
  const Value* target = variable_of(variable);
  Module& module = *module_of(variable);
  return wrap(
      add_node(module, ops::kAssign, Values{target, import_value(module, value)}, {}).output());
}

Tensor token(Module& module) { return wrap(add_node(module, ops::kNoOp, Values(), {}).output()); }

Tensors unsupported(Module& module, const std::string& what, const Tensors& inputs, Types types) {
  return outputs_of(add_node(module, ops::kUnsupported, inputs,
                             {{"what", what}, {"types", at_least_a_token(std::move(types))}}));
}

Tensors failure(Module& module, const std::string& message, Types types) {
  const size_t count = types.size();
  Tensors outputs =
      outputs_of(add_node(module, ops::kFailure, Values(),
                          {{"message", message}, {"types", at_least_a_token(std::move(types))}}));
  outputs.resize(count);
  return outputs;
}

}  // namespace pullback::ir
