#include "dataset/one_hot.h"

#include <algorithm>
#include <set>

#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

using data::Json;

/// More than these are ids or amounts, and would only fill the memory.
constexpr size_t kMostValues = 1 << 16;

/// What a number, a truth value or a yes or no stands for.
std::optional<long double> number_in(const std::string& text) {
  if (const std::optional<bool> answer = data::yes_or_no(text)) return *answer ? 1 : 0;
  const std::optional<data::Numeral> numeral = data::parse_numeral(text);
  if (!numeral) return std::nullopt;
  return numeral->long_integer.value_or(numeral->value);
}

/// Whether all are numbers, or all are answers. Among numbers, "N" is a code of its own.
bool are_numbers(const std::vector<std::string>& values) {
  const auto is_answer = [](const std::string& value) {
    return data::answer_in(value).has_value();
  };
  return std::ranges::all_of(values, data::is_number) || std::ranges::all_of(values, is_answer);
}

/// A form that is the same for the spellings of one value.
std::string loose_form(const std::string& text, bool by_number) {
  if (const std::optional<long double> number = by_number ? number_in(text) : std::nullopt)
    return fmt::format("{}", *number + 0);
  std::string form;
  for (const std::string& word : data::split(data::fold_case(text), ' ')) {
    if (!word.empty()) (form += word) += ' ';
  }
  return form;
}

/// Whether a cell has no value. "?" is a category, as in pandas, unless such rows are to be
/// dropped.
bool lacks_value(const data::Table& table, size_t column, bool is_numeric, bool drops) {
  if (is_numeric) return table.lacks_number(column);
  return table.lacks_name(column) || (drops && table.text(column) == "?");
}

/// The different cells of a column.
struct Spellings {
  /// Each value in its commonest spelling, sorted as numbers or else by code points.
  [[nodiscard]] std::vector<std::string> values() const {
    std::vector<std::string> all;
    for (const auto& entry : counts) all.push_back(entry.first);
    const bool by_number =
        are_numbers(all) && !(is_text && std::ranges::all_of(all, data::is_number));
    std::map<std::string, std::string> commonest;
    for (const auto& [text, count] : counts) {
      std::string& best = commonest.try_emplace(loose_form(text, by_number), text).first->second;
      if (count > counts.at(best)) best = text;
    }
    all.clear();
    for (const auto& entry : commonest) all.push_back(entry.second);
    by_number ? std::ranges::sort(all, {}, number_in) : std::ranges::sort(all);
    return all;
  }

  std::map<std::string, int64_t> counts;
  /// Whether the file says that they are all text, so that "10" comes before "9".
  bool is_text = true;
};

}  // namespace

std::vector<std::string> OneHotColumn::feature_names() const {
  std::vector<std::string> names;
  for (const std::string& value : values) names.push_back(name + '_' + value);
  if (marks_missing) names.push_back(name + "_nan");
  return names;
}

std::vector<OneHotColumn> stored_one_hot(const Json& preprocessing) {
  std::vector<OneHotColumn> columns;
  for (const Json& entry : preprocessing["one_hot"].list()) {
    columns.push_back(
        {entry["column"].text(), entry["values"].texts(), entry["marks_missing"].flag()});
    if (columns.back().values.empty()) fail("the column \"{}\" has no values", columns.back().name);
  }
  return columns;
}

Json one_hot_json(const Json& remembered, const OneHotColumns& columns) {
  std::map<std::string, OneHotColumn> all;
  for (const OneHotColumn& one : stored_one_hot(remembered)) all[data::fold_case(one.name)] = one;
  for (const auto& [column, one] : columns) all[data::fold_case(one.name)] = one;
  Json::List entries;
  for (const auto& [key, one] : all) {
    entries.push_back(Json::object(
        {{"column", one.name}, {"values", one.values}, {"marks_missing", one.marks_missing}}));
  }
  return entries.empty() ? Json() : Json(std::move(entries));
}

std::vector<std::pair<size_t, OneHotColumn>> given_one_hot(const DataOptions& options,
                                                           const data::Table& table) {
  std::vector<std::pair<size_t, OneHotColumn>> columns;
  const auto add = [&](const std::string& name, std::vector<std::string> values) {
    const size_t column = table.at(name);
    const std::set<std::string> different(values.begin(), values.end());
    if (different.size() < values.size() || different.contains(""))
      fail("{} lists a value of \"{}\" twice, or an empty one", option("one_hot"), name);
    if (std::ranges::count(columns, column, &std::pair<size_t, OneHotColumn>::first) > 0)
      fail("{} names \"{}\" twice", option("one_hot"), name);
    columns.emplace_back(column, OneHotColumn{table.names()[column], std::move(values)});
  };
  for (const std::string& spec : options.one_hot) {
    const auto [name, values] = split_assignment(spec);
    if (table.find(spec)) {
      add(spec, {});
    } else if (!name.empty()) {
      add(name, data::split(data::composed(values), ','));
    } else {
      for (const std::string& one : data::split(spec, ',')) add(one, {});
    }
  }
  return columns;
}

void find_values(data::Table& table, OneHotColumns& columns, const data::Columns& required) {
  std::map<size_t, Spellings> found;
  for (const auto& [column, one] : columns) {
    if (one.values.empty()) found[column];
  }
  if (found.empty()) return;
  table.scan([&] {
    const auto lacks = [&](size_t column) {
      return lacks_value(table, column, table.is_numeric(column), true);
    };
    if (std::ranges::any_of(required, lacks)) return;
    for (auto& [column, spellings] : found) {
      if (lacks_value(table, column, table.is_numeric(column), false)) {
        columns[column].has_gaps = true;
        continue;
      }
      ++spellings.counts[table.text(column)];
      spellings.is_text = spellings.is_text && table.is_typed_text(column);
      if (spellings.counts.size() > kMostValues)
        table.fail_at(column, fmt::format("it has more than {} values, too many for {}",
                                          kMostValues, option("one_hot")));
    }
  });
  for (const auto& [column, spellings] : found) {
    if (spellings.counts.empty())
      fail("{}: the column \"{}\" has no values for {}", table.path(), table.names()[column],
           option("one_hot"));
    columns[column].values = spellings.values();
  }
}

OneHotEncoder::OneHotEncoder(size_t column, OneHotColumn coding, bool drops)
    : column_(column),
      coding_(std::move(coding)),
      drops_(drops),
      by_number_(are_numbers(coding_.values)) {
  for (int64_t i = 0; i < std::ssize(coding_.values); ++i) {
    exact_.emplace(coding_.values[i], i);
    loose_.emplace(loose_form(coding_.values[i], by_number_), i);
  }
}

bool OneHotEncoder::is_missing(const data::Table& table) const {
  return lacks_value(table, column_, by_number_, drops_) &&
         !exact_.contains(std::string(data::trim(table.verbatim(column_))));
}

std::optional<int64_t> OneHotEncoder::position(const data::Table& table) const {
  const std::string text = table.text(column_);
  if (const auto found = exact_.find(text); found != exact_.end()) return found->second;
  const std::string form = loose_form(text, by_number_);
  if (loose_.count(form) == 1) return loose_.find(form)->second;
  return std::nullopt;
}

std::optional<int64_t> OneHotEncoder::feature(const data::Table& table) {
  if (is_missing(table)) return coding_.marks_missing ? std::optional(width() - 1) : std::nullopt;
  if (const std::optional<int64_t> found = position(table)) return found;
  if (unknown_count_++ == 0) {
    first_unknown_ = fmt::format("{}: column \"{}\": \"{:.60}\"", table.place(),
                                 table.names()[column_], table.text(column_));
  }
  return std::nullopt;
}

void OneHotEncoder::report(DatasetBuilder& builder) const {
  if (unknown_count_ == 0) return;
  builder.note(fmt::format(
      "{} is none of {}, so the column's features are all 0 there{}", first_unknown_,
      data::quoted_list(coding_.values),
      unknown_count_ > 1 ? fmt::format(" and in {} more rows", unknown_count_ - 1) : ""));
  builder.examples.warnings.push_back(builder.examples.notes.back());
}

}  // namespace pullback::dataset
