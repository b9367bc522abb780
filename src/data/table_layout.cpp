#include "data/table_layout.h"

#include <algorithm>
#include <map>

#include "data/numbers.h"
#include "tensor/fail.h"

namespace pullback::data {
namespace {

constexpr size_t kSampledRows = 40;

/// Whether a cell that is no number may still stand in a column of them.
bool stands_for_number(const std::string& cell) { return is_missing(cell) || is_infinity(cell); }

size_t filled(const Row& row) { return row.size() - std::ranges::count(row, ""); }

bool has_fraction(const Row& row, size_t column) {
  return column < row.size() && row[column].find_first_of(".,") != std::string::npos;
}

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

/// The numbers in a row, if they are two or more and go up or down in even steps.
struct Series {
  std::vector<size_t> columns;
  double first = 0;
  double step = 0;
};

std::optional<Series> series_in(const Row& row) {
  Series series;
  for (size_t i = 0; i < row.size(); ++i) {
    const std::optional<Numeral> numeral = parse_numeral(row[i]);
    if (!numeral) continue;
    const auto before = static_cast<double>(series.columns.size());
    if (before == 0) series.first = numeral->value;
    if (before == 1) series.step = numeral->value - series.first;
    if (has_fraction(row, i) || numeral->value != series.first + before * series.step) return {};
    series.columns.push_back(i);
  }
  return series.step != 0 ? std::optional(series) : std::nullopt;
}

/// Whether a row numbers the columns, or names them by years or wavelengths, say.
bool is_numbering(const Row& row, std::span<const Row> below) {
  const std::optional<Series> series = series_in(row);
  if (!series || below.empty()) return false;
  const std::vector<size_t>& columns = series->columns;
  if (series->first == 0 && series->step == 1 && columns[0] == (row[0].empty() ? 1 : 0)) {
    // So pandas names columns. Its index comes first, unless that was left out.
    return row[0].empty() || std::ranges::any_of(below, [](const Row& other) {
             return has_fraction(other, 0) || has_fraction(other, 1);
           });
  }
  const auto is_year = [](const std::string& cell) {
    return cell.size() == 4 && cell >= "1800" && cell <= "2200" && !has_fraction({cell}, 0);
  };
  const auto all_cells = [&](const Row& other, auto test) {
    return std::ranges::all_of(columns, [&](size_t i) { return i < other.size() && test(i); });
  };
  const auto all_years = [&](const Row& other) {
    return all_cells(other, [&](size_t i) { return is_year(other[i]); });
  };
  const auto all_fractions = [&](const Row& other) {
    return all_cells(other, [&](size_t i) { return has_fraction(other, i); });
  };
  if (all_years(row) && std::abs(series->step) <= 10) return !std::ranges::all_of(below, all_years);
  // A short series could be a row of data, unless every other row is written differently.
  constexpr size_t kLong = 8;
  return (columns.size() >= kLong && !series_in(below[0])) ||
         (columns.size() >= 3 && below.size() >= 3 && std::ranges::all_of(below, all_fractions));
}

bool is_header(const Row& row, std::span<const Row> below) {
  if (std::ranges::none_of(row, is_number)) return !std::ranges::all_of(row, stands_for_number);
  if (is_numbering(row, below)) return true;
  // Some names are numbers, such as a run of years. But a bad cell does not make a header.
  size_t names = 0;
  std::vector<double> numbers;
  for (size_t i = 0; i < row.size(); ++i) {
    if (const std::optional<Numeral> numeral = parse_numeral(row[i])) {
      numbers.push_back(numeral->value);
    } else if (!stands_for_number(row[i]) && !row[i].starts_with('#') && holds_numbers(below, i)) {
      ++names;
    }
  }
  const bool rising = std::ranges::adjacent_find(numbers, std::greater_equal()) == numbers.end();
  // A few numbers often rise by chance.
  constexpr size_t kLong = 6;
  return names > numbers.size() ||
         (names > 0 && rising && numbers.size() >= (series_in(row) ? 3 : kLong));
}

}  // namespace

void choose_separator(CsvRecords& records) {
  char best = ',';
  size_t most = 0;
  // On a tie the earlier separator wins, since commas and spaces also come within cells.
  for (const char separator : {'\t', ';', '|', ',', ' '}) {
    std::vector<Row> rows;
    records.separator = separator;
    try {
      read_first_rows(records, rows);
    } catch (const Interrupted&) {
      throw;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
      // The rows so far count. If this separator wins, the error comes again.
    }
    const auto [width, count] = usual_width(rows);
    if (width < 2 || count <= most || 2 * count <= rows.size() / 2) continue;
    if (separator == ' ' && (most > 0 || !std::ranges::all_of(rows.back(), is_number))) continue;
    best = separator;
    most = count;
  }
  records.separator = best;
}

bool is_number(const std::string& cell) { return parse_numeral(cell).has_value(); }

bool is_missing(std::string_view cell) {
  constexpr std::string_view kMarkers[] = {"",     "na",  "n/a",     "n.a.",    "<na>", "#n/a",
                                           "#na",  "nan", "-nan",    "nat",     "null", "\\n",
                                           "none", "?",   "-",       "--",      ".",    "missing",
                                           "–",    "—",   "#div/0!", "#value!", "#num!"};
  constexpr size_t kLongest = 7;
  return cell.empty() || (cell.size() <= kLongest && (cell[0] < '0' || cell[0] > '9') &&
                          std::ranges::count(kMarkers, fold_case(cell)) > 0);
}

bool is_infinity(std::string_view cell) {
  if (cell.starts_with('-')) cell.remove_prefix(1);
  return (cell.size() == 3 && fold_case(cell) == "inf") || cell == "Infinity";
}

std::optional<bool> yes_or_no(std::string_view cell) {
  if (cell.empty() || cell.size() > 3) return std::nullopt;
  const std::string word = fold_case(cell);
  if (word == "yes" || word == "y") return true;
  return word == "no" || word == "n" ? std::optional(false) : std::nullopt;
}

std::optional<bool> answer_in(std::string_view cell) {
  const std::optional<Numeral> numeral = parse_numeral(cell);
  if (numeral && (numeral->value == 0 || numeral->value == 1)) return numeral->value == 1;
  return yes_or_no(cell);
}

bool holds_numbers(std::span<const Row> rows, size_t column) {
  int balance = 0;
  for (const Row& row : rows) {
    if (column < row.size() && !stands_for_number(row[column]))
      balance += is_number(row[column]) ? 1 : -1;
  }
  return balance > 0;
}

bool holds_yes_or_no(std::span<const Row> rows, size_t column) {
  return std::ranges::all_of(rows, [&](const Row& row) {
    return column >= row.size() || is_missing(row[column]) || answer_in(row[column]).has_value();
  });
}

Dims shape_of_lists(std::span<const Row> rows, size_t column) {
  for (const Row& row : rows) {
    if (column < row.size() && !is_missing(row[column])) return list_shape(row[column]);
  }
  return {};
}

bool is_blank(std::span<const Row> rows, size_t column) {
  return std::ranges::all_of(
      rows, [&](const Row& row) { return column >= row.size() || row[column].empty(); });
}

void read_first_rows(Records& records, std::vector<Row>& rows) {
  for (records.restart(); rows.size() < kSampledRows && records.next();) {
    Row& row = rows.emplace_back();
    for (size_t i = 0; i < records.size(); ++i) row.push_back(records.text(i));
  }
}

TableLayout find_layout(Records& records) {
  TableLayout layout;
  read_first_rows(records, layout.rows);
  const std::span<const Row> rows(layout.rows);
  if (rows.empty()) fail("{}: the table is empty", records.path());
  layout.width = usual_width(layout.rows).first;
  size_t used = 0;
  for (size_t i = 0; i < layout.width; ++i)
    used += is_blank(rows.subspan(rows.size() / 2), i) ? 0 : 1;
  // A title fills few cells, though a spreadsheet pads it to the table's width.
  const auto is_full = [&](const Row& row) {
    if (row[0].starts_with("sep=")) return false;
    return 2 * (filled(row) + (row[0].empty() ? 1 : 0)) > used && row.size() + 1 >= used;
  };
  size_t first = std::ranges::find_if(rows, is_full) - rows.begin();
  if (first == rows.size()) first = 0;
  const auto heads = [&](size_t i) { return is_header(rows[i], rows.subspan(i + 1)); };
  // A row above a row of names is a title too if it is one cell, or if numbers follow the names.
  const auto is_title = [&](size_t i) {
    const Row& row = rows[i];
    const Row& next = rows[i + 1];
    if (!is_full(next) || std::ranges::any_of(next, is_number)) return false;
    if (row.size() == 1 && layout.width > 1) return true;
    return std::ranges::any_of(rows[i + 2], is_number) &&
           (row.size() != layout.width || (heads(i) && filled(row) < filled(next)));
  };
  while (first + 2 < rows.size() && is_title(first)) ++first;
  layout.has_header = heads(first);
  for (size_t i = 0; i < first && !layout.has_header; ++i) {
    if (std::ranges::any_of(rows[i], is_number)) first = i;
  }
  layout.titles = first;
  return layout;
}

}  // namespace pullback::data
