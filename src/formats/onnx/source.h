#pragma once

#include <map>
#include <memory>
#include <string>
#include <variant>

#include "formats/onnx/proto.h"
#include "graph/module.h"

namespace pullback::onnx {

/// Where a file keeps a stored value. An attribute is a Constant's number or list.
using Place = std::variant<const TensorProto*, const SparseProto*, const AttributeProto*>;

/// The source that writes `model` back. `places` is keyed by `Slot::key`.
std::shared_ptr<const ir::Source> make_source(std::shared_ptr<const ModelProto> model,
                                              std::map<std::string, Place> places);

/// All of the metadata of an ONNX file; nothing for another source.
std::map<std::string, std::string> metadata_of(const ir::Source* source);

}  // namespace pullback::onnx
