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

/// Of two categories that are a yes and a no, the one that `cell` spells in another way; or null.
const std::string* same_answer(const std::set<std::string>& categories, std::string_view cell) {
  if (categories.size() != 2) return nullptr;
  const std::optional<bool> answer = data::answer_in(cell);
  const std::optional<bool> first = data::answer_in(*categories.begin());
  const std::optional<bool> second = data::answer_in(*categories.rbegin());
  if (!answer || !first || !second || first == second) return nullptr;
  return answer == first ? &*categories.begin() : &*categories.rbegin();
}

}  // namespace

CellWriter::CellWriter(data::Columns columns, std::set<std::string> categories)
    : kind(kStrings), columns_(std::move(columns)), categories_(std::move(categories)) {
  for (const std::string& name : categories_)
    by_folded_case_.emplace(data::fold_case(data::trim(name)), name);
}

void CellWriter::expect_classes(const std::vector<std::string>& known, bool are_answers) {
  categories_ = {known.begin(), known.end()};
  if (!are_answers) return;
  std::array<std::string, 2> spellings;
  for (const std::string& name : known) {
    const std::optional<bool> answer = data::answer_in(name);
    if (!answer || !spellings[*answer ? 1 : 0].empty()) return;
    spellings[*answer ? 1 : 0] = name;
  }
  answers_ = spellings;
  answers_are_known_ = !known.empty();
}

bool CellWriter::lacks_a_value(const data::Table& table) const {
  return std::ranges::any_of(columns_, [&](size_t column) {
    if (kind == kNumbers || (kind == kCodes && !table.is_typed_text(column)))
      return table.lacks_number(column);
    if (data::trim(table.verbatim(column)).empty()) return true;
    // "None" is a common class, and the model may know any other word for one.
    const std::string cell = table.text(column);
    return (table.lacks_name(column) || cell == "?") && cell != "None" &&
           !categories_.contains(cell);
  });
}

void CellWriter::count_cells(const data::Table& table, CellCounts& counts) const {
  for (const size_t column : columns_) {
    const std::string cell = table.verbatim(column);
    if (data::trim(cell).empty()) {
      ++counts.missing;
    } else {
      const bool is_known =
          categories_.empty() || categories_.contains(cell) || respelled_category(cell) != nullptr;
      ++(is_known ? counts.values : counts.unknown);
    }
  }
}

void CellWriter::read(data::Table& table) {
  if (kind == kCodes) return read_code(table);
  if (kind == kNames) {
    const std::string cell = table.text(columns_[0]);
    const std::optional<bool> answer = answers_ ? data::answer_in(cell) : std::nullopt;
    if (!answer) return read_name(cell);
    std::string& spelling = (*answers_)[*answer ? 1 : 0];
    if (spelling.empty()) spelling = cell;
    return read_name(spelling);
  }
  for (const size_t column : columns_) {
    if (kind == kStrings) {
      read_string(table, column);
    } else if (table.list_shape(column).empty()) {
      numbers_.append(table.number(column));
    } else {
      std::vector<data::Numeral> list;
      table.append_list(column, list);
      for (const data::Numeral& numeral : list) numbers_.append(numeral);
    }
  }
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
  std::string cell = table.verbatim(column);
  if (!categories_.empty() && !categories_.contains(cell)) match_category(table, column, cell);
  const int64_t span[] = {text_size_, text_size_ + std::ssize(cell)};
  indices_.append(span, sizeof(span));
  text_writer_.append(cell.data(), cell.size());
  text_size_ = span[1];
}

const std::string* CellWriter::respelled_category(const std::string& cell) const {
  const std::string folded = data::fold_case(data::trim(cell));
  return by_folded_case_.count(folded) == 1 ? &by_folded_case_.find(folded)->second
                                            : same_answer(categories_, folded);
}

void CellWriter::match_category(data::Table& table, size_t column, std::string& cell) {
  const std::string* known = respelled_category(cell);
  const bool is_known = known != nullptr;
  const std::string written = is_known ? std::exchange(cell, *known) : cell;
  if (std::exchange(is_known ? noted_respelled_ : noted_unknown_, true)) return;
  table.notes.push_back(
      fmt::format("{} {}, column \"{}\": \"{:.60}\" is {}",
                  table.place_prefix().ends_with(':') ? "line" : "row", table.line(),
                  table.names()[column], written,
                  is_known ? fmt::format("read as the model's category \"{}\"", cell)
                           : "none of the model's categories, which are " +
                                 data::quoted_list({categories_.begin(), categories_.end()})));
}

void CellWriter::finish(const data::Table& table, int64_t count) {
  for (const auto& [cell, oddity] : oddities_) {
    if (oddity.repeated && names.size() <= kMostMixedClasses) continue;
    fail("{}{}: column \"{}\": \"{:.60}\" is not a number", table.place_prefix(), oddity.first_line,
         table.names()[columns_[0]], cell);
  }
  if (!oddities_.empty()) kind = kNames;
  // Classes are sorted, and "Yes" would come before "no".
  if (answers_ && !answers_are_known_ && !(*answers_)[1].empty() &&
      (*answers_)[1] < (*answers_)[0]) {
    std::ranges::replace(names, (*answers_)[0], std::string("no"));
    std::ranges::replace(names, (*answers_)[1], std::string("yes"));
  }
  if (kind == kStrings) {
    rows = indices_.finish(DType::kInt64, {count, std::ssize(columns_), 2});
    text_ = text_writer_.finish(DType::kUInt8, {text_size_});
  } else if (kind == kNames) {
    rows = indices_.finish(DType::kInt64, {count});
  } else {
    rows = numbers_.finish(join({count}, columns_.size() == 1 ? table.list_shape(columns_[0])
                                                              : Dims{table.width(columns_)}));
  }
}

std::function<Array(std::span<const int64_t>)> CellWriter::strings() const {
  return [spans = rows, text = text_](std::span<const int64_t> positions) {
    const Array ends = spans.gather(positions);
    std::vector<std::string> cells;
    size_t size = 0;
    for (const auto* span = ends.as<int64_t>(); std::ssize(cells) < ends.size() / 2; span += 2) {
      size += sizeof(std::string) + span[1] - span[0];
      MemoryBudget::require_room(size);
      const Array bytes = text.range(span[0], span[1] - span[0]);
      cells.emplace_back(bytes.as<char>(), bytes.byte_size());
    }
    return Array::from_strings(std::move(cells), {ends.size() / 2});
  };
}

void CellWriter::respell(std::vector<std::string>& classes) const {
  for (std::string& name : classes) {
    const std::optional<data::Numeral> numeral = data::parse_numeral(name, '.');
    if (numeral && spellings_.contains(numeral->value)) name = spellings_.at(numeral->value);
  }
}

}  // namespace pullback::dataset
