#include "dataset/column_roles.h"

#include <algorithm>
#include <cctype>
#include <unordered_map>

#include "analysis/classes.h"
#include "analysis/label_column.h"
#include "analysis/queries.h"
#include "dataset/feature_names.h"
#include "dataset/feature_writer.h"
#include "dataset/labels.h"
#include "dataset/language_feeds.h"
#include "dataset/media_reader.h"
#include "dataset/text_feeds.h"
#include "graph/access.h"
#include "graph/builder.h"
#include "graph/describe.h"
#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

using data::Columns;
using data::Json;

/// In the order in which they choose their columns and inputs.
constexpr ColumnReaderMaker kReaderMakers[] = {
    picture_reader,
    sound_reader,
    language_reader,
    text_reader,
};

/// How many elements one example of a value has, or `kUnknown`.
int64_t width_of(const ir::Type& type) {
  return type.shape && !type.shape->empty() ? product(type.shape->sub(1)) : kUnknown;
}

/// A name without what exporters change: skl2onnx makes "width (cm)" into "width__cm_", and
/// TensorFlow appends ":0".
std::string bare_name(std::string_view name) {
  if (name.ends_with(":0")) name.remove_suffix(2);
  std::string bare = data::fold_case(name);
  std::erase_if(bare, [](unsigned char c) { return c < 0x80 && std::isalnum(c) == 0; });
  return bare;
}

class RoleChooser {
 public:
  RoleChooser(DatasetBuilder& builder, data::Table& table)
      : builder_(builder), options_(builder.options), table_(table), used_(table.names().size()) {}

  /// Whatever has a name goes first, since it narrows the choice of the rest.
  ColumnRoles choose() {
    if (table_.sample().empty()) builder_.count(0, table_.path());
    for (const std::string& spec : options_.drop) {
      for (const size_t column : parse(spec).second) dropped_.push_back(column);
    }
    if (!options_.mask.empty()) roles_.mask = claim(table_.at(options_.mask));
    add_readers();
    const bool needs_labels =
        options_.labelled && std::ranges::none_of(roles_.readers, &ColumnReader::gives_labels);
    for (const std::string& spec : needs_labels ? options_.labels : std::vector<std::string>()) {
      auto [output, columns] = parse(spec);
      roles_.labels.push_back({std::move(output), std::move(columns)});
    }
    open_ = options_.input.empty() ? builder_.unfed_inputs()
                                   : ir::Values{builder_.module.at(options_.input)};
    // The named input may be the one for the files.
    if (!roles_.readers.empty() && !open_.empty() &&
        std::ranges::count(builder_.fed_inputs(), open_[0]) > 0)
      open_ = builder_.unfed_inputs();
    take_given_features();
    choose_one_hot();
    if (options_.features.empty()) take_stored_features();
    take_inputs_by_name();
    if (needs_labels && roles_.labels.empty()) choose_labels();
    take_features_by_position();
    name_features(builder_, table_, roles_);
    adopt_stored_names();
    choose_others();
    return std::move(roles_);
  }

 private:
  size_t claim(size_t column) {
    used_[column] = true;
    return column;
  }

  Columns claim(const std::vector<std::string>& names) {
    Columns columns;
    for (const std::string& name : names) columns.push_back(claim(table_.at(name)));
    return columns;
  }

  /// "VALUE=a,b" or "a,b", unless a column has that very name.
  std::pair<std::string, Columns> parse(const std::string& spec) {
    if (table_.find(spec)) return {"", claim(std::vector{spec})};
    const auto [value, names] = split_assignment(spec);
    return {value, claim(table_.find(names) ? std::vector{names} : data::split(names, ','))};
  }

  [[nodiscard]] Columns unused() const {
    Columns columns = table_.data_columns();
    std::erase_if(columns, [&](size_t i) { return used_[i]; });
    return columns;
  }

  [[nodiscard]] bool has_all(const std::vector<std::string>& names) const {
    return std::ranges::all_of(
        names, [&](const std::string& name) { return table_.find(name).has_value(); });
  }

  void add_readers() {
    const ir::Values inputs = builder_.unfed_inputs();
    if (inputs.size() == 1 && inputs[0]->type.dtype == DType::kString) {
      // The model does its own tokenising.
      if (!options_.text.empty()) add_feature(inputs[0], claim(options_.text));
      return;
    }
    for (const ColumnReaderMaker make : kReaderMakers) {
      std::unique_ptr<ColumnReader> reader = make(builder_, table_, unused());
      if (!reader) continue;
      for (const size_t column : reader->columns) claim(column);
      roles_.readers.push_back(std::move(reader));
      if (builder_.examples.language) break;  // It has read all the text.
    }
  }

  /// More columns for the input that came last join those that it has.
  void add_feature(const ir::Value* input, const Columns& columns) {
    if (roles_.features.empty() || roles_.features.back().input != input)
      roles_.features.push_back({input, {}, {}});
    ColumnRoles::Feature& feature = roles_.features.back();
    for (const size_t column : columns) feature.columns.push_back(claim(column));
  }

  /// The model's own values stand for a column unless the options list others.
  void choose_one_hot() {
    for (OneHotColumn& known : stored_one_hot(builder_.remembered)) {
      if (const std::optional<size_t> column = table_.find(known.name))
        roles_.one_hot.emplace(*column, std::move(known));
    }
    for (auto& [column, given] : given_one_hot(options_, table_)) {
      one_hot_order_.push_back(column);
      if (!given.values.empty() || !roles_.one_hot.contains(column))
        roles_.one_hot[column] = std::move(given);
    }
    Columns required;
    if (missing_rule(builder_) == Missing::kDrop) {
      if (options_.features.empty()) required = unused();
      for (const ColumnRoles::Feature& feature : roles_.features)
        required.insert(required.end(), feature.columns.begin(), feature.columns.end());
      std::erase_if(required, [&](size_t i) {
        return !table_.is_numeric(i) && !table_.is_yes_no(i) && !roles_.one_hot.contains(i);
      });
    }
    find_values(table_, roles_.one_hot, required);
  }

  /// The columns that are left for the labels, and for the features that go by their positions.
  [[nodiscard]] Columns unused_plain() const {
    Columns columns = unused();
    std::erase_if(columns, [&](size_t i) { return roles_.one_hot.contains(i); });
    return columns;
  }

  /// The one-hot columns that have no input yet, in the order in which the options name them.
  [[nodiscard]] Columns unused_one_hot() const {
    Columns columns = one_hot_order_;
    for (const auto& entry : roles_.one_hot) {
      if (std::ranges::count(columns, entry.first) == 0) columns.push_back(entry.first);
    }
    std::erase_if(columns, [&](size_t i) { return used_[i]; });
    return columns;
  }

  /// The inputs that have no columns yet.
  [[nodiscard]] ir::Values waiting() const {
    ir::Values inputs = open_;
    for (const ColumnRoles::Feature& feature : roles_.features) std::erase(inputs, feature.input);
    return inputs;
  }

  void take_given_features() {
    for (const std::string& spec : options_.features) {
      const auto [name, columns] = parse(spec);
      add_feature(name.empty() ? builder_.only_input(fmt::format(
                                     "give the columns of each with {} as INPUT=COLUMNS",
                                     option("features")))
                               : builder_.module.at(name),
                  columns);
    }
  }

  void take_stored_features() {
    const ir::Values inputs = waiting();
    for (const Json& entry : builder_.remembered["features"].list()) {
      const ir::Value* input = builder_.module.find(entry["input"].text());
      if (std::ranges::count(inputs, input) == 0) continue;
      const std::vector<std::string> names =
          source_names(entry["columns"].texts(), builder_.remembered, table_);
      // Columns without names come in the order of the training, as an array's do.
      if (!table_.has_header() && !has_all(names)) continue;
      Columns columns;
      for (const std::string& name : names) {
        const std::optional<size_t> column = table_.find(name);
        if (!column || used_[*column]) {
          fail("{}: the model was trained on the columns {}, but \"{}\" {}; {} names others",
               table_.path(), data::quoted_list(names), name,
               column ? "has another use here"
                      : "is not among " + data::quoted_list(table_.names_of(table_.data_columns())),
               option("features"));
        }
        columns.push_back(*column);
      }
      add_feature(input, columns);
    }
  }

  /// For models with an input for each column, as skl2onnx and Keras export them.
  void take_inputs_by_name() {
    const ir::Values inputs = waiting();
    if (inputs.empty() || !table_.has_header()) return;
    std::unordered_map<std::string, Columns> alike;
    for (const size_t column : unused()) alike[bare_name(table_.names()[column])].push_back(column);
    for (const ir::Value* input : inputs) {
      const std::string name = builder_.name_of(input);
      const Columns& found = alike[bare_name(name)];
      if (found.empty()) continue;
      const std::optional<size_t> column = found.size() == 1 ? found[0] : table_.find(name);
      if (!column || used_[*column]) continue;
      const int64_t width = width_of(input->type);
      const int64_t given = feature_count(table_, roles_.one_hot, {*column});
      if (width == 1 || width == given || (width == kUnknown && (open_.size() > 1 || given > 1)))
        add_feature(input, {*column});
    }
  }

  /// The input that takes the remaining columns in their order, if any.
  [[nodiscard]] const ir::Value* positional_input() const {
    const ir::Values inputs = waiting();
    if (inputs.empty()) {
      if (!roles_.features.empty() || !roles_.readers.empty()) return nullptr;
      fail("{}: the model has no input left for this data", table_.path());
    }
    // One that is left over among inputs named after columns has lost its own.
    const bool is_lost = !roles_.features.empty() && width_of(inputs[0]->type) == 1;
    if (inputs.size() == 1 && !is_lost) return inputs[0];
    std::vector<std::string> names;
    for (const ir::Value* input : inputs) names.push_back(builder_.name_of(input));
    fail(
        "{}: no column is named after the model's input{} {}; give columns with {} as "
        "INPUT=COLUMNS, text to tokenise with {}, or a value with {}",
        table_.path(), names.size() > 1 ? "s" : "", data::quoted_list(names), option("features"),
        option("text"), option("feed"));
  }

  [[nodiscard]] analysis::InputColumns input_columns() const {
    const ir::Value* input = positional_input();
    if (input == nullptr) return {};
    const int64_t width = width_of(input->type);
    const int64_t taken = feature_count(table_, roles_.one_hot, unused_one_hot());
    return {width == kUnknown ? width : std::max<int64_t>(width - taken, 0),
            input->type.dtype == DType::kString};
  }

  [[nodiscard]] analysis::OutputColumns output_columns() const {
    const ir::Value* output = options_.new_classes ? nullptr : objective_output(builder_, 0, "");
    std::vector<std::string> classes = builder_.known_classes(0);
    if (output == nullptr) return {.classes = std::move(classes)};
    if (const auto own = analysis::class_names(builder_.module, output); own && classes.empty())
      classes = own->value;
    const ir::Scope temporary(ir::temporary_nodes(builder_.module));
    const analysis::Head head = analysis::head_of(ir::wrap(output));
    const bool classifies = head.kind != analysis::Head::kNone || head.argmax || !classes.empty();
    return {classifies ? analysis::class_count(output) : width_of(output->type), classifies,
            std::move(classes)};
  }

  void choose_labels() {
    std::vector<std::string> missing;
    for (const LabelInfo& known : stored_labels(builder_.remembered)) {
      const bool is_free = has_all(known.columns) &&
                           std::ranges::none_of(known.columns, [&](const std::string& name) {
                             return used_[table_.at(name)];
                           });
      if (is_free && !known.columns.empty()) {
        roles_.labels.push_back({options_.new_classes ? "" : known.output, claim(known.columns),
                                 "as the model remembers"});
      } else {
        missing.insert(missing.end(), known.columns.begin(), known.columns.end());
      }
    }
    if (!roles_.labels.empty() && missing.empty()) return;
    const Columns free = unused_plain();
    const bool by_name = analysis::usual_label_column(table_, free).has_value();
    // Under another name, only the names of its classes show a column to be the same labels.
    const analysis::OutputColumns output = output_columns();
    const auto names_a_class = [&](size_t column) {
      const std::vector<data::Row>& rows = table_.sample();
      return !table_.is_numeric(column) && column < rows[0].size() &&
             std::ranges::count(output.classes, rows[0][column]) > 0;
    };
    const bool needs_name = !missing.empty() && table_.has_header() && !options_.new_classes;
    if (!roles_.labels.empty() ||
        (needs_name && !by_name && std::ranges::none_of(free, names_a_class))) {
      fail("{}: no column holds labels, which the model knows as {}; name them with {}",
           table_.path(), data::quoted_list(missing), option("label"));
    }
    auto [columns, source] = analysis::label_columns(table_, free, input_columns(), output);
    for (const size_t column : columns) claim(column);
    roles_.labels.push_back({"", std::move(columns), std::move(source), !by_name});
  }

  void take_features_by_position() {
    const ir::Value* input = positional_input();
    if (input == nullptr) return;
    const analysis::InputColumns wanted = input_columns();
    const Columns one_hot = unused_one_hot();
    Columns free = unused_plain();
    if (!options_.labelled && wanted.width != kUnknown && table_.width(free) > wanted.width) {
      if (const auto label = analysis::usual_label_column(table_, free)) std::erase(free, *label);
    }
    Columns columns = analysis::feature_columns(table_, free, wanted);
    const int64_t gaps =
        std::ranges::count_if(one_hot, [&](size_t i) { return roles_.one_hot[i].has_gaps; });
    if (gaps > 0 && wanted.width >= gaps && table_.width(columns) != wanted.width)
      columns = analysis::feature_columns(table_, free, {wanted.width - gaps});
    // They come last, as `pandas.get_dummies` puts them.
    columns.insert(columns.end(), one_hot.begin(), one_hot.end());
    if (columns.empty()) fail("{}: no column is left for the input", table_.path());
    const auto is_id = [&](size_t i) {
      const std::string name = data::fold_case(table_.names()[i]);
      return name == "id" || name == "index";
    };
    if (!is_integer(input->type.dtype) && std::ranges::any_of(columns, is_id)) {
      fail(
          "{}: the input {} is {}, and the columns for it would be {}, with an id among them; "
          "choose with {} or {}",
          table_.path(), describe(input), to_string(input->type),
          data::quoted_list(table_.names_of(columns)), option("features"), option("drop"));
    }
    add_feature(input, columns);
  }

  /// Columns without names take those of the training.
  void adopt_stored_names() {
    const auto adopt = [&](std::vector<std::string>& names,
                           const std::vector<std::string>& stored) {
      if (stored.size() == names.size() && !table_.has_header() && !has_all(stored)) names = stored;
    };
    for (ColumnRoles::Feature& feature : roles_.features) {
      for (const Json& entry : builder_.remembered["features"].list()) {
        if (builder_.module.find(entry["input"].text()) == feature.input)
          adopt(feature.names, entry["columns"].texts());
      }
    }
    const std::vector<LabelInfo> stored = stored_labels(builder_.remembered);
    for (ColumnRoles::Label& label : roles_.labels) {
      label.names = table_.names_of(label.columns);
      if (options_.new_classes || stored.size() != 1 || roles_.labels.size() != 1) continue;
      adopt(label.names, stored[0].columns);
      // "label" only says what the column is for.
      const bool is_generic =
          options_.labels.empty() && label.names == std::vector<std::string>{"label"};
      if (is_generic && stored[0].columns.size() == 1) label.names = stored[0].columns;
    }
  }

  /// The true labels are not among them, since the predicted ones go by that name.
  void choose_others() {
    for (const size_t column : dropped_) used_[column] = false;
    for (const ColumnRoles::Feature& feature : roles_.features) {
      for (const size_t column : feature.columns) claim(column);
    }
    for (const LabelInfo& known :
         options_.labelled ? std::vector<LabelInfo>() : stored_labels(builder_.remembered)) {
      if (table_.has_header() && has_all(known.columns)) claim(known.columns);
    }
    roles_.others = table_.index_columns();
    std::erase_if(roles_.others, [&](size_t i) { return used_[i]; });
    for (const size_t column : unused()) roles_.others.push_back(column);
  }

  DatasetBuilder& builder_;
  const DataOptions& options_;
  data::Table& table_;
  std::vector<bool> used_;
  Columns dropped_;
  Columns one_hot_order_;
  /// The inputs that this table must feed.
  ir::Values open_;
  ColumnRoles roles_;
};

}  // namespace

ColumnRoles choose_column_roles(DatasetBuilder& builder, data::Table& table) {
  return RoleChooser(builder, table).choose();
}

}  // namespace pullback::dataset
