#pragma once

#include <filesystem>
#include <optional>

#include "pullback/data.h"

// Data that comes divided, in the folders train/, val/ and test/.
namespace pullback::dataset {

/// The folder val/, if `data` is a folder of splits that has one.
std::optional<std::filesystem::path> validation_split(const Data& data);

/// The split to read, if `data` is a folder of splits: train/, or for `test` the first of test/,
/// val/ and train/ that has labels.
std::optional<std::filesystem::path> split_to_read(const Data& data, bool test);

}  // namespace pullback::dataset
