#include "analysis/named_loss.h"

#include "data/json.h"
#include "data/storage.h"
#include "graph/edited_source.h"

namespace pullback::analysis {

std::optional<DeclaredLoss> named_loss(const ir::Value* output) {
  const ir::Module& module = *output->node->region->module;
  const std::string text = ir::edits_of(module).metadata(kNamedLossesKey);
  std::optional<DeclaredLoss> found;
  if (text.empty()) return found;
  data::located(module.label + ": its losses", [&] {
    const data::Json losses = data::Json::parse(text);
    for (const auto& [name, loss] : losses.members()) {
      if (module.find(name) == output)
        found = {loss["name"].text(), loss["class_weights"].numbers()};
    }
  });
  return found;
}

void forget_named_losses(ir::Module& module) {
  if (!ir::edits_of(module).metadata(kNamedLossesKey).empty())
    ir::set_metadata(module, kNamedLossesKey, "");
}

}  // namespace pullback::analysis
