#include "dataset/cell_writer.h"

#include <algorithm>
#include <utility>

#include "tensor/budget.h"
#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

/// Beyond so many different cells, text among numbers is a fault and not a class.
constexpr size_t kMostMixedClasses = 50;

/// Whether a number's digits would not give its cell back, as with "007" and "True".
bool is_spelled_out(const std::string& cell) {
  return cell[0] == '0'
             ? cell.size() > 1 && cell.find_first_not_of("0123456789") == std::string::npos
             : cell.find_first_of("0123456789") == std::string::npos;
}

}  // namespace

CellWriter::CellWriter(data::Columns columns, std::set<std::string> categories)
    : kind(kStrings), columns_(std::move(columns)), categories_(std::move(categories)) {
  for (const std::string& name : categories_)
    by_folded_case_.emplace(data::fold_case(data::trim(name)), name);
}

void CellWriter::read(data::Table& table) {
  if (kind == kCodes) return read_code(table);
  if (kind == kNames) return read_name(table.text(columns_[0]));
  for (const size_t column : columns_)
    kind == kStrings ? read_string(table, column) : numbers_.append(table.number(column));
}

void CellWriter::read_name(const std::string& cell) {
  const auto [entry, added] = positions_.try_emplace(cell, names.size());
  if (added) names.push_back(cell);
  indices_.append(&entry->second, sizeof(int64_t));
}

void CellWriter::read_code(data::Table& table) {
  constexpr size_t kMostSpellings = 1 << 16;
  const std::string cell = table.text(columns_[0]);
  const bool may_be_names = names.size() <= kMostMixedClasses;
  if (may_be_names) read_name(cell);
  if (may_be_names && !data::is_number(cell) && !data::is_missing(cell) &&
      !data::is_infinity(cell) && cell[0] != '#') {
    const auto [entry, added] = oddities_.try_emplace(cell, Oddity{table.line()});
    entry->second.repeated = !added;
    return;
  }
  const data::Numeral numeral = table.number(columns_[0]);
  numbers_.append(numeral);
  if (spellings_.size() < kMostSpellings && is_spelled_out(cell))
    spellings_.try_emplace(numeral.value, cell);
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

void CellWriter::finish(const data::Table& table, int64_t count) {
  for (const auto& [cell, oddity] : oddities_) {
    if (oddity.repeated && names.size() <= kMostMixedClasses) continue;
    fail("{}:{}: column \"{}\": \"{:.60}\" is not a number", table.path(), oddity.first_line,
         table.names()[columns_[0]], cell);
  }
  if (!oddities_.empty()) kind = kNames;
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
