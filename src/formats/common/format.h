#pragma once

#include "formats/common/model_file.h"
#include "graph/op.h"
#include "pullback/load.h"

namespace pullback::formats {

/// From each importable op's name to the registered op which it corresponds to one-to-one.
/// That is null if it becomes several.
using ForeignOps = std::map<std::string, const ir::Op*, std::less<>>;

/// All that the rest of the library sees of a format.
struct ModelFormat {
  std::string_view key;   ///< In `op_for` and in JSON.
  std::string_view name;  ///< In messages and headings.
  /// Whether `bytes` begin as a file of this format does. The rest may be damaged.
  bool (*is_model)(std::string_view bytes);
  /// Fills an empty module, whose label is the file's path, and returns what saves it again.
  std::shared_ptr<const ModelFile> (*load)(ir::Module&, std::shared_ptr<const platform::MappedFile>,
                                           const LoadOptions&);
  ForeignOps (*ops)();
  /// If a model may be a folder: its main file, or an empty path for any other folder.
  std::filesystem::path (*main_file_in)(const std::filesystem::path& folder) = nullptr;
  bool has_signatures = false;
};

}  // namespace pullback::formats
