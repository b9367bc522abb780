#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/onnx/export/exporters.h"
#include "formats/onnx/proto.h"

// The messages of onnx.proto that an export is made of.
namespace pullback::onnx {

using NameList = std::vector<std::string>;

protobuf::Builder type_proto(ir::Type type);
protobuf::Builder value_info(const std::string& name, const ir::Type& type);
protobuf::Builder tensor_proto(std::string_view name, const Array& array);
protobuf::Builder external_tensor_proto(std::string_view name, DType dtype, const Dims& shape,
                                        std::string_view location, size_t offset);
protobuf::Builder opset_proto(std::string_view domain, int64_t version);

/// An attribute to which the caller adds the value.
protobuf::Builder attribute_proto(std::string_view name, AttributeType type);
protobuf::Builder attribute_proto(std::string_view name, const ir::Attribute& value);

/// Without a `name`, the node is named after its first output.
protobuf::Builder node_proto(const Operator& op, const NameList& inputs, const NameList& outputs,
                             std::string_view name = {});

}  // namespace pullback::onnx
