#include "formats/tensorflow/standalone.h"

#include "formats/tensorflow/node.h"

namespace pullback::tensorflow {
namespace {

/// An `AttrValue` that holds a list.
protobuf::Builder encode_value(const NamedAttribute& attribute) {
  protobuf::Builder list;
  if (const auto* text = std::get_if<std::string_view>(&attribute.value)) {
    list.bytes(2, *text);
  } else if (const auto* integers = std::get_if<Shape>(&attribute.value)) {
    list.bytes(3, protobuf::pack(*integers));
  } else if (const auto* dtype = std::get_if<DType>(&attribute.value)) {
    list.integer(6, data_type_named(data_type_name(*dtype)).value_or(0));
  } else {
    for (const float number : std::get<std::vector<float>>(attribute.value))
      list.float32(4, number);
  }
  return protobuf::Builder().message(1, list);
}

std::string with_name(std::string_view encoded) {
  return std::string(encoded) + protobuf::Builder().bytes(1, "node").to_string();
}

}  // namespace

Tensors import_op(ir::Module& module, std::string_view op, const Tensors& inputs,
                  const std::vector<NamedAttribute>& attributes) {
  protobuf::Builder node;
  node.bytes(2, op);
  for (const NamedAttribute& attribute : attributes) {
    node.message(5,
                 protobuf::Builder().bytes(1, attribute.name).message(2, encode_value(attribute)));
  }
  return import_node_def(module, node.to_string(), inputs);
}

Tensors import_node_def(ir::Module& module, std::string_view encoded, const Tensors& inputs) {
  const std::string named = with_name(encoded);
  const NodeDef definition = read_node(protobuf::Message(named));
  const TfImporter* importer = Importers::find(definition.op);
  if (importer == nullptr) throw Unsupported("");
  if (names_complex_type(definition) && !importer->takes_complex) {
    throw Unsupported("complex numbers");
  }
  Items items;
  for (const Tensor& input : inputs) items.push_back({input});
  const TfNode node(module, nullptr, definition, items);
  const TfOutputs result = importer->import(node);
  node.refuse_unread();
  Tensors outputs;
  for (const Item& item : result.outputs) {
    if (item.kind != Item::kValue) throw Unsupported("variables and tables");
    outputs.push_back(item.value);
  }
  return outputs;
}

std::string text_attribute(std::string_view encoded, std::string_view name) {
  const std::string named = with_name(encoded);
  const AttrValue value = read_node(protobuf::Message(named)).attribute(name);
  return value.strings.empty() ? "" : std::string(value.strings[0]);
}

}  // namespace pullback::tensorflow
