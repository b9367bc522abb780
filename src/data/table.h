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

/// Reads a table a row at a time. Unless the file names its columns, the first rows show whether
/// there is a title or a header. Errors name the file, the line and the column.
class Table {
 public:
  /// `decimal` is '.', ',' or 0 to let the file show it. `sheet` may name one of a workbook.
  Table(InputFile& input, char decimal, const std::string& sheet = {});
  Table(std::unique_ptr<Records> records, char decimal);

  [[nodiscard]] const std::string& path() const { return records_->path(); }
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
  /// Whether they say yes or no, in words.
  [[nodiscard]] bool is_yes_no(size_t column) const;
  /// If the first of them is a list of numbers, perhaps nested, its shape; otherwise no axes.
  [[nodiscard]] const Dims& list_shape(size_t column) const { return list_shapes_[column]; }
  /// How many numbers a row has in these columns, where a list counts for its elements.
  [[nodiscard]] int64_t width(const Columns& columns) const;
  /// For a column of numbers of a table in memory.
  [[nodiscard]] std::optional<DType> dtype(size_t column) const;
  /// Looks ahead at a few megabytes of these columns. Only before the first call of `next`.
  [[nodiscard]] std::vector<ColumnSurvey> survey(const Columns& columns);
  /// Calls `visit` at every row, and goes back to the start. Only before the first call of `next`.
  void scan(FunctionRef<void()> visit);

  /// Moves to the next row of data. At the end it fails if the decimal mark is in doubt.
  bool next();
  /// The row's line; in a table without lines, its position from 0.
  [[nodiscard]] int64_t line() const {
    return blanks_ > 0 ? gap_end_ - blanks_ : records_->place().line;
  }
  /// What comes before such a number in a message: "train.csv:" or "train.parquet: row ".
  [[nodiscard]] std::string place_prefix() const;
  [[nodiscard]] std::string place() const { return place_prefix() + std::to_string(line()); }
  /// A column that says yes or no gives 1 and 0.
  Numeral number(size_t column);
  /// Appends the elements of a list with the column's `list_shape`.
  void append_list(size_t column, std::vector<Numeral>& numbers) const;
  /// Trimmed, with composed accents, and not empty.
  [[nodiscard]] std::string text(size_t column) const;
  /// As it is written, which may be nothing. A list or an object is its JSON text.
  [[nodiscard]] std::string verbatim(size_t column) const {
    return blanks_ > 0 ? "" : records_->verbatim(column);
  }
  /// The cell as a number, if it is one.
  [[nodiscard]] std::optional<Numeral> numeral(size_t column) const;
  /// Whether the file itself says that the cell is text, as no CSV file does.
  [[nodiscard]] bool is_typed_text(size_t column) const {
    return records_->type(column) == CellType::kText;
  }
  /// Whether the cell is empty, or says in one of the usual ways that a number is missing.
  [[nodiscard]] bool lacks_number(size_t column) const { return is_missing(trim(raw(column))); }
  /// The same for the name of a class or a category, which may well be "none" or "-".
  [[nodiscard]] bool lacks_name(size_t column) const;
  [[noreturn]] void fail_at(size_t column, std::string_view cause) const;

  /// What becomes of a row of empty cells between rows of data. By default it is an error, since
  /// whatever is computed from the later rows would move up.
  enum Gaps : std::uint8_t { kRefuse, kSkip, kKeep };
  Gaps gaps = kRefuse;
  /// What was skipped or assumed.
  std::vector<std::string> notes;

 private:
  /// The first cell in which a mark was certainly decimal, and the first in which it was ambiguous.
  struct Sightings {
    std::string certain;
    std::string doubtful;
  };

  void read_heading(const TableLayout& layout);
  void choose_data_columns();
  /// Goes back to just before the first row of data.
  void rewind();
  [[nodiscard]] std::string_view raw(size_t column) const {
    return blanks_ > 0 ? std::string_view() : records_->raw(column);
  }
  /// Whether the record is called a total, and adds up a column of the rows that were read.
  [[nodiscard]] bool is_total() const;
  void pass_gap(const RecordPlace::Gap& gap);
  void check_width() const;
  [[nodiscard]] std::string place(size_t column) const;
  [[noreturn]] void refuse_number(size_t column) const;
  void check_decimal_marks();

  std::unique_ptr<Records> records_;
  char decimal_;
  /// The titles and the header.
  size_t heading_rows_ = 0;
  std::vector<std::string> names_;
  /// The columns by their names in folded case.
  std::unordered_map<std::string, Columns> by_name_;
  bool has_header_ = true;
  std::vector<Row> sample_;
  Columns data_columns_;
  Columns index_columns_;
  Columns empty_columns_;
  std::vector<bool> numeric_;
  /// Whether the sample has nothing but yes, no, 1, 0 and gaps.
  std::vector<bool> binary_;
  std::vector<Dims> list_shapes_;

  int64_t rows_read_ = 0;
  /// The empty rows that are yet to be given before the current record, and the line after them.
  int64_t blanks_ = 0;
  int64_t gap_end_ = 0;
  /// Of the numbers that were read from each column.
  std::vector<double> sums_;
  bool noted_gap_ = false;
  bool noted_line_end_ = false;
  Sightings points_;
  Sightings commas_;
};

/// The elements in row-major order, each in the fewest digits that give it back.
std::vector<std::string> element_texts(const Array& array);

}  // namespace pullback::data
