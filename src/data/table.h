#pragma once

#include <cmath>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "data/table_layout.h"
#include "pullback/arrays.h"

namespace pullback::data {

/// Positions in a row, from 0.
using Columns = std::vector<size_t>;

/// What the cells of a column are like, as far as `Table::survey` read them.
struct ColumnSurvey {
  /// How many are not empty, and the different texts among those, up to a few thousand.
  int64_t count = 0;
  std::unordered_set<std::string> values;
  /// Of those that are numbers: whether all are whole, and the extremes.
  bool whole = true;
  double least = INFINITY;
  double most = -INFINITY;
  /// Whether these are all of the column's cells.
  bool complete = false;
};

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
  [[nodiscard]] std::vector<std::string> names_of(const Columns& columns) const;
  [[nodiscard]] bool has_header() const { return has_header_; }
  /// The column of that name, in any letter case.
  [[nodiscard]] std::optional<size_t> find(std::string_view name) const;
  [[nodiscard]] size_t at(std::string_view name) const;
  /// All columns but an unnamed index and empty ones.
  [[nodiscard]] const Columns& data_columns() const { return data_columns_; }
  /// The unnamed columns at the start, as pandas and R write their index.
  [[nodiscard]] const Columns& index_columns() const { return index_columns_; }
  /// The first few dozen rows below the header.
  [[nodiscard]] const std::vector<Row>& sample() const { return sample_; }
  /// Whether most of a column's cells in the sample are numbers.
  [[nodiscard]] bool is_numeric(size_t column) const { return numeric_[column]; }
  /// Whether none of them is a number or starts like one.
  [[nodiscard]] bool is_words(size_t column) const;
  /// Looks ahead at a few megabytes of these columns. Only before the first call of `next`.
  [[nodiscard]] std::vector<ColumnSurvey> survey(const Columns& columns);

  /// Moves to the next row of data. At the end it fails if the decimal mark is in doubt.
  bool next();
  [[nodiscard]] int64_t line() const { return in_memory_ ? rows_read_ - 1 : records_.line(); }
  Numeral number(size_t column);
  /// Trimmed, with composed accents, and not empty.
  [[nodiscard]] std::string text(size_t column) const;
  /// As it is written, which may be nothing.
  [[nodiscard]] std::string verbatim(size_t column) const { return records_.verbatim(column); }
  [[noreturn]] void fail_at(size_t column, std::string_view cause) const;

  /// Whether a row of empty cells may be left out between rows of data. By default it is an error,
  /// since whatever is computed from the later rows would move up.
  bool skips_gaps = false;
  /// What was skipped or assumed.
  std::vector<std::string> notes;

 private:
  /// The first cell in which a mark was certainly decimal, and the first in which it was ambiguous.
  struct Sightings {
    std::string certain;
    std::string doubtful;
  };

  explicit Table(InputFile& input);

  void read_heading(const TableLayout& layout);
  void choose_data_columns();
  /// Goes back to just before the first row of data.
  void rewind();
  /// Whether the record is called a total, and adds up a column of the rows that were read.
  [[nodiscard]] bool is_total() const;
  void pass_gap(int64_t line);
  void check_width() const;
  [[nodiscard]] std::string place(size_t column) const;
  void check_decimal_marks();

  Records records_;
  char decimal_;
  char separator_ = ',';
  /// The titles and the header.
  size_t heading_rows_ = 1;
  std::vector<std::string> names_;
  /// The columns by their names in folded case.
  std::unordered_map<std::string, Columns> by_name_;
  bool has_header_ = true;
  bool in_memory_ = false;
  std::vector<Row> sample_;
  Columns data_columns_;
  Columns index_columns_;
  Columns empty_columns_;
  std::vector<bool> numeric_;

  int64_t rows_read_ = 0;
  /// Of the numbers that were read from each column.
  std::vector<double> sums_;
  bool noted_gap_ = false;
  bool noted_line_end_ = false;
  Sightings points_;
  Sightings commas_;
};

/// The elements in row-major order, each in the fewest digits that give it back.
std::vector<std::string> element_texts(const Array& array);

/// Columns in memory as a file would hold them, so that both are read alike.
std::string to_csv(const NamedArrays& columns);

}  // namespace pullback::data
