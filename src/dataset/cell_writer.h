#pragma once

#include <array>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "data/numbers.h"
#include "data/table.h"

namespace pullback::dataset {

/// What a row's cells say to a model.
struct CellCounts {
  int64_t values = 0;
  int64_t missing = 0;
  /// Texts that are none of their column's categories.
  int64_t unknown = 0;
};

/// Collects the cells of some columns as one array, a row at a time.
class CellWriter {
 public:
  enum Kind : std::uint8_t {
    kNumbers,
    /// Labels in one column of numbers. They become `kNames` if some are classes such as "3+".
    kCodes,
    /// For one column of text, positions in `names`.
    kNames,
    kStrings
  };

  CellWriter(Kind how, data::Columns columns) : kind(how), columns_(std::move(columns)) {}
  /// Strings. One that differs from a single category only in case or spaces is taken for that.
  CellWriter(data::Columns columns, std::set<std::string> categories);

  /// For labels: the classes that are known, if any. If the cells say yes or no, each answer is
  /// one class however it is spelled.
  void expect_classes(const std::vector<std::string>& known, bool are_answers);
  /// Whether any of the current row's cells has no value.
  [[nodiscard]] bool lacks_a_value(const data::Table& table) const;
  /// For `kStrings`: adds the current row's cells.
  void count_cells(const data::Table& table, CellCounts& counts) const;
  void read(data::Table& table);
  /// Makes `rows`.
  void finish(const data::Table& table, int64_t count);
  /// Writes classes that are numbers as the table does.
  void respell(std::vector<std::string>& classes) const;

  /// For `kStrings`, which lie on the disk as numbers do: the cells of some rows, as a vector.
  [[nodiscard]] std::function<Array(std::span<const int64_t>)> strings() const;

  Kind kind;
  /// For `kStrings`, where each cell starts and ends.
  data::RowReader rows;
  std::vector<std::string> names;

 private:
  /// A cell that is no number, among `kCodes`.
  struct Oddity {
    int64_t first_line;
    bool repeated = false;
  };

  void read_name(const std::string& cell);
  void read_code(data::Table& table);
  void read_string(data::Table& table, size_t column);
  /// The category that `cell` spells in another way; or null.
  [[nodiscard]] const std::string* respelled_category(const std::string& cell) const;
  void match_category(data::Table& table, size_t column, std::string& cell);

  data::Columns columns_;
  data::NumberWriter numbers_;
  data::RowWriter indices_;
  std::unordered_map<std::string, int64_t> positions_;
  std::map<double, std::string> spellings_;
  std::map<std::string, Oddity> oddities_;
  std::set<std::string> categories_;
  std::unordered_multimap<std::string, std::string> by_folded_case_;
  std::optional<std::array<std::string, 2>> answers_;
  bool answers_are_known_ = false;
  data::RowWriter text_writer_;
  data::RowReader text_;
  int64_t text_size_ = 0;
  bool noted_respelled_ = false;
  bool noted_unknown_ = false;
};

}  // namespace pullback::dataset
