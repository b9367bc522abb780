#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "platform/mapped_file.h"
#include "pullback/load.h"

// What the rest of the library sees of the TensorFlow importer.
namespace pullback::tensorflow {

/// Whether `bytes` begin as a GraphDef, a MetaGraph or a SavedModel does, in binary or in text.
bool is_model(std::string_view bytes);

/// The file that describes the SavedModel in `folder`, or an empty path if there is none.
std::filesystem::path saved_model_file(const std::filesystem::path& folder);

/// Reads the model, with the checkpoint that lies beside it.
Graph load(std::shared_ptr<const platform::MappedFile> file, const LoadOptions& options);

struct ForeignOp {
  std::string_view name;
  /// The registered op that it corresponds to one-to-one; empty if it becomes several.
  std::string_view op;
};

/// Every op that can be imported, by name.
std::vector<ForeignOp> importable_ops();

}  // namespace pullback::tensorflow
