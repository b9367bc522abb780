#include "formats/tensorflow/scaling_nodes.h"

#include <fmt/core.h>

#include <algorithm>

#include "analysis/claims.h"

namespace pullback::tensorflow {
namespace {

/// The nodes of one scaling, in the text format.
class ScalingNodes {
 public:
  ScalingNodes(const formats::ValueScaling& scaling, std::string_view node)
      : prefix_(fmt::format("{}{}/", analysis::kScalingPrefix, node)),
        dtype_(data_type_name(scaling.scale.dtype)) {
    constant("offset", scaling.offset);
    constant("scale", scaling.scale);
  }

  [[nodiscard]] std::string name(std::string_view last) const {
    return prefix_ + std::string(last);
  }

  void binary(std::string_view result, const char* op, std::string_view a, std::string_view b) {
    text += fmt::format(R"(node {{ name: {} op: "{}" input: {} input: {} {} }})"
                        "\n",
                        print_string(result), op, print_string(a), print_string(b), type("T"));
  }

  std::string text;

 private:
  void constant(std::string_view last, const Array& value) {
    text += fmt::format(
        R"(node {{ name: {} op: "Const" {} attr {{ key: "value" value {{ tensor {} }} }} }})"
        "\n",
        print_string(name(last)), type("dtype"), print_tensor(value));
  }

  [[nodiscard]] std::string type(const char* key) const {
    return fmt::format(R"(attr {{ key: "{}" value {{ type: {} }} }})", key, dtype_);
  }

  std::string prefix_;
  std::string_view dtype_;
};

/// Whether a node gives its name only to its first output, so that another node can take it over.
bool can_be_renamed(const MetaGraphDef& meta, const Edge& output) {
  const auto names_another = [&](const auto& entry) {
    const Edge other(entry.second);
    return other.node == output.node && other.index > 0;
  };
  return output.index == 0 && std::ranges::none_of(meta.signatures, [&](const auto& signature) {
           return std::ranges::any_of(signature.second.outputs, names_another);
         });
}

}  // namespace

bool add_scaling_nodes(const MetaGraphDef& meta, const SignatureDef* signature,
                       const std::vector<formats::ValueScaling>& scalings, Patches& patches) {
  // TensorFlow 2 keeps a function of its own for each way to call a model, and all share the
  // weights.
  if (!meta.objects.empty()) return false;
  const std::vector<NodeDef>& all = meta.graph.nodes;
  for (const formats::ValueScaling& scaling : scalings) {
    std::string_view tensor = scaling.name;
    if (signature != nullptr) {
      const auto& keys = scaling.is_input ? signature->inputs : signature->outputs;
      if (const auto found = keys.find(tensor); found != keys.end()) tensor = found->second;
    }
    const Edge edge(tensor);
    const auto node = std::ranges::find(all, edge.node, &NodeDef::name);
    if (node == all.end() || (!scaling.is_input && !can_be_renamed(meta, edge))) return false;

    ScalingNodes nodes(scaling, edge.node);
    const std::string inner = nodes.name("scaled");
    if (std::ranges::count(all, inner, &NodeDef::name) > 0) return false;
    if (scaling.is_input) {
      nodes.binary(nodes.name("centred"), "Sub", tensor, nodes.name("offset"));
      nodes.binary(inner, "RealDiv", nodes.name("centred"), nodes.name("scale"));
    } else {
      patches.replace(node->name, inner);
      nodes.binary(nodes.name("centred"), "Mul", inner, nodes.name("scale"));
      nodes.binary(edge.node, "Add", nodes.name("centred"), nodes.name("offset"));
    }
    patches.append(meta.graph.message, "GraphDef", nodes.text);
    for (const NodeDef& reader : all) {
      for (const std::string_view input : reader.inputs) {
        const Edge read(input);
        if (read.node != edge.node || read.is_control) continue;
        if (read.index == edge.index) {
          patches.replace(input, inner);
        } else if (!scaling.is_input) {
          patches.replace(input, fmt::format("{}:{}", inner, read.index));
        }
      }
    }
  }
  return true;
}

}  // namespace pullback::tensorflow
