#pragma once

#include "formats/onnx/node.h"

// The domain for ops that standard ONNX cannot express. An op has its name in the registry, and its
// operands and attributes as they are there; a float is a tensor of one f64.
namespace pullback::onnx {

inline constexpr std::string_view kCustomDomain = "ai.pullback";
/// Grows when the meaning of one of its ops changes.
inline constexpr int64_t kCustomVersion = 1;

/// The importer of an op of the domain, or null.
const OnnxImporter* find_custom_importer(std::string_view name);

}  // namespace pullback::onnx
