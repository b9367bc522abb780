#include "runtime/profile.h"

#include "ops/fused.h"

namespace pullback::runtime {
namespace {

double elements(const ir::Type& type) {
  return type.is_static() ? static_cast<double>(product(*type.shape)) : 0;
}

double multiplications(const ir::Node& node, const ir::Types& in, const ir::Types& out) {
  const std::string_view name = node.op->name;
  const auto per_row = [](const ir::Type& type) {
    return static_cast<double>(product(type.shape->sub(1)));
  };
  const auto last = [](const ir::Type& type) { return static_cast<double>(type.shape->back()); };
  if (name.starts_with("matmul")) return elements(out[0]) * last(in[0]);
  if (name.starts_with("conv_transpose")) return elements(in[0]) * per_row(in[1]);
  if (name == "conv_weight_grad") return elements(in[1]) * per_row(out[0]);
  if (name == "conv" || name == "conv_layer") return elements(out[0]) * per_row(in[1]);
  if (name == "separable_layers")
    return node.attributes.object<ops::Separable>("layers").multiply_adds;
  if (name == "attention") return elements(out[0]) * last(in[1]) * (1 + last(in[0]) / last(out[0]));
  if (name == "attention_backward")
    return 2 * (elements(out[0]) + elements(in.back())) * last(in[1]);
  if (name == "lstm" || name == "gru") return elements(in[0]) * last(out[0]);
  if (name == "lstm_backward" || name == "gru_backward") return elements(out[0]) * last(in[0]);
  return 0;
}

std::string name_of(const ir::Node& node) {
  if (!node.is("chain")) return std::string(node.op->name);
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
    entry.origin = node.origin ? *node.origin : "";
    entry.types = listed(inputs) + " -> " + listed(outputs);
  }
  entry.seconds += seconds;
  entry.flops += 2 * multiplications(node, inputs, outputs);
  const bool is_view = node.op->has(ir::kMovesData) && !node.is("concatenate");
  for (const ir::Types* types : {&inputs, &outputs}) {
    for (const ir::Type& type : *types) {
      if (!is_view) entry.bytes += elements(type) * static_cast<double>(item_size(type.dtype));
    }
  }
}

}  // namespace pullback::runtime
