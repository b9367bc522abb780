#pragma once

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "pullback/tensor.h"

namespace pullback {

using NamedArrays = std::vector<std::pair<std::string, Tensor>>;

/// Reads a `.npy`, `.npz`, safetensors or IDX file, or a table of numbers, as its content shows it
/// to be. The one array of a format without names has an empty name.
NamedArrays load_arrays(const std::filesystem::path& path);

/// Writes `.npz` or `.safetensors`, or one array as `.npy`, as the extension says. An existing
/// file is replaced whole or not at all.
void save_arrays(const std::filesystem::path& path, const NamedArrays& arrays);

}  // namespace pullback
