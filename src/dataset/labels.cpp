#include "dataset/labels.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "analysis/classes.h"
#include "analysis/queries.h"
#include "analysis/scores.h"
#include "data/text.h"
#include "dataset/classes.h"
#include "formats/companions.h"
#include "graph/access.h"
#include "graph/all_ops.h"
#include "graph/builder.h"
#include "graph/describe.h"
#include "tensor/elements.h"
#include "tensor/exact.h"
#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

/// Fills in `info` except for its extremes. Returns the rows of the least and greatest label.
std::array<int64_t, 2> scan_labels(const data::RowReader& rows, LabelInfo& info,
                                   const std::function<Array(Array)>& change,
                                   const Examples& examples) {
  info.row_shape = rows.shape.sub(1);
  const int64_t width = product(info.row_shape);
  std::array<int64_t, 2> extremes{};
  info.least = INFINITY;
  info.most = -INFINITY;
  rows.scan([&](const Array& block, int64_t first) {
    const Array values = clone(change(block), DType::kFloat64);
    double sum = 0;
    for (int64_t i = 0; i < values.size(); ++i) {
      const double value = values.as<double>()[i];
      const int64_t row = first + i / width;
      if (!std::isfinite(value)) fail("{}: the label is {}", examples.name(row), value);
      info.whole &= is_safe_integer(value);
      if (value < info.least) extremes[0] = row;
      if (value > info.most) extremes[1] = row;
      info.least = std::min(info.least, value);
      info.most = std::max(info.most, value);
      sum += value;
      if ((i + 1) % width == 0) info.distributions &= std::abs(std::exchange(sum, 0) - 1) < 1e-3;
    }
  });
  info.distributions &= info.least >= 0 && width > 1;
  return extremes;
}

/// The different labels in order, if all are whole numbers and few enough to be classes.
std::optional<std::vector<int64_t>> distinct_codes(const data::RowReader& rows) {
  constexpr size_t kMostClasses = size_t{1} << 20;
  std::set<int64_t> codes;
  bool possible = true;
  rows.scan([&](const Array& block, int64_t /*first*/) {
    if (!possible) return;
    const Array values = clone(block, DType::kFloat64);
    double previous = NAN;
    for (const double value : elements(values)) {
      if (std::exchange(previous, value) == value) continue;
      possible = is_safe_integer(value) && codes.size() < kMostClasses;
      if (!possible) return;
      codes.insert(static_cast<int64_t>(value));
    }
  });
  if (!possible || codes.empty()) return std::nullopt;
  return std::vector(codes.begin(), codes.end());
}

/// Without the label that the loss ignores, unless that is the index of one of `count` classes.
std::vector<int64_t> without_ignored(std::vector<int64_t> codes, const DataOptions& options,
                                     int64_t count) {
  const std::optional<int64_t> ignored = options.ignore_index;
  if (ignored && (*ignored < 0 || *ignored >= count) && codes.size() > 1)
    std::erase(codes, *ignored);
  return codes;
}

Names names_of(const std::vector<int64_t>& codes) {
  Names names;
  for (const int64_t code : codes) names.push_back(std::to_string(code));
  return names;
}

/// Whether sorted codes count up from `first`, with few gaps.
bool count_from(int64_t first, const std::vector<int64_t>& codes) {
  return codes.front() == first && 4 * std::ssize(codes) >= 3 * (codes.back() - first + 1);
}

/// What is known of the output that an objective's labels are for.
struct LabelledOutput {
  const ir::Value* value = nullptr;  ///< Null for a new head, or if it is in doubt.
  int64_t scores = kUnknown;
  /// The classes that the user or the model names.
  Names classes = {};
  /// Where the model's own are from.
  std::string source = {};
};

/// Whether the labels have the axes of an output but one, as a class for each token or pixel has.
bool lack_one_axis(const data::RowReader& rows, const ir::Value* output) {
  return output->type.shape && output->type.shape->size() == rows.shape.size() + 1;
}

/// The number of scores for each label.
int64_t count_scores(ir::Module& module, const ir::Value* output, const data::RowReader& rows) {
  const int64_t count = analysis::class_count(output);
  if (count != kUnknown || rows.shape.size() < 2 || !lack_one_axis(rows, output)) return count;
  const ir::Scope temporary(ir::temporary_nodes(module));
  const analysis::Scores scores = analysis::scores_of(ir::wrap(output)).value;
  const Array shaped = Array::zeros(DType::kInt64, {}).broadcast(rows.shape);
  return scores.values.has_rank() ? scores.values.dim(class_axis(scores, shaped)) : kUnknown;
}

LabelledOutput labelled_output(const DatasetBuilder& builder, const LabelInfo& info,
                               const data::RowReader& rows) {
  const size_t index = builder.examples.labels.size();
  LabelledOutput output{.classes = builder.known_classes(index)};
  if (!builder.options.new_classes) output.value = objective_output(builder, index, info.output);
  if (output.value == nullptr) return output;
  output.scores = count_scores(builder.module, output.value, rows);
  if (!output.classes.empty()) return output;
  if (const auto own = analysis::class_names(builder.module, output.value)) {
    output.classes = own->value;
    output.source = own->source;
  }
  return output;
}

bool is_sigmoid(ir::Module& module, const ir::Value* output) {
  const ir::Scope temporary(ir::temporary_nodes(module));
  return analysis::head_of(ir::wrap(output)).kind == analysis::Head::kSigmoid;
}

/// Whether each number of the labels may choose among the scores of an output.
bool may_be_classes(const DatasetBuilder& builder, const LabelledOutput& output,
                    const data::RowReader& rows) {
  if (builder.options.labels_are_classes == false || rows.shape.empty()) return false;
  if (product(rows.shape.sub(1)) == 1)
    return builder.options.new_classes ? are_new_classes(builder, rows) : true;
  return output.value != nullptr && lack_one_axis(rows, output.value) && output.scores != 1;
}

/// The classes of whole numbers; nothing if they are to be taken as they are.
std::optional<ClassCoding> code_numbers(const DatasetBuilder& builder, const LabelledOutput& output,
                                        const std::vector<int64_t>& codes) {
  const Names labels = names_of(codes);
  if (!output.classes.empty()) return code_by_names(labels, output.classes);
  if (builder.options.new_classes) {
    const bool indices = count_from(0, codes);
    return indices ? code_by_count(labels, codes.back() + 1) : code_by_sorting(labels);
  }
  if (output.scores == 1) {
    if (as_indices(labels, 2)) return code_by_count(labels, 2);
    const bool binary =
        builder.options.labels_are_classes == true || is_sigmoid(builder.module, output.value);
    return binary && codes.size() == 2 ? std::optional(code_by_sorting(labels)) : std::nullopt;
  }
  if (std::ssize(codes) != output.scores || as_indices(labels, output.scores)) return std::nullopt;
  return code_by_sorting(labels);
}

ClassCoding code_names(const DatasetBuilder& builder, const LabelledOutput& output,
                       const Names& labels) {
  if (!output.classes.empty()) return code_by_names(labels, output.classes);
  if (output.value != nullptr) {
    formats::require_readable(builder.module, analysis::kClassesKey,
                              "mend it, or name the classes with " + option("classes"));
  }
  if (output.scores == kUnknown) return code_by_sorting(labels);
  const int64_t count = std::max<int64_t>(output.scores, 2);
  if (std::optional<ClassCoding> coding = code_by_count(labels, count)) return *std::move(coding);
  fail(
      "{}: the output {} has {} classes, and nothing says which of them are {}; list all in order "
      "with {}, or train with {}",
      builder.path, describe(output.value), count, data::quoted_list(labels), option("classes"),
      option("new_head"));
}

[[noreturn]] void refuse_label(const std::string& place, const std::string& label,
                               const LabelledOutput& output) {
  const std::vector<int64_t> matches = matching_classes({label}, output.classes)[0];
  if (!matches.empty()) {
    Names candidates;
    for (const int64_t i : matches)
      candidates.push_back(fmt::format("{}: {}", i, output.classes[i]));
    fail("{}: \"{}\" could be any of the classes {}; give them different names with {}", place,
         label, data::quoted_list(candidates), option("classes"));
  }
  fail(
      "{}: \"{}\" is not one of the classes, which are {}{}; check its spelling, list them in your "
      "own "
      "words with {}, or train on it with {}",
      place, label, data::quoted_list(output.classes),
      output.source.empty() ? "" : " by " + output.source, option("classes"), option("new_head"));
}

void note_classes(DatasetBuilder& builder, const LabelledOutput& output,
                  const ClassCoding& coding) {
  if (!coding.sorted) {
    if (!output.source.empty()) builder.note("the classes follow " + output.source);
    return;
  }
  builder.note(
      fmt::format("the classes are taken to be, from 0 on: {}", data::quoted_list(coding.classes)));
  std::map<std::string, std::string> spellings;
  for (const std::string& name : coding.classes) {
    const auto [first, added] = spellings.emplace(data::fold_case(name), name);
    if (!added)
      builder.note(fmt::format("\"{}\" and \"{}\" count as two classes", first->second, name));
  }
}

/// Replaces each of `codes` among the labels by its class, and leaves other labels as they are.
std::function<Array(Array)> recoder(const std::vector<int64_t>& codes,
                                    const std::vector<int64_t>& indices) {
  std::map<int64_t, int64_t> classes;
  for (size_t i = 0; i < codes.size(); ++i) classes[codes[i]] = indices[i];
  return [classes](const Array& labels) {
    Array result = clone(labels, DType::kInt64);
    for (int64_t& label : std::span(result.as<int64_t>(), result.size())) {
      if (const auto found = classes.find(label); found != classes.end()) label = found->second;
    }
    return result;
  };
}

/// The place of the first example that has this code among its labels.
std::string place_of(int64_t code, const data::RowReader& rows, const Examples& examples) {
  std::optional<int64_t> row;
  rows.scan([&](const Array& block, int64_t first) {
    if (row) return;
    const Array labels = clone(block, DType::kInt64);
    const std::span all(labels.as<int64_t>(), labels.size());
    const int64_t at = std::ranges::find(all, code) - all.begin();
    if (at < labels.size()) row = first + at / product(rows.shape.sub(1));
  });
  return examples.name(row.value_or(0));
}

/// The different numbers among the labels with their classes; nothing if they stay as they are.
std::optional<std::pair<std::vector<int64_t>, ClassCoding>> classes_of_numbers(
    const DatasetBuilder& builder, const LabelledOutput& output, const data::RowReader& rows) {
  const DataOptions& options = builder.options;
  const auto all = may_be_classes(builder, output, rows) ? distinct_codes(rows) : std::nullopt;
  if (!all) return std::nullopt;
  const int64_t count = !output.classes.empty() ? std::ssize(output.classes)
                        : options.new_classes   ? std::ssize(*all)
                                                : std::max<int64_t>(output.scores, 2);
  const std::vector<int64_t> codes = without_ignored(*all, options, count);
  const std::optional<ClassCoding> coding = code_numbers(builder, output, codes);
  if (!coding) return std::nullopt;
  if (const auto stray = std::ranges::find(coding->indices, -1); stray != coding->indices.end()) {
    // Among indices, it is for the loss to ignore or to refuse one that is out of range.
    const std::vector<int64_t> ends = {0, count - 1};
    if (code_by_names(names_of(ends), output.classes).indices == ends) return std::nullopt;
    const int64_t code = codes[stray - coding->indices.begin()];
    refuse_label(place_of(code, rows, builder.examples), std::to_string(code), output);
  }
  const int64_t ignored = options.ignore_index.value_or(-1);
  if (coding->indices != codes && ignored >= 0 && ignored < count) {
    fail("{}: the labels are not the indices of their classes, so {} cannot be {}", builder.path,
         option("ignore_index"), ignored);
  }
  return std::pair(codes, *coding);
}

/// Where each of the model's classes is among the columns, if each class has a column of its name.
std::vector<int64_t> column_order(const Names& columns, const Names& classes) {
  if (columns.size() < 2 || columns.size() != classes.size()) return {};
  std::vector<int64_t> order(columns.size(), -1);
  const auto matches = matching_classes(columns, classes);
  for (int64_t i = 0; i < std::ssize(columns); ++i) {
    if (matches[i].size() == 1) order[matches[i][0]] = i;
  }
  // Numerals are what columns without a header are called.
  const bool named = std::ranges::count(order, -1) == 0 && !as_indices(columns, INT64_MAX);
  return named ? order : std::vector<int64_t>();
}

Array reordered(const Array& rows, const std::vector<int64_t>& order) {
  Array result = Array::empty(rows.dtype, rows.shape);
  for (int64_t i = 0; i < std::ssize(order); ++i) copy(rows.at(1, order[i]), result.at(1, i));
  return result;
}

}  // namespace

const ir::Value* objective_output(const DatasetBuilder& builder, size_t index,
                                  const std::string& name) {
  if (!name.empty()) return builder.module.find(name);
  const ir::Values& outputs = builder.outputs;
  const size_t objectives = std::max(
      {size_t{1}, builder.options.labels.size(), stored_labels(builder.remembered).size()});
  // For a model with a loss of its own, `outputs` are the inputs that the loss needs.
  if (outputs.size() == objectives && index < objectives &&
      !outputs[index]->node->is(ops::kPlaceholder))
    return outputs[index];
  if (objectives > 1 || builder.module.outputs().empty()) return nullptr;
  return output_for(builder.module, {});
}

std::vector<LabelInfo> known_labels(ir::Module& module) {
  std::vector<LabelInfo> labels = stored_labels(stored_preprocessing(module));
  if (!labels.empty() || module.outputs().empty()) return labels;
  if (const auto own = analysis::class_names(module, output_for(module, {})))
    labels.push_back({.classes = own->value});
  return labels;
}

bool are_new_classes(const DatasetBuilder& builder, const data::RowReader& rows) {
  const DataOptions& options = builder.options;
  const std::optional<std::vector<int64_t>> all = distinct_codes(rows);
  if (!all || options.labels_are_classes == false) return false;
  if (options.labels_are_classes == true || !options.classes.empty()) return true;
  const std::vector<int64_t> codes = without_ignored(*all, options, std::ssize(*all));
  constexpr size_t kFewClasses = 20;
  const bool few = codes.size() <= kFewClasses;
  const bool counted = count_from(0, codes) || count_from(1, codes);
  const int64_t examples_each = rows.shape[0] / std::ssize(codes);
  if (examples_each >= 2 ? few || counted : few && counted) return true;
  const ir::Value* old_head = objective_output(builder, 0, "");
  if (examples_each < 5 || (old_head != nullptr && analysis::class_count(old_head) == 1))
    return false;
  fail(
      "{}: the labels are {} different whole numbers from {} to {}, which could be classes or "
      "values; "
      "choose cross_entropy or mse as {}",
      builder.path, codes.size(), codes.front(), codes.back(), option("loss"));
}

std::vector<std::string> DatasetBuilder::known_classes(size_t index) const {
  if (index == 0 && !options.classes.empty()) return options.classes;
  const std::vector<LabelInfo> before = stored_labels(remembered);
  if (options.new_classes || index >= before.size()) return {};
  return before[index].classes;
}

void DatasetBuilder::add_label_part(const data::RowReader& rows, LabelInfo info,
                                    const std::function<Array(Array)>& change) {
  if (rows.shape.empty() || product(rows.shape.sub(1)) == 0) {
    fail("{}: the labels are {}, not a row for each example", path, to_string(rows.shape));
  }
  count(rows.shape[0], path + ": the labels");
  const std::array<int64_t, 2> extremes = scan_labels(rows, info, change, examples);
  // One whole number for each example is a class, whatever type the file gave it.
  const bool indices = info.whole && info.scaling.empty() && product(info.row_shape) == 1;
  const auto read = [=](Indices positions) {
    const Array labels = change(rows.gather(positions));
    return indices ? clone(labels, DType::kInt64) : labels;
  };
  for (const int64_t row : extremes)
    info.extremes.emplace_back(examples.name(row), read({&row, 1}));
  const auto unscaled = [=, scaled = !info.scaling.empty()](Indices positions) {
    return scaled ? rows.gather(positions) : read(positions);
  };
  examples.labels.push_back(std::move(info));
  add(
      {},
      [read](Indices positions, auto /*seed*/, Batch& batch) {
        batch.labels.push_back(ir::wrap(read(positions)));
      },
      unscaled);
}

void DatasetBuilder::add_labels(const data::RowReader& rows, LabelInfo info) {
  const LabelledOutput output = labelled_output(*this, info, rows);
  const bool plain = info.scaling.empty();
  if (const auto coded = plain ? classes_of_numbers(*this, output, rows) : std::nullopt) {
    const auto& [codes, coding] = *coded;
    note_classes(*this, output, coding);
    info.classes = coding.classes;
    return add_label_part(rows, std::move(info), recoder(codes, coding.indices));
  }
  if (options.labels_are_classes != false) info.classes = known_classes(examples.labels.size());
  if (const std::vector<int64_t> order = column_order(info.columns, output.classes);
      plain && !order.empty()) {
    const Names columns = info.columns;
    for (size_t i = 0; i < order.size(); ++i) info.columns[i] = columns[order[i]];
    return add_label_part(rows, std::move(info),
                          [order](const Array& x) { return reordered(x, order); });
  }
  const ColumnScaling scaling = info.scaling;
  add_label_part(rows, std::move(info),
                 [scaling](const Array& x) { return scaling.empty() ? x : scaling.apply(x); });
}

void DatasetBuilder::add_named_labels(const data::RowReader& rows, const Names& names,
                                      LabelInfo info) {
  const LabelledOutput output = labelled_output(*this, info, rows);
  const ClassCoding coding = code_names(*this, output, names);
  std::vector<int64_t> positions;
  for (int64_t i = 0; i < std::ssize(names); ++i) {
    if (coding.indices[i] < 0) refuse_label(place_of(i, rows, examples), names[i], output);
    positions.push_back(i);
  }
  note_classes(*this, output, coding);
  info.classes = coding.classes;
  add_label_part(rows, std::move(info), recoder(positions, coding.indices));
}

}  // namespace pullback::dataset
