#pragma once

#include <filesystem>
#include <vector>

#include "graph/module.h"

// The files that exporters put beside a model. What they say goes into the graph's metadata at
// loading, and from then on travels with the graph.
namespace pullback::formats {

/// The key under which a model keeps the text of its `tokenizer.json`.
inline constexpr const char* kTokenizerKey = "pullback.tokenizer";
/// The key for what `read_tokenizer_config` found beside that.
inline constexpr const char* kTokenizerConfigKey = "pullback.tokenizer_config";

/// Reads what the model does not say itself: its classes, its recipe for pictures and its
/// tokeniser. `model` is its main file, or its folder.
void read_companions(ir::Module& module, const std::filesystem::path& model);

/// Fails, with `advice`, if a file that would have filled `key` could not be read. Loading goes on
/// without such a file, since most uses of a model do not need it.
void require_readable(const ir::Module& module, const char* key, std::string_view advice);

/// Everywhere that a companion of this model is looked for.
std::vector<std::filesystem::path> companion_places(const std::filesystem::path& model);

}  // namespace pullback::formats
