#include "runtime/profile.h"

#include "graph/all_ops.h"
#include "ops/chain.h"

namespace pullback::runtime {
namespace {

double elements(const ir::Type& type) {
  return type.is_static() ? static_cast<double>(product(*type.shape)) : 0;
}

std::string name_of(const ir::Node& node) {
  if (!node.is(ops::kChain)) return std::string(node.op->name);
  std::string name;
  for (const auto& instruction : node.attributes.object<ops::Chain>("chain").instructions) {
    name += name.empty() ? "" : "+";
    name += instruction.op->name;
  }
  return name;
}

std::string listed(const ir::Types& types) {
  std::string text;
  for (const ir::Type& type : types) text += (text.empty() ? "" : ", ") + to_string(type);
  return text;
}

}  // namespace

void record(StepProfile& entry, const ir::Node& node, const ir::Types& inputs,
            const ir::Types& outputs, double seconds) {
  if (entry.calls++ == 0) {
    entry.op = name_of(node);
    entry.origin = node.origin ? node.origin->text : "";
    entry.types = listed(inputs) + " -> " + listed(outputs);
  }
  entry.seconds += seconds;
  if (node.op->multiply_adds != nullptr)
    entry.flops +=
        2 * static_cast<double>(node.op->multiply_adds({node.attributes, inputs, outputs}));
  const bool is_view = node.op->has(ir::kMovesData) && !node.is(ops::kConcatenate);
  for (const ir::Types* types : {&inputs, &outputs}) {
    for (const ir::Type& type : *types) {
      if (!is_view) entry.bytes += elements(type) * static_cast<double>(item_size(type.dtype));
    }
  }
}

}  // namespace pullback::runtime
