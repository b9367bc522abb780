#pragma once

#include <optional>

#include "formats/onnx/export/exporters.h"

namespace pullback::onnx {

/// A node as one ONNX op of `opset`, for adding it to a file whose opset is given. This knows only
/// the ops on floats that heads and scalings are made of, and gives nothing for any other.
std::optional<Written> written_in_opset(const ir::Node& node, int64_t opset);

}  // namespace pullback::onnx
