#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "data/records.h"
#include "pullback/arrays.h"

namespace pullback::data {

/// Reads a CSV or TSV file a row at a time. The first rows show the separator, and whether there
/// is a title or a header. Errors name the file, the line and the column.
class Table {
 public:
  /// `decimal` is '.', ',' or 0 to let the file show it.
  Table(InputFile& input, char decimal);
  /// Reads what `to_csv` wrote, so nothing needs to be found out. Its lines are the rows, from 0.
  static Table of_columns(InputFile& input) { return Table(input); }

  [[nodiscard]] const std::string& path() const { return records_.path(); }
  /// Without a header, the columns are named by their positions from 1.
  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }
  [[nodiscard]] bool has_header() const { return has_header_; }
  /// The column of that name, in any letter case.
  [[nodiscard]] std::optional<size_t> find(std::string_view name) const;
  [[nodiscard]] size_t at(std::string_view name) const;
  /// All columns but an unnamed index and empty ones.
  [[nodiscard]] const std::vector<size_t>& data_columns() const { return data_columns_; }
  /// Whether most of a column's first cells are numbers.
  [[nodiscard]] bool is_numeric(size_t column) const { return numeric_[column]; }
  /// Whether none of them is a number or starts like one.
  [[nodiscard]] bool is_words(size_t column) const { return wordy_[column]; }

  /// Moves to the next row that is not empty. At the end it fails if the decimal mark is in doubt.
  bool next();
  [[nodiscard]] int64_t line() const { return rows_read_ ? *rows_read_ - 1 : records_.line(); }
  Numeral number(size_t column);
  /// Trimmed, as UTF-8, and not empty.
  [[nodiscard]] std::string text(size_t column) const;
  [[noreturn]] void fail_at(size_t column, std::string_view cause) const;

  /// What was skipped or assumed.
  std::vector<std::string> notes;

 private:
  using Sample = std::vector<std::vector<std::string>>;

  /// The first cell in which a mark was certainly decimal, and the first in which it was ambiguous.
  struct Sightings {
    std::string certain;
    std::string doubtful;
  };

  explicit Table(InputFile& input);

  Sample sample(char separator);
  char choose_separator();
  void read_heading(const Sample& rows);
  void choose_data_columns(const Sample& body);
  [[nodiscard]] std::string place(size_t column) const;
  void check_decimal_marks();

  Records records_;
  char decimal_;
  std::vector<std::string> names_;
  /// The columns by their names in folded case.
  std::unordered_map<std::string, std::vector<size_t>> by_name_;
  bool has_header_ = false;
  std::optional<int64_t> rows_read_;  ///< Only for `of_columns`.
  std::vector<size_t> data_columns_;
  std::vector<size_t> empty_columns_;
  std::vector<bool> numeric_;
  std::vector<bool> wordy_;
  Sightings points_;
  Sightings commas_;
};

/// The elements in row-major order, each in the fewest digits that give it back.
std::vector<std::string> element_texts(const Array& array);

/// Columns in memory as a file would hold them, so that both are read alike.
std::string to_csv(const NamedArrays& columns);

}  // namespace pullback::data
