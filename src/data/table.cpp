#include "data/table.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <span>

#include "data/option_names.h"
#include "graph/access.h"
#include "tensor/convert.h"
#include "tensor/fail.h"

namespace pullback::data {
namespace {

using Row = std::vector<std::string>;

bool is_number(const std::string& cell) { return parse_numeral(cell).has_value(); }

size_t filled(const Row& row) { return row.size() - std::ranges::count(row, ""); }

/// The commonest number of cells in a row, the larger of equals, and how many rows have it.
std::pair<size_t, size_t> usual_width(const std::vector<Row>& rows) {
  std::map<size_t, size_t> counts;
  for (const Row& row : rows) ++counts[row.size()];
  std::pair<size_t, size_t> best{0, 0};
  for (const auto& entry : counts) {
    if (entry.second >= best.second) best = entry;
  }
  return best;
}

/// Whether most of the cells that a column has are numbers.
bool holds_numbers(std::span<const Row> rows, size_t column) {
  int balance = 0;
  for (const Row& row : rows) {
    if (column < row.size() && !row[column].empty()) balance += is_number(row[column]) ? 1 : -1;
  }
  return balance > 0;
}

bool is_blank(std::span<const Row> rows, size_t column) {
  return std::ranges::all_of(
      rows, [&](const Row& row) { return column >= row.size() || row[column].empty(); });
}

/// Whether a row starts 0, 1, 2, as pandas names columns, above numbers that are not all whole.
bool is_numbering(const Row& row, std::span<const Row> below) {
  const size_t first = row[0].empty() ? 1 : 0;
  size_t count = 0;
  while (first + count < row.size() && row[first + count] == std::to_string(count)) ++count;
  if (count < 2 || std::any_of(row.begin() + first + count, row.end(), is_number)) return false;
  return first == 1 || std::ranges::any_of(below, [](const Row& other) {
           return other.size() > 1 &&
                  (other[0] + other[1]).find_first_of(".,") != std::string::npos;
         });
}

bool is_header(const Row& row, std::span<const Row> below) {
  if (std::ranges::none_of(row, is_number) || is_numbering(row, below)) return true;
  // Some names are numbers, such as a run of years. But a bad cell does not make a header.
  size_t names = 0;
  std::vector<double> numbers;
  for (size_t i = 0; i < row.size(); ++i) {
    if (const std::optional<Numeral> numeral = parse_numeral(row[i])) {
      numbers.push_back(numeral->value);
    } else if (!row[i].empty() && holds_numbers(below, i)) {
      ++names;
    }
  }
  const bool rising = std::ranges::adjacent_find(numbers, std::greater_equal()) == numbers.end();
  return names > numbers.size() || (names > 0 && rising && numbers.size() >= 3);
}

}  // namespace

Table::Table(InputFile& input, char decimal) : records_(input), decimal_(decimal) {
  if (decimal != 0 && decimal != '.' && decimal != ',') {
    fail("the decimal mark must be \".\" or \",\", not \"{}\"", decimal);
  }
  const char separator = choose_separator();
  const Sample rows = sample(separator);
  if (rows.empty()) fail("{}: the table is empty", path());
  records_.restart(separator);
  read_heading(rows);
  records_.stream();
}

Table::Table(InputFile& input) : records_(input), decimal_('.'), has_header_(true), rows_read_(0) {
  Sample rows = sample(',');
  names_ = rows[0];
  rows.erase(rows.begin());
  choose_data_columns(rows);
  notes.clear();
  records_.restart(',');
  records_.next();
  records_.stream();
}

Table::Sample Table::sample(char separator) {
  constexpr size_t kRows = 40;
  records_.restart(separator);
  Sample rows;
  while (rows.size() < kRows && records_.next()) {
    Row& row = rows.emplace_back();
    for (size_t i = 0; i < records_.size(); ++i) row.push_back(records_.text(i));
  }
  return rows;
}

char Table::choose_separator() {
  char best = ',';
  size_t most = 0;
  // On a tie the earlier separator wins, since commas and spaces also come within cells.
  for (const char separator : {'\t', ';', '|', ',', ' '}) {
    Sample rows;
    try {
      rows = sample(separator);
    } catch (const Error&) {
      continue;  // If no separator does better, the error comes again.
    }
    const auto [width, count] = usual_width(rows);
    if (width < 2 || count <= most || 2 * count <= rows.size() / 2) continue;
    if (separator == ' ' && (most > 0 || !std::ranges::all_of(rows.back(), is_number))) continue;
    best = separator;
    most = count;
  }
  return best;
}

void Table::read_heading(const Sample& rows) {
  const std::span<const Row> all(rows);
  size_t width = usual_width(rows).first;
  size_t used = 0;
  for (size_t i = 0; i < width; ++i) used += is_blank(all.subspan(rows.size() / 2), i) ? 0 : 1;
  // A title fills few cells, though a spreadsheet pads it to the table's width.
  const auto is_full = [&](const Row& row) {
    if (row[0].starts_with("sep=")) return false;
    return 2 * (filled(row) + (row[0].empty() ? 1 : 0)) > used && row.size() + 1 >= used;
  };
  size_t first = std::ranges::find_if(rows, is_full) - rows.begin();
  if (first == rows.size()) first = 0;
  const auto heads = [&](size_t i) { return is_header(rows[i], all.subspan(i + 1)); };
  // A row of names above another such row is a title too, unless the table is all text.
  while (first + 2 < rows.size() && is_full(rows[first + 1]) &&
         std::ranges::none_of(rows[first + 1], is_number) &&
         std::ranges::any_of(rows[first + 2], is_number) &&
         (rows[first].size() != width ||
          (heads(first) && filled(rows[first]) < filled(rows[first + 1])))) {
    ++first;
  }
  has_header_ = heads(first);
  for (size_t i = 0; i < first && !has_header_; ++i) {
    if (std::ranges::any_of(rows[i], is_number)) first = i;
  }
  for (size_t i = 0; i < first; ++i) {
    records_.next();
    notes.push_back(fmt::format("line {} is taken for a title: \"{}\"", line(), rows[i][0]));
  }

  if (has_header_) {
    records_.next();
    names_ = rows[first];
    if (std::ranges::any_of(names_, is_number)) {
      notes.push_back(
          fmt::format("line {} is taken for the header, though it has numbers", line()));
    }
    if (names_[0].starts_with("# ")) names_[0].erase(0, 2);  // As numpy.savetxt writes it.
    names_.resize(std::max(names_.size(), width));
    if (rows[first].size() + 1 == width && !is_blank(all.subspan(first + 1), width - 1)) {
      fail("{}:{}: the header has {} names, but the rows have {} cells", path(), line(), width - 1,
           width);
    }
  } else {
    for (size_t i = 1; i <= width; ++i) names_.push_back(std::to_string(i));
  }
  choose_data_columns(
      {rows.begin() + std::ssize(all.first(first + (has_header_ ? 1 : 0))), rows.end()});
}

void Table::choose_data_columns(const Sample& body) {
  for (size_t i = 0; i < names_.size(); ++i) {
    numeric_.push_back(holds_numbers(body, i));
    wordy_.push_back(std::ranges::none_of(body, [i](const Row& row) {
      return i < row.size() && (is_number(row[i]) || is_number(row[i].substr(0, 1)));
    }));
    const bool unnamed = names_[i].empty() || names_[i].starts_with("Unnamed: ");
    if ((unnamed || !has_header_) && is_blank(body, i) && !body.empty()) {
      empty_columns_.push_back(i);
    } else if (unnamed && data_columns_.empty()) {
      notes.push_back(fmt::format("column {} has no name, and is left out as an index", i + 1));
    } else {
      data_columns_.push_back(i);
    }
    if (names_[i].empty()) names_[i] = std::to_string(i + 1);
    by_name_[fold_case(trim(names_[i]))].push_back(i);
  }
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
       quoted_list({names_.begin() + (rows_read_ ? 1 : 0), names_.end()}));
}

bool Table::next() {
  if (!records_.next()) {
    check_decimal_marks();
    return false;
  }
  if (rows_read_) ++*rows_read_;
  bool fits = data_columns_.empty() || records_.size() > data_columns_.back();
  for (size_t i = names_.size(); i < records_.size(); ++i) fits &= trim(records_.raw(i)).empty();
  if (!fits) {
    fail("{}:{}: the row has {} cells, but the table has {} columns", path(), line(),
         records_.size(), names_.size());
  }
  for (const size_t column : empty_columns_) {
    if (column < records_.size() && !trim(records_.raw(column)).empty()) {
      fail_at(column, "it is empty in the first rows, but not here");
    }
  }
  return true;
}

std::string Table::place(size_t column) const {
  return fmt::format("{}:{}: column \"{}\"", path(), line(), names_[column]);
}

void Table::fail_at(size_t column, std::string_view cause) const {
  fail("{}: {}", place(column), cause);
}

std::string Table::text(size_t column) const {
  std::string text = column < records_.size() ? records_.text(column) : "";
  if (text.empty()) fail_at(column, "the cell is empty");
  return text;
}

Numeral Table::number(size_t column) {
  const std::optional<Numeral> numeral =
      column < records_.size() ? parse_numeral(records_.raw(column), decimal_) : std::nullopt;
  if (!numeral) {
    fail_at(column, fmt::format("\"{:.60}\" is not a number{}", text(column),
                                wordy_[column]
                                    ? fmt::format("; {} leaves a column out, and {} tokenises one",
                                                  option("drop"), option("text"))
                                    : ""));
  }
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
