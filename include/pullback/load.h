#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "pullback/graph.h"

namespace pullback {

struct LoadOptions {
  /// Which signature of a SavedModel gives the inputs and outputs; by default its serving one.
  std::string signature = {};
  /// Map the model's files rather than a private copy of them, which saves the time and the room
  /// for that copy. No file may then be changed in place while the graph lives.
  bool mmap = false;
};

/// Reads a model. Its format is told by its content, never by its name. The graph no longer
/// depends on its files. An op that Pullback lacks fails only the runs that need it.
Graph load(const std::filesystem::path& path, const LoadOptions& options = {});

/// The same for a copy of a file's bytes. The model must be whole: without external data or a
/// checkpoint.
Graph load_bytes(std::string_view bytes, const LoadOptions& options = {});

}  // namespace pullback
