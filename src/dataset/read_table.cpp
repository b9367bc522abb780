// A table as a data set: which columns are what.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "data/numbers.h"
#include "data/table.h"
#include "dataset/builder.h"
#include "dataset/scaling.h"
#include "dataset/text_feeds.h"
#include "graph/describe.h"
#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

using data::Json;
using Columns = std::vector<size_t>;

/// Columns that become one array.
struct ColumnGroup {
  std::string value;  ///< The input or output, if it is named.
  Columns columns;
  data::NumberWriter numbers = {};
  data::RowReader rows = {};
  /// For labels that are text: those seen so far, and where in `names` each is.
  bool named = false;
  std::vector<std::string> names = {};
  std::unordered_map<std::string, int64_t> positions = {};
  data::RowWriter classes = {};
};

/// If there is one value, how many numbers an example of it has; otherwise `kUnknown`.
int64_t width_of_only(const ir::Values& values) {
  const std::optional<Dims>& shape = values.size() == 1 ? values[0]->type.shape : std::nullopt;
  return shape && !shape->empty() ? product(shape->sub(1)) : kUnknown;
}

class TableReader {
 public:
  TableReader(DatasetBuilder& builder, data::Table& table)
      : builder_(builder), options_(builder.options), table_(table) {}

  void read() {
    choose_others();
    for (const std::string& spec : options_.features) add_features(parse(spec));
    if (options_.labelled) choose_labels();
    if (features_.empty() && (!text_ || !builder_.unfed_inputs().empty())) choose_features();
    read_rows();
    add_to_builder();
  }

 private:
  [[nodiscard]] std::vector<std::string> names_of(const Columns& columns) const {
    std::vector<std::string> names;
    for (const size_t column : columns) names.push_back(table_.names()[column]);
    return names;
  }

  [[nodiscard]] std::string list(const Columns& columns) const {
    return data::quoted_list(names_of(columns));
  }

  ColumnGroup claim(std::string value, const std::vector<std::string>& names) {
    ColumnGroup group{std::move(value)};
    for (const std::string& name : names) group.columns.push_back(table_.at(name));
    used_.insert(group.columns.begin(), group.columns.end());
    return group;
  }

  ColumnGroup claim_at(const Columns& columns) {
    used_.insert(columns.begin(), columns.end());
    return {"", columns};
  }

  ColumnGroup parse(const std::string& spec) {
    if (table_.find(spec)) return claim("", {spec});
    const auto [value, names] = split_assignment(spec);
    return claim(value, table_.find(names) ? std::vector{names} : data::split(names, ','));
  }

  /// Columns that name no input are all for the same one, as in a list of single columns.
  void add_features(ColumnGroup group) {
    if (features_.empty() || features_.back().value != group.value)
      return features_.push_back(std::move(group));
    Columns& columns = features_.back().columns;
    columns.insert(columns.end(), group.columns.begin(), group.columns.end());
  }

  [[nodiscard]] Columns unused() const {
    Columns columns = table_.data_columns();
    std::erase_if(columns, [&](size_t i) { return used_.contains(i); });
    return columns;
  }

  /// Whether the table has any of the columns that the model remembers.
  [[nodiscard]] bool knows(const Json& columns) const {
    return table_.has_header() && std::ranges::any_of(columns.list(), [&](const Json& name) {
             return table_.find(name.text()).has_value();
           });
  }

  void choose_others() {
    for (const std::string& spec : options_.drop) parse(spec);
    if (!options_.mask.empty()) mask_ = claim("", {options_.mask});
    const Json& known = builder_.remembered["text"]["column"];
    const std::string column =
        options_.text.empty() && !known.is_null() ? known.text() : options_.text;
    if (column.empty()) return;
    text_column_ = claim("", {column}).columns[0];
    text_.emplace(builder_, table_.names()[text_column_]);
  }

  void choose_labels() {
    for (const std::string& spec : options_.labels) labels_.push_back(parse(spec));
    for (const Json& known : builder_.remembered["labels"].list()) {
      if (!options_.labels.empty() || !knows(known["columns"])) break;
      labels_.push_back(
          claim(options_.new_classes ? "" : known["output"].text(), known["columns"].texts()));
    }
    if (labels_.empty()) labels_.push_back(claim_at(unless_features(guess_labels())));
    for (size_t i = 0; i < labels_.size(); ++i) {
      ColumnGroup& group = labels_[i];
      builder_.note(fmt::format("labels: {}", list(group.columns)));
      group.named = group.columns.size() == 1 && !table_.is_numeric(group.columns[0]);
      // If the class names are numerals, a label is a name and not an index.
      const std::vector<std::string> classes = builder_.known_classes(i);
      group.named |= group.columns.size() == 1 && !classes.empty() &&
                     std::ranges::all_of(classes, [](const std::string& name) {
                       return data::parse_numeral(name).has_value();
                     });
    }
  }

  /// A guess that falls on one of the model's features means that the table lacks the labels.
  [[nodiscard]] Columns unless_features(Columns guess) const {
    if (!table_.has_header() || options_.new_classes || !features_.empty()) return guess;
    for (const Json& entry : builder_.remembered["features"].list()) {
      for (const std::string& name : entry["columns"].texts()) {
        if (table_.find(name) != guess[0]) continue;
        fail(
            "{}: no column holds labels, since \"{}\" is one of the model's features; name them "
            "with {}",
            table_.path(), name, option("label"));
      }
    }
    return guess;
  }

  [[nodiscard]] Columns guess_labels() const {
    const Columns left = unused();
    if (left.empty()) fail("{}: no column is left for the labels", table_.path());
    for (const char* usual : {"label", "labels", "target", "class", "y"}) {
      const std::optional<size_t> column = table_.find(usual);
      // A "y" beside an "x" and a "z" is a coordinate.
      const bool coordinate =
          usual == std::string_view("y") && table_.find("x") && column != left.back();
      if (column && !coordinate && std::ranges::find(left, *column) != left.end()) return {*column};
    }
    Columns words = left;
    std::erase_if(words, [&](size_t column) { return !table_.is_words(column); });
    if (words.size() == 1) return words;
    const int64_t inputs = width_of_only(builder_.unfed_inputs());
    const int64_t outputs = width_of_only(builder_.outputs);
    const bool exact = inputs > 0 && outputs > 0 && inputs + outputs == std::ssize(left);
    return {left.end() - (exact ? outputs : 1), left.end()};
  }

  void choose_features() {
    const Json::List& known = builder_.remembered["features"].list();
    if (options_.drop.empty() && !known.empty() && knows(known[0]["columns"])) {
      for (const Json& entry : known) {
        features_.push_back(claim(entry["input"].text(), entry["columns"].texts()));
      }
      return;
    }
    if (!builder_.remembered["scaling"].is_null() && options_.scale.empty()) {
      fail(
          "{}: the model was trained on the scaled columns {}, which this table does not name; "
          "name them, or choose with {}",
          table_.path(),
          data::quoted_list(known.empty() ? std::vector<std::string>()
                                          : known[0]["columns"].texts()),
          option("scale"));
    }
    features_.push_back(claim_at(unused()));
    if (features_[0].columns.empty()) fail("{}: no column is left for the input", table_.path());
  }

  void read_cells(ColumnGroup& group) {
    if (group.named) {
      const auto [entry, added] =
          group.positions.emplace(table_.text(group.columns[0]), group.names.size());
      if (added) group.names.push_back(entry->first);
      return group.classes.append(&entry->second, sizeof(int64_t));
    }
    for (const size_t column : group.columns) group.numbers.append(table_.number(column));
  }

  void read_rows() {
    std::vector<ColumnGroup*> groups;
    for (ColumnGroup& group : features_) groups.push_back(&group);
    for (ColumnGroup& group : labels_) groups.push_back(&group);
    if (mask_) groups.push_back(&*mask_);
    data::RowWriter lines;
    int64_t count = 0;
    for (; table_.next(); ++count) {
      const int64_t line = table_.line();
      lines.append(&line, sizeof(line));
      for (ColumnGroup* group : groups) read_cells(*group);
      if (text_) text_->add(table_.text(text_column_));
    }
    builder_.count(count, table_.path());
    for (ColumnGroup* group : groups) {
      const int64_t width = std::ssize(group->columns);
      const Dims shape = width == 1 ? Dims{count} : Dims{count, width};
      group->rows =
          group->named ? group->classes.finish(DType::kInt64, shape) : group->numbers.finish(shape);
    }
    builder_.examples.name = [path = table_.path(),
                              numbers = lines.finish(DType::kInt64, {count})](int64_t row) {
      return fmt::format("{}:{}", path, numbers.gather({&row, 1}).as<int64_t>()[0]);
    };
  }

  [[nodiscard]] const ir::Value* input_of(const ColumnGroup& group) const {
    if (!group.value.empty()) return builder_.module.at(group.value);
    return builder_.only_input(
        fmt::format("give the columns of each with {} as INPUT=COLUMNS, or use {}",
                    option("features"), option("text")));
  }

  void add_to_builder() {
    for (const std::string& note : table_.notes) builder_.note(table_.path() + ": " + note);
    if (text_) text_->finish();
    std::vector<TableColumns> numeric;
    for (const ColumnGroup& group : features_)
      numeric.push_back({input_of(group), names_of(group.columns), group.rows});
    for (const ColumnGroup& group : labels_) {
      if (!group.named) numeric.push_back({nullptr, names_of(group.columns), group.rows});
    }
    const Json scaling = choose_scaling(builder_, table_, numeric);
    Json& preprocessing = builder_.examples.preprocessing;
    Json::List features;
    for (const ColumnGroup& group : features_) {
      const ir::Value* input = input_of(group);
      const std::vector<std::string> names = names_of(group.columns);
      const ColumnScaling scaled = scaling_of(scaling, names);
      builder_.add_feed(input, group.rows,
                        fmt::format("{}: columns {}", table_.path(), list(group.columns)), scaled);
      builder_.note(fmt::format("input {}: {}, {}", describe(input), list(group.columns),
                                scaled.empty() ? "not scaled" : "scaled"));
      features.push_back(Json::object({{"input", builder_.name_of(input)}, {"columns", names}}));
    }
    for (const ColumnGroup& group : labels_) {
      const std::vector<std::string> names = names_of(group.columns);
      const LabelInfo info{
          group.value, names, {}, group.named ? ColumnScaling() : scaling_of(scaling, names)};
      group.named ? builder_.add_named_labels(group.rows, group.names, info)
                  : builder_.add_labels(group.rows, info);
    }
    if (mask_) builder_.add_mask(mask_->rows);
    if (const Columns left = unused(); !left.empty()) builder_.note("left out: " + list(left));

    if (table_.has_header() || !scaling.is_null()) preprocessing.set("features", features);
  }

  DatasetBuilder& builder_;
  const DataOptions& options_;
  data::Table& table_;
  std::unordered_set<size_t> used_;
  std::vector<ColumnGroup> features_;
  std::vector<ColumnGroup> labels_;
  std::optional<ColumnGroup> mask_;
  std::optional<TextFeeds> text_;
  size_t text_column_ = 0;
};

}  // namespace

void read_table(DatasetBuilder& builder, data::Table& table) { TableReader(builder, table).read(); }

}  // namespace pullback::dataset
