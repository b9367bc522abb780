#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "platform/mapped_file.h"
#include "pullback/graph.h"

// What the rest of the library sees of the ONNX importer.
namespace pullback::onnx {

/// Whether `bytes` begin as an ONNX model does. The rest may be damaged.
bool is_model(std::string_view bytes);

Graph load(std::shared_ptr<const platform::MappedFile> file);

struct ForeignOp {
  std::string_view domain;  ///< Empty for the default one.
  std::string_view name;
  /// The registered op that it corresponds to one-to-one; empty if it becomes several.
  std::string_view op;
};

/// Every op that can be imported, by domain and then by name.
std::vector<ForeignOp> importable_ops();

}  // namespace pullback::onnx
