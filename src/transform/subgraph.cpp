#include "transform/subgraph.h"

namespace pullback::transform {

Subgraph::Subgraph(ir::Module& source, const ir::Values& roots, const ir::Rewriter::Rule& rule)
    : copies(*module,
             [&, slots = source.copy_slots()](ir::Rewriter& rewriter, const ir::Node& node,
                                              const Tensors& inputs) -> std::optional<Tensors> {
               const ir::Slot* old = ir::slot_of(node.output());
               if (old == nullptr) return rule ? rule(rewriter, node, inputs) : std::nullopt;
               const auto slot = std::make_shared<ir::Slot>(slots.at(old));
               slot->modified = false;
               return Tensors{ir::stored(*module, slot, node.output()->type, slot->value)};
             }),
      source_(source) {
  module->source = source.source;
  module->label = source.label;
  copies.copy(source.root(), roots);
  for (const ir::Value* input : source.inputs()) {
    if (copies.reached(input)) module->add_input(ir::value_of(copies[input]));
  }
}

void Subgraph::keep_names() {
  for (const auto& [name, value] : source_.names()) {
    if (copies.reached(value) && module->find(name) == nullptr)
      module->bind(name, ir::value_of(copies[value]));
  }
}

Tensor add_weight(ir::Module& module, Array value, const std::string& name, bool variable) {
  const auto slot = std::make_shared<ir::Slot>();
  slot->key = name;
  slot->variable = slot->trainable = variable;
  const ir::Type type{value.dtype, value.shape};
  Tensor weight = ir::stored(module, slot, type, std::move(value));
  module.bind(name, ir::value_of(weight));
  return weight;
}

}  // namespace pullback::transform
