#include "data/table.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <span>

#include "data/numbers.h"
#include "data/option_names.h"
#include "data/stored_records.h"
#include "data/table_files.h"
#include "tensor/convert.h"
#include "tensor/fail.h"

namespace pullback::data {
namespace {

/// As PostgreSQL writes truth values. They count only in a column of their own, since among other
/// letters "F" and "N" are two classes.
std::optional<bool> t_or_f(std::string_view cell) {
  if (cell == "t" || cell == "T") return true;
  return cell == "f" || cell == "F" ? std::optional(false) : std::nullopt;
}

bool holds_t_or_f(std::span<const Row> rows, size_t column) {
  bool found = false;
  for (const Row& row : rows) {
    if (column >= row.size() || is_missing(row[column])) continue;
    if (!t_or_f(row[column])) return false;
    found = true;
  }
  return found;
}

}  // namespace

Table::Table(InputFile& input, char decimal, const std::string& sheet)
    : Table(open_records(input, sheet), decimal) {}

Table::Table(std::unique_ptr<Records> records, char decimal)
    : notes(records->notes), records_(std::move(records)), decimal_(decimal) {
  if (decimal != 0 && decimal != '.' && decimal != ',') {
    fail("the decimal mark must be \".\" or \",\", not \"{}\"", decimal);
  }
  if (records_->names) {
    names_ = *records_->names;
    if (names_.empty()) fail("{}: the table is empty", path());
    read_first_rows(*records_, sample_);
    rewind();
  } else {
    read_heading(find_layout(*records_));
  }
  choose_data_columns();
}

void Table::read_heading(const TableLayout& layout) {
  has_header_ = layout.has_header;
  heading_rows_ = layout.rows.size() - layout.body().size();
  sample_.assign(layout.body().begin(), layout.body().end());
  records_->restart();
  for (size_t i = 0; i < layout.titles; ++i) {
    records_->next();
    const std::string& title = *std::ranges::find_if_not(layout.rows[i], &std::string::empty);
    notes.push_back(fmt::format("line {} is taken for a title: \"{}\"", line(), title));
  }
  const size_t width = layout.width;
  if (!has_header_) {
    for (size_t i = 1; i <= width; ++i) names_.push_back(std::to_string(i));
    return;
  }
  records_->next();
  names_ = layout.rows[layout.titles];
  if (std::ranges::any_of(names_, is_number))
    notes.push_back(fmt::format("line {} is taken for the header, though it has numbers", line()));
  if (names_[0].starts_with("# ")) names_[0].erase(0, 2);  // As numpy.savetxt writes it.
  if (names_.size() + 1 == width && !is_blank(sample_, width - 1)) {
    fail("{}:{}: the header has {} names, but the rows have {} cells", path(), line(), width - 1,
         width);
  }
  names_.resize(std::max(names_.size(), width));
}

void Table::choose_data_columns() {
  for (size_t i = 0; i < names_.size(); ++i) {
    numeric_.push_back(holds_numbers(sample_, i));
    binary_.push_back(holds_yes_or_no(sample_, i) || holds_t_or_f(sample_, i));
    list_shapes_.push_back(shape_of_lists(sample_, i));
    // So pandas calls an index without a name, in Parquet and Arrow.
    const bool is_index = names_[i].starts_with("__index_level_");
    const bool unnamed = names_[i].empty() || names_[i].starts_with("Unnamed: ");
    if ((unnamed || !has_header_) && is_blank(sample_, i) && !sample_.empty()) {
      empty_columns_.push_back(i);
    } else if (is_index || (unnamed && data_columns_.empty())) {
      index_columns_.push_back(i);
      notes.push_back(fmt::format("column {} has no name, and is taken for an index", i + 1));
      if (i == 0 && names_[i].empty()) names_[i] = "Unnamed: 0";  // As pandas reads it.
    } else {
      data_columns_.push_back(i);
    }
    if (names_[i].empty()) names_[i] = std::to_string(i + 1);
    by_name_[fold_case(trim(names_[i]))].push_back(i);
  }
  sums_.resize(names_.size());
  // Where the file tells text from numbers, "007" shows a column of codes.
  for (size_t row = 0; row < sample_.size() && records_->next(); ++row) {
    for (size_t i = 0; i < std::min(names_.size(), records_->size()); ++i) {
      const std::string_view cell = raw(i);
      if (is_typed_text(i) && cell.size() > 1 && cell[0] == '0' &&
          cell.find_first_not_of("0123456789") == std::string_view::npos)
        numeric_[i] = false;
    }
  }
  rewind();
}

void Table::rewind() {
  records_->restart();
  for (size_t i = 0; i < heading_rows_; ++i) records_->next();
}

std::vector<std::string> Table::names_of(const Columns& columns) const {
  std::vector<std::string> names;
  for (const size_t column : columns) names.push_back(names_[column]);
  return names;
}

bool Table::is_words(size_t column) const {
  return std::ranges::none_of(sample_, [column](const Row& row) {
    return column < row.size() && (is_number(row[column]) || is_number(row[column].substr(0, 1)));
  });
}

bool Table::is_yes_no(size_t column) const {
  return binary_[column] && std::ranges::any_of(sample_, [column](const Row& row) {
           return column < row.size() && (yes_or_no(row[column]) || t_or_f(row[column]));
         });
}

int64_t Table::width(const Columns& columns) const {
  int64_t count = 0;
  for (const size_t column : columns) count += product(list_shapes_[column]);
  return count;
}

std::optional<DType> Table::dtype(size_t column) const {
  return column < records_->dtypes.size() ? records_->dtypes[column] : std::nullopt;
}

void Table::scan(FunctionRef<void()> visit) {
  // A pipe cannot be read twice.
  if (dynamic_cast<StoredRecords*>(records_.get()) == nullptr)
    records_ = StoredRecords::copy_of(*records_);
  const Gaps usual = std::exchange(gaps, kSkip);
  const size_t noted = notes.size();
  for (rewind(); next(); visit()) {
    // Only the sums tell a row of totals.
    for (size_t i = 0; i < sums_.size() && !records_->names; ++i)
      sums_[i] += numeric_[i] ? numeral(i).value_or(Numeral()).value : 0;
  }
  rewind();
  gaps = usual;
  notes.resize(noted);
  rows_read_ = 0;
  std::ranges::fill(sums_, 0);
  noted_gap_ = noted_line_end_ = false;
}

std::vector<ColumnSurvey> Table::survey(const Columns& columns) {
  // The text stays in memory meanwhile, since a pipe cannot be read twice.
  constexpr size_t kMostBytes = 1 << 21;
  constexpr size_t kMostValues = 4096;
  std::vector<ColumnSurvey> found(columns.size());
  bool complete = false;
  for (size_t row = 0; records_->position() < kMostBytes || row < sample_.size(); ++row) {
    complete = !records_->next();
    if (complete) break;
    for (size_t i = 0; i < columns.size(); ++i) {
      const std::string cell = records_->text(columns[i]);
      ColumnSurvey& one = found[i];
      if (numeric_[columns[i]] ? lacks_number(columns[i]) : cell.empty()) continue;
      ++one.count;
      // Each answer is one value, however it is spelled.
      const std::optional<bool> answer = binary_[columns[i]] ? answer_in(cell) : std::nullopt;
      if (answer && std::ranges::any_of(one.values, [&](const std::string& value) {
            return answer_in(value) == answer;
          }))
        continue;
      const std::optional<Numeral> numeral =
          numeric_[columns[i]] ? this->numeral(columns[i]) : std::nullopt;
      if (numeral) {
        one.whole &= numeral->value == std::trunc(numeral->value);
        one.least = std::min(one.least, numeral->value);
        one.most = std::max(one.most, numeral->value);
      }
      // Fractions are no classes, so it is enough to know that they vary.
      if (one.values.size() < (one.whole ? kMostValues : 3)) one.values.insert(cell);
    }
  }
  for (ColumnSurvey& one : found) one.complete = complete;
  rewind();
  return found;
}

std::optional<size_t> Table::find(std::string_view name) const {
  const auto alike = by_name_.find(fold_case(trim(name)));
  if (alike == by_name_.end()) return std::nullopt;
  std::vector<size_t> found = alike->second;
  std::erase_if(found, [&](size_t i) { return names_[i] != name; });
  if (found.empty()) found = alike->second;
  if (found.size() > 1) {
    fail("{}: columns {} and {} are both named \"{}\"", path(), found[0] + 1, found[1] + 1, name);
  }
  return found[0];
}

size_t Table::at(std::string_view name) const {
  if (const std::optional<size_t> column = find(name)) return *column;
  if (!has_header_) {
    fail("{}: no column is named \"{}\"; the table has no header, so its columns are 1 to {}",
         path(), name, names_.size());
  }
  fail("{}: no column is named \"{}\"; there are {}", path(), name, quoted_list(names_));
}

bool Table::is_total() const {
  constexpr std::string_view kWords[] = {"total", "totals", "grand total",
                                         "sum",   "summe",  "gesamt"};
  size_t first = 0;
  while (first < records_->size() && records_->raw(first).empty()) ++first;
  std::string_view cell = records_->raw(first);
  if (cell.ends_with(':')) cell.remove_suffix(1);
  const auto is_cell = [&](std::string_view word) {
    return std::ranges::equal(cell, word, {}, [](unsigned char c) { return std::tolower(c); });
  };
  if (rows_read_ < 2 || std::ranges::none_of(kWords, is_cell)) return false;
  size_t matches = 0;
  size_t summed = 0;
  for (size_t i = 0; i < sums_.size(); ++i) {
    const std::optional<Numeral> numeral = this->numeral(i);
    if (!numeral || sums_[i] == 0) continue;
    ++summed;
    matches += std::abs(numeral->value / sums_[i] - 1) < 1e-3 ? 1 : 0;
  }
  return 2 * matches > summed;
}

void Table::pass_gap(const RecordPlace::Gap& gap) {
  if (gap.count == 0) return;
  if (gaps == kRefuse) {
    fail(
        "{}:{}: the row holds no example, and leaving it out would shift the later rows; fill or "
        "delete it",
        path(), gap.first);
  }
  if (gaps == kKeep) {
    blanks_ = gap.count;
    gap_end_ = gap.first + gap.count;
  } else if (!std::exchange(noted_gap_, true)) {
    notes.push_back(fmt::format("empty rows are left out, such as line {}", gap.first));
  }
}

bool Table::next() {
  if (blanks_ > 0) {
    --blanks_;
    return true;
  }
  records_->stream();
  RecordPlace::Gap totals;
  bool found = records_->next();
  if (found && !records_->names && is_total()) {
    totals.add(line());
    notes.push_back(fmt::format("line {} holds totals, and is left out", line()));
    found = records_->next();
  }
  if (!found) {
    check_decimal_marks();
    return false;
  }
  check_width();
  const RecordPlace& place = records_->place();
  if (place.spans_lines && !std::exchange(noted_line_end_, true))
    notes.push_back(fmt::format("a cell in quotes goes on over several lines, from {}", line()));
  // In a table of one column, a blank line is an empty cell. Above all text, it is only space.
  const bool one_column = names_.size() == 1 && (rows_read_ > 0 || has_header_);
  const RecordPlace::Gap& gap = one_column ? place.skipped : place.empty;
  pass_gap(gaps == kSkip || totals.count == 0 ? gap
                                              : RecordPlace::Gap{totals.first, 1 + gap.count});
  ++rows_read_;
  return true;
}

void Table::check_width() const {
  bool fits = data_columns_.empty() || records_->size() > data_columns_.back();
  for (size_t i = names_.size(); i < records_->size(); ++i) fits &= trim(records_->raw(i)).empty();
  if (!fits) {
    fail("{}:{}: the row has {} cells, but the table has {} columns", path(), line(),
         records_->size(), names_.size());
  }
  for (const size_t column : empty_columns_) {
    if (!trim(records_->raw(column)).empty())
      fail_at(column, "it is empty in the first rows, but not here");
  }
}

std::string Table::place_prefix() const {
  return path() + (records_->counts_rows ? ": row " : ":");
}

std::string Table::place(size_t column) const {
  return fmt::format("{}: column \"{}\"", place(), names_[column]);
}

void Table::fail_at(size_t column, std::string_view cause) const {
  fail("{}: {}", place(column), cause);
}

std::string Table::text(size_t column) const {
  std::string text = blanks_ > 0 ? "" : records_->text(column);
  if (text.empty()) fail_at(column, "the cell is empty");
  return text;
}

bool Table::lacks_name(size_t column) const {
  // What `pandas.read_csv` takes for missing.
  constexpr std::string_view kMarkers[] = {"NA",  "N/A", "n/a",  "<NA>", "#N/A", "#NA",
                                           "NaN", "nan", "NULL", "null", "None", "-nan"};
  const std::string_view cell = trim(raw(column));
  // A workbook's error is text to openpyxl.
  if (is_typed_text(column) && cell != "#N/A") return cell.empty();
  return cell.empty() || std::ranges::count(kMarkers, cell) > 0;
}

std::optional<Numeral> Table::numeral(size_t column) const {
  return parse_numeral(raw(column), records_->type(column) == CellType::kNumber ? '.' : decimal_);
}

void Table::refuse_number(size_t column) const {
  const std::string cell = trim(raw(column)).empty() ? "" : text(column);
  std::string advice;
  if (is_missing(cell)) {
    advice =
        fmt::format("; {} fills such cells with the mean, or drops their rows", option("missing"));
  } else if (is_words(column)) {
    advice = fmt::format(
        "; {} gives each of a column's values a feature, {} leaves a column out, and {} tokenises "
        "one",
        option("one_hot"), option("drop"), option("text"));
  } else if (rows_read_ == 1 && std::ranges::none_of(sample_[0], is_number)) {
    advice = "; delete the row if it holds units, or a second header";
  }
  fail_at(column, cell.empty() ? "the cell is empty" + advice
                               : fmt::format("\"{:.60}\" is not a number{}", cell, advice));
}

void Table::append_list(size_t column, std::vector<Numeral>& numbers) const {
  if (lacks_number(column)) refuse_number(column);
  if (read_list(raw(column), list_shapes_[column], numbers)) return;
  fail_at(column,
          fmt::format("{:.60} is not a list of numbers of the shape {}, as the first rows have",
                      text(column), to_string(list_shapes_[column])));
}

Numeral Table::number(size_t column) {
  const std::optional<Numeral> numeral = this->numeral(column);
  if (!numeral) {
    if (!binary_[column]) refuse_number(column);
    const std::string_view cell = trim(raw(column));
    const std::optional<bool> answer =
        holds_t_or_f(sample_, column) ? t_or_f(cell) : yes_or_no(cell);
    if (!answer) refuse_number(column);
    return {*answer ? 1.0 : 0.0};
  }
  sums_[column] += numeral->value;
  if (numeral->mark != 0) {
    Sightings& sightings = numeral->mark == '.' ? points_ : commas_;
    std::string& first = numeral->doubtful ? sightings.doubtful : sightings.certain;
    if (first.empty()) first = fmt::format("{}: \"{}\"", place(column), text(column));
  }
  return *numeral;
}

void Table::check_decimal_marks() {
  const bool points = !points_.certain.empty();
  const bool commas = !commas_.certain.empty();
  // In "1.234" the point is decimal unless other cells have decimal commas. In "1,234" the comma is
  // decimal only if they do.
  const std::string& unclear = !commas_.doubtful.empty() && (points || !commas) ? commas_.doubtful
                               : commas                                         ? points_.doubtful
                                                                                : std::string();
  if (!unclear.empty()) {
    fail("{} could be a decimal or thousands; say which is the decimal mark with {}", unclear,
         option("decimal"));
  }
  if (commas) notes.emplace_back("commas in numbers are read as decimal marks");
}

std::vector<std::string> element_texts(const Array& array) {
  if (array.dtype == DType::kString) return array.to_strings();
  const Array wide = clone(array, compute_type(array.dtype));
  std::vector<std::string> texts;
  with_compute_type(wide.dtype, [&]<class T>() {
    for (const T value : std::span(wide.as<T>(), wide.size())) {
      texts.push_back(array.dtype == DType::kBool ? (value != 0 ? "true" : "false")
                                                  : fmt::format("{}", value));
    }
  });
  return texts;
}

}  // namespace pullback::data
