#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "data/records.h"

// Opening each kind of file that holds a table. Parquet files and workbooks are read by pyarrow and
// openpyxl, in a Python process that writes their rows as JSON Lines.
namespace pullback::data {

/// The records of a CSV, JSON, Parquet or .xlsx file. `sheet` may name one of a workbook.
std::unique_ptr<Records> open_records(InputFile& input, const std::string& sheet);

bool is_parquet(const InputFile& input);
bool is_workbook(const InputFile& input);

/// The parts of a table that was written as a folder of Parquet files, sorted. They may lie in
/// folders such as "year=2024". Empty if the folder holds none, or has other folders too.
std::vector<std::filesystem::path> parquet_parts(const std::filesystem::path& folder);
/// The rows of `parts`, one after another. `path` is the file itself, or their folder.
std::unique_ptr<Records> parquet_records(const std::string& path,
                                         const std::vector<std::filesystem::path>& parts);

/// Names the interpreter that has loaded this library, since it has the package.
void set_python(const std::string& interpreter);

}  // namespace pullback::data
