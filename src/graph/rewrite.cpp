#include "graph/rewrite.h"

#include "graph/all_ops.h"
#include "graph/content.h"
#include "graph/describe.h"
#include "graph/module.h"
#include "tensor/fail.h"

namespace pullback::ir {
namespace {

Types types_of(const Values& values) {
  Types types;
  for (const Value* value : values) types.push_back(value->type);
  return types;
}

/// A node that was built in code goes by the name that its value was given, if any.
Origin origin_of(const Node& node) {
  if (node.origin || node.inputs.empty()) return node.origin;
  const std::string name = node.region->module->name_of(node.output());
  return name.empty() ? nullptr : node_origin({}, name, node.op->name);
}

/// Gives the floats of a graph another dtype.
struct FloatCast {
  std::optional<DType> target;

  DType operator()(DType dtype) const { return target && is_float(dtype) ? *target : dtype; }

  Array operator()(const Array& array) const {
    if (!array.defined() || (*this)(array.dtype) == array.dtype) return array;
    return clone(array, *target);
  }

  Attributes operator()(Attributes attributes) const {
    const Attributes original = attributes;
    for (const Attributes::Entry& entry : original.entries()) {
      if (const auto* dtype = std::get_if<DType>(&entry.value)) {
        attributes = attributes.with(entry.name, (*this)(*dtype));
      } else if (const auto* array = std::get_if<Array>(&entry.value)) {
        attributes = attributes.with(entry.name, (*this)(*array));
      } else if (const auto* types = std::get_if<Types>(&entry.value)) {
        Types changed = *types;
        for (Type& type : changed) type.dtype = (*this)(type.dtype);
        attributes = attributes.with(entry.name, changed);
      }
    }
    return attributes;
  }
};

Tensor copy_stored(const SlotCopies& slots, Module& target, const Value* value,
                   const FloatCast& cast, const SlotEdit& edit) {
  const auto slot = std::make_shared<Slot>(slots.at(slot_of(value)));
  if (edit) edit(*slot_of(value), *slot);
  return stored(target, slot, {cast(value->type.dtype), value->type.shape}, cast(slot->value));
}

}  // namespace

void Rewriter::substitute(const Value* value, Tensor replacement) {
  if (on_copy) on_copy(value, replacement);
  copies_[value] = replacement;
  substitutes_[value] = std::move(replacement);
}

Tensors Rewriter::operator[](const Values& values) const {
  Tensors tensors;
  tensors.reserve(values.size());
  for (const Value* value : values) tensors.push_back((*this)[value]);
  return tensors;
}

Tensors Rewriter::copy(const Region& region, const Values& roots) {
  const auto given = [&](const Value* value) { return substitutes_.contains(value); };
  for (const Node* node : schedule(region, roots, given)) visit(*node);
  return (*this)[roots];
}

Tensors Rewriter::inline_region(const Region& region, const Tensors& arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) substitute(region.parameters[i], arguments[i]);
  Values roots = region.results;
  roots.insert(roots.end(), region.effects.begin(), region.effects.end());
  Tensors results = copy(region, roots);
  results.resize(region.results.size());
  return results;
}

Tensors Rewriter::copy_guarded(const Region& region, const Tensors& arguments) {
  try {
    return inline_region(region, arguments);
  } catch (const Error& error) {
    Types types = types_of(region.results);
    for (size_t i = 0; i < arguments.size(); ++i) types[i + 1] = type_of(arguments[i]);
    const Scope located_already{Origin()};
    return failure(target_, error.what(), std::move(types));
  }
}

Tensors Rewriter::copy_node(const Node& node, const Tensors& inputs) {
  if (node.is(ops::kIf)) {
    return build_if(
        target_, inputs[0], [&] { return copy_guarded(*node.regions[0]); },
        [&] { return copy_guarded(*node.regions[1]); });
  }
  if (node.is(ops::kWhile)) {
    return build_while(target_, inputs[0], {inputs.begin() + 1, inputs.end()},
                       [&](const Tensors& state) { return copy_guarded(*node.regions[0], state); });
  }
  if (node.is(ops::kStored))
    return {pinned(target_, node.output(), node.output()->type, node.fixed)};
  if (node.is(ops::kLiteral)) {
    const Scope top(target_.root(), Scope::kWithoutControl);
    return outputs_of(add_like(target_, node, {}));
  }
  Values values;
  values.reserve(inputs.size());
  for (const Tensor& input : inputs) {
    values.push_back(input.has_data() ? import_value(target_, input)
                                      : visible_value(target_, value_of(input)));
  }
  return outputs_of(add_like(target_, node, std::move(values)));
}

void Rewriter::visit(const Node& node) {
  Values after;
  for (size_t i = 0; keeps_control && i < node.after.size(); ++i) {
    if (const Value* copied = value_of((*this)[node.after[i]])) after.push_back(copied);
  }
  const Origin origin = origin_of(node);
  const Scope located(origin);
  const Scope ordered(after);
  try {
    const Tensors inputs = (*this)[node.inputs];
    std::optional<Tensors> outputs = rule_ ? rule_(*this, node, inputs) : std::nullopt;
    if (!outputs) outputs = copy_node(node, inputs);
    for (const Value& output : node.outputs) {
      if (substitutes_.contains(&output)) continue;
      Tensor& copied = outputs->at(output.index);
      // Data would be computed on at once, and so outside the region that guards it.
      if (copied.has_data()) copied = wrap(import_value(target_, copied));
      if (on_copy) on_copy(&output, copied);
      copies_[&output] = std::move(copied);
    }
  } catch (const Error&) {
    rethrow_from(origin);
  }
}

std::shared_ptr<Module> copy_module(Module& source, std::optional<DType> floats, Tensors* also,
                                    const SlotEdit& edit) {
  auto target = std::make_shared<Module>();
  target->source = source.source;
  target->label = source.label;
  // Other threads may be adding to the graph, so the copy is of what can be reached now. An input
  // is named before it is listed.
  const Values fed = source.inputs();
  const Values outputs = source.outputs();
  const auto names = source.names();
  Values roots = outputs;
  roots.insert(roots.end(), fed.begin(), fed.end());
  for (const auto& entry : names) roots.push_back(entry.second);
  for (const Node* node : source.nodes()) {
    // A random key's draws depend on how many keys come before it, so all keys are copied.
    if (node->is(ops::kStored, ops::kRandomKey)) roots.push_back(node->output());
  }
  for (const Tensor& tensor : also != nullptr ? *also : Tensors()) {
    if (!tensor.has_data()) roots.push_back(value_of(tensor));
  }
  std::erase_if(roots, [&](const Value* value) { return value->node->region != &source.root(); });
  const SlotCopies slots = source.copy_slots();

  const FloatCast cast{floats};
  Rewriter rewriter(
      *target, [&](Rewriter&, const Node& node, const Tensors& inputs) -> std::optional<Tensors> {
        if (node.is(ops::kStored))
          return Tensors{copy_stored(slots, *target, node.output(), cast, edit)};
        if (node.is(ops::kReadVariable, ops::kAssign) && inputs[0].kind() != Kind::kList) {
          const Slot& slot = *slot_of(value_of(inputs[0]));
          if (!slot.variable && node.is(ops::kReadVariable)) return Tensors{ops::kIdentity(inputs)};
          if (!slot.variable) {
            const std::string message =
                fmt::format("cannot assign to the constant {}", describe(node.inputs[0]));
            return failure(*target, message, {type_of(inputs[0])});
          }
        }
        if (!floats || node.attributes.entries().empty()) return std::nullopt;
        Values values;
        for (const Tensor& input : inputs) values.push_back(value_of(input));
        return outputs_of(add_node(*target, *node.op, std::move(values), cast(node.attributes)));
      });
  rewriter.copy(source.root(), roots);

  for (const auto& [name, value] : names) {
    if (rewriter.reached(value)) target->bind(name, value_of(rewriter[value]));
  }
  for (const Value* input : fed) target->add_input(value_of(rewriter[input]));
  Values copied_outputs;
  for (const Value* output : outputs) copied_outputs.push_back(value_of(rewriter[output]));
  target->set_outputs(std::move(copied_outputs));
  for (size_t i = 0; also != nullptr && i < also->size(); ++i) {
    const Value* value = value_of((*also)[i]);
    if (value == nullptr || !rewriter.reached(value)) fail("the value is not part of this graph");
    (*also)[i] = rewriter[value];
  }
  return target;
}

}  // namespace pullback::ir
