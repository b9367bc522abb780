#pragma once

#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "dataset/builder.h"

namespace pullback::dataset {

/// A column that becomes a feature for each of its values, named "COLUMN_VALUE" as by pandas.
struct OneHotColumn {
  [[nodiscard]] std::vector<std::string> feature_names() const;
  [[nodiscard]] int64_t width() const { return std::ssize(values) + (marks_missing ? 1 : 0); }

  std::string name;
  std::vector<std::string> values;
  /// Whether a last feature stands for a missing value, as in scikit-learn. Otherwise such a cell
  /// gives zeros, as in pandas.
  bool marks_missing = false;
  /// Whether the values were just found in a table that also has missing ones.
  bool has_gaps = false;
};

/// By the positions of the columns in a table.
using OneHotColumns = std::map<size_t, OneHotColumn>;

std::vector<OneHotColumn> stored_one_hot(const data::Json& preprocessing);
/// Adds `columns` to those that `remembered` has, for storing; null if there are none.
data::Json one_hot_json(const data::Json& remembered, const OneHotColumns& columns);

/// The columns that the options name, in that order, each with the values that they list.
std::vector<std::pair<size_t, OneHotColumn>> given_one_hot(const DataOptions& options,
                                                           const data::Table& table);

/// Reads the table through, to give each column without values those that it holds, in the order
/// of pandas and scikit-learn. Rows that lack any of the `required` columns do not count.
void find_values(data::Table& table, OneHotColumns& columns, const data::Columns& required);

/// Finds the feature of each cell. A spelling matches a value that differs from it only in letter
/// case or spaces, or that is the same number.
class OneHotEncoder {
 public:
  OneHotEncoder(size_t column, OneHotColumn coding, bool drops);

  [[nodiscard]] int64_t width() const { return coding_.width(); }
  [[nodiscard]] bool is_missing(const data::Table& table) const;
  /// Of the cell's text among the values.
  [[nodiscard]] std::optional<int64_t> position(const data::Table& table) const;
  /// Nothing for a cell that gives only zeros.
  std::optional<int64_t> feature(const data::Table& table);
  /// Says what was done with cells that are none of the values.
  void report(DatasetBuilder& builder) const;

 private:
  size_t column_;
  OneHotColumn coding_;
  bool drops_;
  bool by_number_;
  std::unordered_map<std::string, int64_t> exact_;
  std::unordered_multimap<std::string, int64_t> loose_;
  int64_t unknown_count_ = 0;
  std::string first_unknown_;
};

}  // namespace pullback::dataset
