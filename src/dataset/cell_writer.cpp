#include "dataset/cell_writer.h"

#include <algorithm>
#include <utility>

#include "tensor/budget.h"
#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

/// Whether a number's digits would not give its cell back, as with "007" and "True".
bool is_spelled_out(const std::string& cell) {
  if (cell.size() < 2 || !data::is_number(cell)) return false;
  return cell[0] == '0' ? cell.find_first_not_of("0123456789") == std::string::npos
                        : cell.find_first_of("0123456789") == std::string::npos;
}

}  // namespace

CellWriter::CellWriter(data::Columns columns, std::set<std::string> categories)
    : kind(kStrings), columns_(std::move(columns)), categories_(std::move(categories)) {
  for (const std::string& name : categories_)
    by_folded_case_.emplace(data::fold_case(data::trim(name)), name);
}

CellWriter CellWriter::of_labels(const data::Table& table, const data::Columns& columns) {
  if (columns.size() > 1) return {kNumbers, columns};
  const size_t column = columns[0];
  if (!table.is_numeric(column)) return {kNames, columns};
  const bool spelled = std::ranges::any_of(table.sample(), [&](const data::Row& row) {
    return column < row.size() && is_spelled_out(row[column]);
  });
  return {spelled ? kCodes : kNumbers, columns};
}

void CellWriter::read(data::Table& table) {
  constexpr size_t kMostCodes = 1 << 16;
  for (const size_t column : columns_) {
    if (kind == kStrings) {
      read_string(table, column);
    } else if (kind == kNames) {
      const auto [entry, added] = positions_.emplace(table.text(column), names.size());
      if (added) names.push_back(entry->first);
      indices_.append(&entry->second, sizeof(int64_t));
    } else {
      const data::Numeral numeral = table.number(column);
      numbers_.append(numeral);
      if (kind == kCodes && spellings_.size() < kMostCodes)
        spellings_.emplace(numeral.value, table.text(column));
    }
  }
}

void CellWriter::read_string(data::Table& table, size_t column) {
  std::string& cell = names.emplace_back(table.verbatim(column));
  string_bytes_ += sizeof(std::string) + cell.size();
  MemoryBudget::require_room(string_bytes_);
  if (categories_.empty() || categories_.contains(cell)) return;
  const std::string folded = data::fold_case(data::trim(cell));
  const bool is_known = by_folded_case_.count(folded) == 1;
  const std::string written =
      is_known ? std::exchange(cell, by_folded_case_.find(folded)->second) : cell;
  if (std::exchange(is_known ? noted_respelled_ : noted_unknown_, true)) return;
  table.notes.push_back(fmt::format(
      "line {}, column \"{}\": \"{:.60}\" is {}", table.line(), table.names()[column], written,
      is_known ? fmt::format("read as the model's category \"{}\"", cell)
               : "none of the model's categories, which are " +
                     data::quoted_list({categories_.begin(), categories_.end()})));
}

void CellWriter::finish(int64_t count) {
  const int64_t width = std::ssize(columns_);
  const Dims shape = width == 1 ? Dims{count} : Dims{count, width};
  if (kind == kStrings) {
    rows = data::RowReader(Array::from_strings(std::move(names), shape));
  } else {
    rows = kind == kNames ? indices_.finish(DType::kInt64, shape) : numbers_.finish(shape);
  }
}

void CellWriter::respell(std::vector<std::string>& classes) const {
  for (std::string& name : classes) {
    const std::optional<data::Numeral> numeral = data::parse_numeral(name, '.');
    if (numeral && spellings_.contains(numeral->value)) name = spellings_.at(numeral->value);
  }
}

}  // namespace pullback::dataset
