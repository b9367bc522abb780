#pragma once

#include <map>
#include <memory>
#include <string>
#include <variant>

#include "formats/common/model_file.h"
#include "formats/onnx/proto.h"

namespace pullback::onnx {

/// Where a file keeps a stored value. An attribute is a Constant's number or list.
using StoredProto = std::variant<const TensorProto*, const SparseProto*, const AttributeProto*>;

/// The source that writes `model` back. `places` is keyed by `Slot::key`.
std::shared_ptr<const formats::ModelFile> make_source(std::shared_ptr<const ModelProto> model,
                                                      std::map<std::string, StoredProto> places);

}  // namespace pullback::onnx
