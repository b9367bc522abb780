#include "formats/onnx/export/messages.h"

#include "formats/onnx/schema.h"
#include "formats/onnx/tensors.h"

namespace pullback::onnx {

using protobuf::Builder;

Builder type_proto(ir::Type type) {
  const auto around = [](std::uint32_t kind, const ir::Type& inner) {
    return Builder().message(kind, Builder().message(field::type::kElement, type_proto(inner)));
  };
  if (std::exchange(type.optional, false)) return around(field::type::kOptional, type);
  if (type.kind == Kind::kList) return around(field::type::kSequence, {type.dtype, type.shape});
  Builder tensor;
  tensor.integer(field::type::kElement, to_data_type(type.dtype));
  if (type.shape) {
    Builder shape;
    for (const int64_t length : *type.shape) {
      Builder axis;
      if (length != kUnknown) axis.integer(field::shape::kValue, length);
      shape.message(field::shape::kDim, std::move(axis));
    }
    tensor.message(field::type::kShape, std::move(shape));
  }
  return Builder().message(field::type::kTensor, std::move(tensor));
}

Builder value_info(const std::string& name, const ir::Type& type) {
  return Builder()
      .bytes(field::value_info::kName, name)
      .message(field::value_info::kType, type_proto(type));
}

Builder tensor_proto(std::string_view name, const Array& array) {
  return tensor_header(name, array.dtype, array.shape).append(data_field(array, array.dtype, true));
}

Builder external_tensor_proto(std::string_view name, DType dtype, const Dims& shape,
                              std::string_view location, size_t offset) {
  return tensor_header(name, dtype, shape)
      .append(external_entries(location, offset, raw_size(dtype, shape)))
      .integer(field::tensor::kDataLocation, 1);
}

Builder opset_proto(std::string_view domain, int64_t version) {
  return Builder().bytes(field::opset::kDomain, domain).integer(field::opset::kVersion, version);
}

Builder attribute_proto(std::string_view name, AttributeType type) {
  return Builder()
      .bytes(field::attribute::kName, name)
      .integer(field::attribute::kType, static_cast<int64_t>(type));
}

Builder attribute_proto(std::string_view name, const ir::Attribute& value) {
  using enum AttributeType;
  namespace key = field::attribute;
  if (const auto* integer = std::get_if<int64_t>(&value)) {
    return attribute_proto(name, kInt).integer(key::kInt, *integer);
  }
  if (const auto* dtype = std::get_if<DType>(&value)) {
    return attribute_proto(name, kInt).integer(key::kInt, to_data_type(*dtype));
  }
  if (const auto* number = std::get_if<double>(&value)) {
    return attribute_proto(name, kFloat).float32(key::kFloat, static_cast<float>(*number));
  }
  if (const auto* text = std::get_if<std::string>(&value)) {
    return attribute_proto(name, kString).bytes(key::kString, *text);
  }
  if (const auto* integers = std::get_if<Dims>(&value)) {
    return attribute_proto(name, kInts).bytes(key::kInts, protobuf::pack(integers->to_vector()));
  }
  const auto& array = std::get<Array>(value);
  if (array.dtype != DType::kString || name.ends_with("_tensor")) {
    return attribute_proto(name, kTensor).message(key::kTensor, tensor_proto("", array));
  }
  Builder texts = attribute_proto(name, kStrings);
  for (const std::string& text : array.to_strings()) texts.bytes(key::kStrings, text);
  return texts;
}

Builder node_proto(const Operator& op, const NameList& inputs, const NameList& outputs,
                   std::string_view name) {
  Builder node;
  for (const std::string& input : inputs) node.bytes(field::node::kInput, input);
  for (const std::string& output : outputs) node.bytes(field::node::kOutput, output);
  node.bytes(field::node::kName, name.empty() ? outputs[0] : name)
      .bytes(field::node::kOpType, op.type);
  for (const ir::Attributes::Entry& entry : op.attributes.entries()) {
    node.message(field::node::kAttribute, attribute_proto(entry.name, entry.value));
  }
  if (!op.domain.empty()) node.bytes(field::node::kDomain, op.domain);
  return node;
}

}  // namespace pullback::onnx
