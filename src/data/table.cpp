#include "data/table.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <span>

#include "data/option_names.h"
#include "graph/access.h"
#include "tensor/convert.h"
#include "tensor/fail.h"

namespace pullback::data {

Table::Table(InputFile& input, char decimal) : records_(input), decimal_(decimal) {
  if (decimal != 0 && decimal != '.' && decimal != ',') {
    fail("the decimal mark must be \".\" or \",\", not \"{}\"", decimal);
  }
  read_heading(find_layout(records_));
  choose_data_columns();
}

Table::Table(InputFile& input) : records_(input), decimal_('.'), in_memory_(true) {
  read_first_rows(records_, separator_, sample_);
  names_ = sample_[0];
  sample_.erase(sample_.begin());
  choose_data_columns();
  index_columns_.erase(index_columns_.begin());
  notes.clear();
  rewind();
}

void Table::read_heading(const TableLayout& layout) {
  separator_ = layout.separator;
  has_header_ = layout.has_header;
  heading_rows_ = layout.rows.size() - layout.body().size();
  sample_.assign(layout.body().begin(), layout.body().end());
  records_.restart(separator_);
  for (size_t i = 0; i < layout.titles; ++i) {
    records_.next();
    notes.push_back(fmt::format("line {} is taken for a title: \"{}\"", line(), layout.rows[i][0]));
  }
  const size_t width = layout.width;
  if (!has_header_) {
    for (size_t i = 1; i <= width; ++i) names_.push_back(std::to_string(i));
    return;
  }
  records_.next();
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
    const bool unnamed = names_[i].empty() || names_[i].starts_with("Unnamed: ");
    if ((unnamed || !has_header_) && is_blank(sample_, i) && !sample_.empty()) {
      empty_columns_.push_back(i);
    } else if (unnamed && data_columns_.empty()) {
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
}

void Table::rewind() {
  records_.restart(separator_);
  for (size_t i = 0; i < heading_rows_; ++i) records_.next();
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

std::vector<ColumnSurvey> Table::survey(const Columns& columns) {
  // The text stays in memory meanwhile, since a pipe cannot be read twice.
  constexpr size_t kMostBytes = 1 << 21;
  constexpr size_t kMostValues = 4096;
  std::vector<ColumnSurvey> found(columns.size());
  bool complete = false;
  for (size_t row = 0; records_.position() < kMostBytes || row < sample_.size(); ++row) {
    complete = !records_.next();
    if (complete) break;
    for (size_t i = 0; i < columns.size(); ++i) {
      const std::string cell = records_.text(columns[i]);
      ColumnSurvey& one = found[i];
      if (cell.empty()) continue;
      ++one.count;
      const std::optional<Numeral> numeral =
          numeric_[columns[i]] ? parse_numeral(cell, decimal_) : std::nullopt;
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
  fail("{}: no column is named \"{}\"; there are {}", path(), name,
       quoted_list({names_.begin() + (in_memory_ ? 1 : 0), names_.end()}));
}

bool Table::is_total() const {
  constexpr std::string_view kWords[] = {"total", "totals", "grand total",
                                         "sum",   "summe",  "gesamt"};
  size_t first = 0;
  while (first < records_.size() && records_.raw(first).empty()) ++first;
  std::string_view cell = records_.raw(first);
  if (cell.ends_with(':')) cell.remove_suffix(1);
  const auto is_cell = [&](std::string_view word) {
    return std::ranges::equal(cell, word, {}, [](unsigned char c) { return std::tolower(c); });
  };
  if (rows_read_ < 2 || std::ranges::none_of(kWords, is_cell)) return false;
  size_t matches = 0;
  size_t summed = 0;
  for (size_t i = 0; i < sums_.size(); ++i) {
    const std::optional<Numeral> numeral = parse_numeral(records_.raw(i), decimal_);
    if (!numeral || sums_[i] == 0) continue;
    ++summed;
    matches += std::abs(numeral->value / sums_[i] - 1) < 1e-3 ? 1 : 0;
  }
  return 2 * matches > summed;
}

void Table::pass_gap(int64_t line) {
  if (line == 0) return;
  if (!skips_gaps) {
    fail(
        "{}:{}: the row holds no example, and leaving it out would shift the later rows; fill or "
        "delete it",
        path(), line);
  }
  if (!std::exchange(noted_gap_, true))
    notes.push_back(fmt::format("empty rows are left out, such as line {}", line));
}

bool Table::next() {
  records_.stream();
  int64_t total_line = 0;
  bool found = records_.next();
  if (found && !in_memory_ && is_total()) {
    total_line = line();
    notes.push_back(fmt::format("line {} holds totals, and is left out", total_line));
    found = records_.next();
  }
  if (!found) {
    check_decimal_marks();
    return false;
  }
  if (!skips_gaps) pass_gap(total_line);
  // In a table of one column, a blank line is an empty cell. Above all text, it is only space.
  const bool one_column = names_.size() == 1 && (rows_read_ > 0 || has_header_);
  pass_gap(one_column ? records_.skipped_line() : records_.empty_line());
  ++rows_read_;
  check_width();
  if (records_.spans_lines() && !in_memory_ && !std::exchange(noted_line_end_, true))
    notes.push_back(fmt::format("a cell in quotes goes on over several lines, from {}", line()));
  return true;
}

void Table::check_width() const {
  bool fits = data_columns_.empty() || records_.size() > data_columns_.back();
  for (size_t i = names_.size(); i < records_.size(); ++i) fits &= trim(records_.raw(i)).empty();
  if (!fits) {
    fail("{}:{}: the row has {} cells, but the table has {} columns", path(), line(),
         records_.size(), names_.size());
  }
  for (const size_t column : empty_columns_) {
    if (!trim(records_.raw(column)).empty())
      fail_at(column, "it is empty in the first rows, but not here");
  }
}

std::string Table::place(size_t column) const {
  return fmt::format("{}:{}: column \"{}\"", path(), line(), names_[column]);
}

void Table::fail_at(size_t column, std::string_view cause) const {
  fail("{}: {}", place(column), cause);
}

std::string Table::text(size_t column) const {
  std::string text = records_.text(column);
  if (text.empty()) fail_at(column, "the cell is empty");
  return text;
}

Numeral Table::number(size_t column) {
  const std::optional<Numeral> numeral = parse_numeral(records_.raw(column), decimal_);
  if (!numeral) {
    std::string advice;
    if (is_words(column)) {
      advice = fmt::format("; {} leaves a column out, and {} tokenises one", option("drop"),
                           option("text"));
    } else if (rows_read_ == 1 && std::ranges::none_of(sample_[0], is_number)) {
      advice = "; delete the row if it holds units, or a second header";
    }
    fail_at(column, fmt::format("\"{:.60}\" is not a number{}", text(column), advice));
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

std::string to_csv(const NamedArrays& columns) {
  const auto quoted = [](const std::string& text) {
    std::string cell = ",\"";
    for (const char c : text) cell.append(c == '"' ? 2 : 1, c);
    return cell + '"';
  };
  if (columns.empty()) fail("the table has no columns");
  // An unnamed index comes first, so that no row is empty and is passed over.
  std::string text = "Unnamed: index";
  std::vector<std::string> rows(columns[0].second.size());
  for (const auto& [name, tensor] : columns) {
    const Array& column = ir::array_of(tensor);
    if (column.shape != Dims{std::ssize(rows)}) {
      fail("the column \"{}\" is {}, not a vector of {}", name, describe(column), rows.size());
    }
    text += quoted(name);
    auto row = rows.begin();
    for (const std::string& cell : element_texts(column)) *row++ += quoted(cell);
  }
  for (const std::string& row : rows) (text += "\n0") += row;
  return text;
}

}  // namespace pullback::data
