#pragma once

#include <filesystem>

namespace pullback::data {

/// Returns `file`, which is read or written on behalf of `model` though the user did not name it,
/// or fails if it lies outside the model's folder. Links are followed, and may lead to the folder
/// where the model really lies, since download caches keep both files that way.
std::filesystem::path companion(const std::filesystem::path& model, std::filesystem::path file);

}  // namespace pullback::data
