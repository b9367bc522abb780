#pragma once

#include <filesystem>
#include <functional>
#include <map>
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
  /// What stands for a Keras model's Lambda layers, custom layers and custom activations, by the
  /// name of the layer, of its class or of the function. Each is a `CustomOp` or any function of
  /// ops, and is called while the model loads with the layer's inputs and then its weights.
  std::map<std::string, std::function<Tensors(const Tensors&)>> custom_objects = {};
};

/// Reads a model. Its format is told by its content, never by its name. The graph no longer
/// depends on its files. An op that Pullback lacks fails only the runs that need it.
Graph load(const std::filesystem::path& path, const LoadOptions& options = {});

/// The same for a copy of a file's bytes. The model must be whole: without external data or a
/// checkpoint.
Graph load_bytes(std::string_view bytes, const LoadOptions& options = {});

}  // namespace pullback
