#include "analysis/label_column.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <unordered_set>

#include "data/option_names.h"
#include "tensor/fail.h"

namespace pullback::analysis {
namespace {

using data::Columns;

template <class T, class Test>
std::vector<T> those(std::vector<T> all, Test test) {
  std::erase_if(all, [&](const T& one) { return !test(one); });
  return all;
}

bool is_id(const data::Table& table, size_t column) {
  const std::string& name = table.names()[column];
  const std::string folded = data::fold_case(name);
  const bool camel_case = name.size() > 2 && (name.ends_with("Id") || name.ends_with("ID")) &&
                          std::islower(static_cast<unsigned char>(name[name.size() - 3])) != 0;
  return folded == "id" || folded == "index" || folded.ends_with("_id") ||
         folded.ends_with(" id") || camel_case;
}

bool can_feed(const data::Table& table, size_t column, const InputColumns& input) {
  if (is_id(table, column)) return false;
  if (input.takes_text) return !table.is_numeric(column);
  return table.is_numeric(column) || table.is_yes_no(column) || !table.list_shape(column).empty();
}

/// The columns that could feed the input; and those without the ones that say yes or no, which
/// may be there only for the reader, as other words are.
std::array<Columns, 2> usable_columns(const data::Table& table, const Columns& free,
                                      const InputColumns& input) {
  const Columns all = those(free, [&](size_t i) { return can_feed(table, i, input); });
  return {all, those(all, [&](size_t i) { return input.takes_text || !table.is_yes_no(i); })};
}

[[noreturn]] void fail_between(const data::Table& table, Columns candidates) {
  std::ranges::sort(candidates);
  fail("{}: the labels could be any of {}; name them with {}", table.path(),
       data::quoted_list(table.names_of(candidates)), option("label"));
}

/// A column, as the labels for an output.
class Candidate {
 public:
  Candidate(size_t position, bool is_numeric, const data::ColumnSurvey& cells,
            const OutputColumns& output)
      : column(position), numeric(is_numeric), cells_(&cells), output_(&output) {}

  [[nodiscard]] bool is_constant() const {
    return cells_->complete &&
           (cells_->count == 0 || (distinct() == 1 && cells_->count >= kFewestConstantRows));
  }

  [[nodiscard]] bool fits() const {
    if (names_classes()) return true;
    if (!numeric) {
      const bool varies = distinct() > 1 || !cells_->complete;
      return varies && (output_->width == kUnknown ? repeats() : distinct() <= class_count());
    }
    if (takes_values()) return true;
    if (output_->width == 1 && cells_->least >= 0 && cells_->most <= 1) return true;
    return are_indices() || (cells_->whole && has_every_class() && repeats());
  }

  /// Whether it uses all of the output, as a feature with a few values would seldom do.
  [[nodiscard]] bool fits_exactly() const {
    if (!numeric && !output_->classes.empty()) return names_classes();
    return output_->width == kUnknown || (numeric && takes_values()) || has_every_class();
  }

  [[nodiscard]] bool are_indices() const {
    return cells_->whole && cells_->least >= 0 && cells_->most < static_cast<double>(class_count());
  }

  [[nodiscard]] bool are_bits() const {
    return cells_->whole && cells_->least >= 0 && cells_->most <= 1;
  }

  [[nodiscard]] bool looks_like_classes() const {
    constexpr int64_t kUsualClasses = 20;
    return cells_->whole && repeats() && distinct() <= kUsualClasses;
  }

  [[nodiscard]] bool repeats() const { return 2 * distinct() <= cells_->count; }
  [[nodiscard]] bool takes_values() const {
    return output_->width == kUnknown || (output_->width == 1 && !output_->classifies);
  }

  [[nodiscard]] bool names_classes() const {
    return !numeric && cells_->count > 0 &&
           std::ranges::all_of(cells_->values, [&](const std::string& value) {
             return std::ranges::count(output_->classes, value) > 0;
           });
  }

  size_t column;
  bool numeric;

 private:
  [[nodiscard]] int64_t distinct() const { return std::ssize(cells_->values); }
  [[nodiscard]] int64_t class_count() const { return std::max<int64_t>(output_->width, 2); }
  [[nodiscard]] bool has_every_class() const { return distinct() == class_count(); }

  const data::ColumnSurvey* cells_;
  const OutputColumns* output_;
};

using Candidates = std::vector<Candidate>;

/// The candidates without which the input gets its width; all of them if there is no such one.
Candidates leaving_the_width(const data::Table& table, const Columns& free, const Candidates& all,
                             const InputColumns& input) {
  const auto leave_it = [&](const Columns& columns) {
    const std::unordered_set<size_t> among(columns.begin(), columns.end());
    const int64_t width = table.width(columns);
    return those(all, [&](const Candidate& one) {
      return width - (among.contains(one.column) ? table.width({one.column}) : 0) == input.width;
    });
  };
  std::unordered_set<size_t> leaving;
  const auto [usable, numbers] = usable_columns(table, free, input);
  for (const Columns& columns : {free, usable, numbers}) {
    for (const Candidate& one : leave_it(columns)) leaving.insert(one.column);
  }
  const Candidates found =
      those(all, [&](const Candidate& one) { return leaving.contains(one.column); });
  return input.width <= 0 || found.empty() ? all : found;
}

/// Those that fit the output, and that nothing speaks against.
Candidates contenders_among(const Candidates& candidates) {
  const Candidate& last = candidates.back();
  Candidates found =
      those(candidates, [](const Candidate& one) { return !one.numeric && one.fits(); });
  const Candidates numbers = those(candidates, [](const Candidate& one) { return one.numeric; });
  if (!numbers.empty() && (last.numeric || !last.fits())) {
    const Candidates fitting = those(numbers, [&](const Candidate& one) {
      return one.fits() &&
             (one.column == numbers.back().column || (one.fits_exactly() && one.repeats()));
    });
    if (!fitting.empty()) found.push_back(fitting.back());
  }
  if (std::ranges::any_of(found, &Candidate::fits_exactly)) {
    std::erase_if(found, [&](const Candidate& one) {
      return !one.fits_exactly() && (one.numeric || one.column != last.column);
    });
  }
  // The last column may be the labels still, with more classes than the model has.
  if (found.size() == 1 && found[0].numeric && !last.fits() && last.looks_like_classes())
    found.push_back(last);
  return found;
}

/// The columns of yes and no that the input does not need, if there are several.
Candidates spare_flags(const data::Table& table, const Columns& free, const Candidates& all,
                       const InputColumns& input) {
  const auto is_flag = [&](const Candidate& one) {
    return !one.is_constant() &&
           (one.numeric ? one.are_bits() : !input.takes_text && table.is_yes_no(one.column));
  };
  Candidates flags;
  if (input.takes_text || input.width == 0) {
    flags = those(all, is_flag);
  } else if (input.width != kUnknown) {
    const int64_t spare = table.width(usable_columns(table, free, input)[0]) - input.width;
    if (spare > 0 && spare <= std::ssize(all)) flags.assign(all.end() - spare, all.end());
  }
  return flags.size() > 1 && std::ranges::all_of(flags, is_flag) ? flags : Candidates();
}

Columns columns_of(const Candidates& candidates) {
  Columns columns;
  for (const Candidate& one : candidates) columns.push_back(one.column);
  return columns;
}

/// The last numeric columns, if there is one for each value of the input and of the output.
Columns columns_for_each_value(const Candidates& all, const InputColumns& input,
                               const OutputColumns& output) {
  const Candidates numbers = those(all, [](const Candidate& one) { return one.numeric; });
  const int64_t fed = input.takes_text ? 0 : input.width;
  if (output.width < 2 || fed < 0 || std::ssize(numbers) != fed + output.width) return {};
  const Candidates last(numbers.end() - output.width, numbers.end());
  // The count may be chance, where one column of classes follows some features too many.
  const Candidate& end = all.back();
  const bool are_classes = end.fits() && end.repeats() && (end.numeric || end.fits_exactly());
  const bool alike = end.numeric && std::ranges::all_of(last, &Candidate::are_indices);
  return are_classes && !alike ? Columns() : columns_of(last);
}

}  // namespace

Columns feature_columns(const data::Table& table, const Columns& free, const InputColumns& input) {
  for (const Columns& usable : usable_columns(table, free, input)) {
    if (table.width(usable) == input.width) return usable;
  }
  return free;
}

std::optional<size_t> usual_label_column(const data::Table& table, const Columns& free) {
  // "class" and "y" are also names of features.
  for (const auto& names : {std::vector{"label", "labels"}, {"target"}, {"class", "y"}}) {
    Columns found;
    for (const std::string_view name : names) {
      const std::optional<size_t> column = table.find(name);
      if (!column || std::ranges::count(free, *column) == 0) continue;
      // A "y" beside an "x" and a "z" is a coordinate.
      if (name != "y" || !table.find("x") || column == free.back()) found.push_back(*column);
    }
    if (found.size() > 1) fail_between(table, found);
    if (!found.empty()) return found[0];
  }
  return std::nullopt;
}

void refuse_constant_labels(const data::Table& table, size_t column) {
  fail(
      "{}: \"{}\" is empty or the same in every row, so it is not taken for the labels; name them "
      "with {}",
      table.path(), table.names()[column], option("label"));
}

Answer<Columns> label_columns(data::Table& table, const Columns& free, const InputColumns& input,
                              const OutputColumns& output) {
  if (const std::optional<size_t> named = usual_label_column(table, free))
    return {{*named}, "by its name"};
  const Columns pool = those(free, [&](size_t column) { return !is_id(table, column); });
  if (pool.empty()) fail("{}: no column is left for the labels", table.path());
  const std::vector<data::ColumnSurvey> surveys = table.survey(pool);
  Candidates all;
  for (size_t i = 0; i < pool.size(); ++i)
    all.emplace_back(pool[i], table.is_numeric(pool[i]), surveys[i], output);

  if (Columns several = columns_for_each_value(all, input, output); !several.empty())
    return {std::move(several), "the last columns, one for each of the output's values"};

  const Columns flags = columns_of(spare_flags(table, free, all, input));
  const auto is_flag = [&](const Candidate& one) {
    return std::ranges::binary_search(flags, one.column);
  };
  const bool feeds_numbers = input.width != 0 && !input.takes_text;
  const Columns unread = columns_of(those(all, [&](const Candidate& one) {
    return is_flag(one) || (!one.is_constant() && one.fits() &&
                            !(feeds_numbers && can_feed(table, one.column, input)));
  }));
  if (!flags.empty() && unread == flags && output.width == kUnknown)
    return {flags, "the columns of yes and no that the model does not read"};

  const Candidates possible = leaving_the_width(table, free, all, input);
  const Candidates varying =
      those(possible, [](const Candidate& one) { return !one.is_constant(); });
  Candidates found = varying.empty() ? varying : contenders_among(varying);
  // Classes in the last column are likely labels, even if a feature too many is left then.
  const Candidate& end = all.back();
  if (!end.numeric && end.column != possible.back().column && end.fits() && end.fits_exactly())
    found.push_back(end);
  // Columns that say yes or no are numbers to the input, and between those the last one wins.
  const auto is_end = [&](const Candidate& one) { return one.column == end.column; };
  if (!end.numeric && end.fits_exactly() && std::ranges::any_of(found, is_end)) {
    Columns rest = usable_columns(table, free, input)[0];
    std::erase(rest, end.column);
    if (!input.takes_text && table.width(rest) == input.width)
      std::erase_if(
          found, [&](const Candidate& one) { return !is_end(one) && table.is_yes_no(one.column); });
  }
  if (std::ranges::any_of(found, &Candidate::names_classes))
    std::erase_if(found, [](const Candidate& one) { return !one.names_classes(); });
  // Its place does not make one such column likelier than the others.
  if (!feeds_numbers && std::ranges::any_of(found, is_flag)) fail_between(table, unread);
  if (found.size() > 1) fail_between(table, columns_of(found));
  // Examples of one class have a constant label, which nothing tells from a constant feature.
  const Candidate& last = possible.back();
  const bool weak = found.empty() || (found[0].numeric && found[0].takes_values());
  if ((varying.empty() && found.empty()) ||
      (weak && last.is_constant() && (!last.numeric || last.are_indices()) &&
       (found.empty() || std::ssize(free) - 1 == input.width))) {
    refuse_constant_labels(table, last.column);
  }
  if (!found.empty()) {
    const bool by_position = found[0].numeric && found[0].column == varying.back().column;
    return {{found[0].column},
            by_position ? "the last column that fits the model" : "the column that fits the model"};
  }
  // Nothing fits. The labels' own check then says what is wrong with the likeliest column.
  const Candidates texts = those(varying, [](const Candidate& one) { return !one.numeric; });
  const Candidate& likeliest = texts.size() == 1 && texts[0].repeats() ? texts[0] : varying.back();
  if (!likeliest.repeats() && likeliest.column != end.column) {
    fail("{}: none of the columns {} fits the model as its labels; name them with {}", table.path(),
         data::quoted_list(table.names_of(pool)), option("label"));
  }
  return {{likeliest.column},
          likeliest.column == end.column ? "the last column" : "the likeliest column"};
}

}  // namespace pullback::analysis
