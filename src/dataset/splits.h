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

class DatasetBuilder;

/// Where a folder's files are named after several splits, as "train-00000-of-00002.parquet" and
/// "test.parquet" are, leaves in `parts` those of the split to read.
void keep_one_split(DatasetBuilder& builder, std::vector<std::filesystem::path>& parts);

}  // namespace pullback::dataset
