#pragma once

#include <filesystem>

namespace pullback::data {

/// Where `path` leads, with every link followed, even if no file is there yet. Empty on an error.
std::filesystem::path destination(const std::filesystem::path& path, std::error_code& error);

/// Returns `file`, which is read or written on behalf of `model` though the user did not name it,
/// or fails if it is a pipe or a device or lies outside the model's folder. Links may lead to the
/// folder where the model really lies, since download caches keep both files that way.
std::filesystem::path companion(const std::filesystem::path& model, std::filesystem::path file);

}  // namespace pullback::data
