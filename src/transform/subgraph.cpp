#include "transform/subgraph.h"

#include "tensor/fail.h"

namespace pullback::transform {

Subgraph::Subgraph(ir::Module& source, const ir::Values& roots, const ir::Rewriter::Rule& rule)
    : copies(*module,
             [&, slots = source.copy_slots()](ir::Rewriter& rewriter, const ir::Node& node,
                                              const Tensors& inputs) -> std::optional<Tensors> {
               const ir::Slot* old = ir::slot_of(node.output());
               if (old == nullptr) return rule ? rule(rewriter, node, inputs) : std::nullopt;
               const auto slot = std::make_shared<ir::Slot>(slots.at(old));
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

std::shared_ptr<const ir::KeptNames> Subgraph::keep_names() {
  ir::KeptNames renamed;
  for (const auto& [name, value] : source_.names()) {
    if (!copies.reached(value)) continue;
    const ir::Value* copy = ir::value_of(copies[value]);
    if (module->find(name) == nullptr) module->bind(name, copy);
    for (int number = 1; module->name_of(copy).empty(); ++number) {
      const std::string similar = fmt::format("{}_{}", name, number);
      if (source_.find(similar) == nullptr && module->find(similar) == nullptr)
        module->bind(similar, copy);
    }
    renamed.emplace(name, module->name_of(copy));
  }
  const std::shared_ptr<const ir::KeptNames> earlier = ir::edits_of(source_).kept;
  if (!earlier) return std::make_shared<ir::KeptNames>(std::move(renamed));
  const auto kept = std::make_shared<ir::KeptNames>();
  for (const auto& [in_file, name] : *earlier) {
    if (renamed.contains(name)) kept->emplace(in_file, renamed.at(name));
  }
  return kept;
}

Tensor add_weight(ir::Module& module, Array value, const std::string& name, bool variable) {
  const auto slot = std::make_shared<ir::Slot>();
  slot->variable = slot->trainable = variable;
  const ir::Type type{value.dtype, value.shape};
  Tensor weight = ir::stored(module, slot, type, std::move(value));
  module.bind(name, ir::value_of(weight));
  return weight;
}

}  // namespace pullback::transform
