#pragma once

#include <functional>
#include <string>
#include <vector>

#include "data/arrays.h"
#include "train/examples.h"

// Printing and writing the arrays that `run` and `grad` compute.
namespace pullback::cli {

struct Results {
  /// Adds an array, or a list's elements as "name/0" and so on.
  void add(const std::string& name, const Datum& datum);

  data::ArrayList arrays;
  /// For a table: the names of each array's columns, if it has any.
  std::vector<std::vector<std::string>> headings = {};
  /// For a table: columns that come first, each with a cell for each row.
  std::vector<std::pair<std::string, std::vector<std::string>>> leading = {};
};

/// Fails, before any work, unless `count` results fit a file of that name. It may be empty.
void check_result_name(const std::string& path, size_t count);

/// Whether the arrays all have the same number of rows.
bool is_tabular(const Results& results);
/// Takes text piece by piece, so that it is never whole in memory.
using Sink = FunctionRef<void(std::string_view)>;
void write_csv(const Results& results, Sink sink);

/// Writes the results to `path` and lists them; without a path, prints them.
void deliver(const Results& results, const std::string& path, bool json);

}  // namespace pullback::cli
