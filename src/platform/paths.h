#pragma once

#include <filesystem>
#include <vector>

// Where links lead, and which files a model may reach.
namespace pullback::platform {

/// The places that `path` leads through: itself, and then the target of each link. No folder in
/// them is a link, and the last need not exist. Empty if the links go round in a circle.
std::vector<std::filesystem::path> link_chain(const std::filesystem::path& path);

/// The last of those places, or an empty path.
std::filesystem::path real_path(const std::filesystem::path& path);

/// Whether `path` is `folder` or lies below it, by their spelling alone.
bool lies_in(const std::filesystem::path& path, const std::filesystem::path& folder);

/// An absolute path as messages show it: relative, if it lies below the working directory.
std::filesystem::path shortened(const std::filesystem::path& path);

/// Whether two paths lead to one file, or to one place where no file is yet.
bool same_file(const std::filesystem::path& a, const std::filesystem::path& b);

/// Whether `path` leads to a blob of a Hugging Face cache, which other models may share.
bool is_cached_blob(const std::filesystem::path& path);

/// Returns `file`, which is read or written on behalf of `model` though the user did not name it.
/// Fails if it is hidden, is a pipe or a device, or lies outside `folder`, which by default is the
/// model's. Links may lead to where the model really lies, as they do in a download cache.
std::filesystem::path companion(const std::filesystem::path& model, std::filesystem::path file,
                                const std::filesystem::path& folder = {});

}  // namespace pullback::platform
