#pragma once

#include <span>
#include <string>
#include <vector>

#include "data/csv_records.h"

// What the first rows of a table show: the separator, and where the header and the data start.
namespace pullback::data {

using Row = std::vector<std::string>;

struct TableLayout {
  /// The first rows that have any text.
  std::vector<Row> rows = {};
  /// The usual number of cells in a row.
  size_t width = 0;
  /// How many of the rows stand above the table.
  size_t titles = 0;
  bool has_header = false;

  [[nodiscard]] std::span<const Row> body() const {
    return std::span(rows).subspan(titles + (has_header ? 1 : 0));
  }
};

/// Gives `records` the separator that splits its first rows most evenly.
void choose_separator(CsvRecords& records);
TableLayout find_layout(Records& records);

/// Fills `rows` with the first few dozen.
void read_first_rows(Records& records, std::vector<Row>& rows);

bool is_number(const std::string& cell);
/// Whether a cell is empty, or is one of the ways to write that a number is missing.
bool is_missing(std::string_view cell);
bool is_infinity(std::string_view cell);
/// What "yes", "no", "y" or "n" says, in any letter case.
std::optional<bool> yes_or_no(std::string_view cell);
/// The same, but also for "true", "false", 1 and 0.
std::optional<bool> answer_in(std::string_view cell);
/// Whether most of a column's cells are numbers, of those that are not empty or marked as missing.
bool holds_numbers(std::span<const Row> rows, size_t column);
/// Whether they are all yes, no, 1 or 0.
bool holds_yes_or_no(std::span<const Row> rows, size_t column);
/// The shape of the first of them, if that is a list of numbers; otherwise no axes.
Dims shape_of_lists(std::span<const Row> rows, size_t column);
bool is_blank(std::span<const Row> rows, size_t column);

}  // namespace pullback::data
