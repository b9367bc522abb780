// A table as a data set: its cells become the arrays that the roles of its columns ask for.
#include "analysis/categories.h"
#include "analysis/classes.h"
#include "analysis/label_column.h"
#include "dataset/cell_writer.h"
#include "dataset/column_roles.h"
#include "dataset/feature_writer.h"
#include "dataset/labels.h"
#include "dataset/scaling.h"
#include "graph/access.h"
#include "graph/describe.h"
#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

using data::Columns;
using data::Json;

/// The cells of a table in memory, in their own type again. Integers with gaps stay text.
Array with_type(const Array& cells, std::optional<DType> dtype) {
  if (!dtype) return cells;
  data::NumberWriter numbers;
  for (const std::string& cell : cells.to_strings()) {
    const std::optional<data::Numeral> numeral = data::parse_numeral(cell, '.');
    if (!numeral && !is_float(*dtype)) return cells;
    const double infinity = cell.starts_with('-') ? -INFINITY : INFINITY;
    numbers.append(numeral.value_or(data::Numeral{data::is_infinity(cell) ? infinity : NAN}));
  }
  return clone(numbers.finish(cells.shape).all(), *dtype);
}

class TableReader {
 public:
  TableReader(DatasetBuilder& builder, data::Table& table)
      : builder_(builder),
        table_(table),
        missing_(missing_rule(builder)),
        roles_(choose_column_roles(builder, table)) {
    for (const ColumnRoles::Feature& feature : roles_.features) {
      if (feature.input->type.dtype == DType::kString) {
        strings_.try_emplace(&feature, feature.columns,
                             analysis::categories_of(feature.input, builder.outputs));
      } else {
        numbers_.try_emplace(&feature, builder, table, roles_, feature);
      }
    }
    for (const ColumnRoles::Label& label : roles_.labels) {
      const std::vector<std::string> known = builder.known_classes(labels_.size());
      labels_.emplace_back(kind_of(label), label.columns);
      labels_.back().expect_classes(known, table.is_yes_no(label.columns[0]));
      builder_.note(fmt::format("labels: {}{}{}", list(label.columns),
                                label.source.empty() ? "" : ", ", label.source));
    }
    if (roles_.mask) masks_.emplace_back(CellWriter::kNumbers, Columns{*roles_.mask});
    for (const size_t column : builder.options.labelled ? Columns() : roles_.others)
      others_.emplace_back(CellWriter::kStrings, Columns{column});
  }

  void read() {
    // A row's labels go with it, so only predictions depend on where the rows are.
    if (missing_ != Missing::kRefuse) table_.gaps = data::Table::kKeep;
    if (builder_.options.labelled) table_.gaps = data::Table::kSkip;
    read_rows();
    for (const std::string& note : table_.notes) builder_.note(table_.path() + ": " + note);
    for (const auto& reader : roles_.readers) reader->finish();
    remember_codings();
    const Json scaling = choose_scaling(builder_, table_, numeric_columns());
    add_features(scaling);
    add_labels(scaling);
    for (const auto& reader : roles_.readers) reader->complete();
    for (const CellWriter& mask : masks_) builder_.add_mask(mask.rows);
    add_others();
  }

 private:
  [[nodiscard]] std::string list(const Columns& columns) const {
    return data::quoted_list(table_.names_of(columns));
  }

  [[nodiscard]] CellWriter::Kind kind_of(const ColumnRoles::Label& label) const {
    const size_t column = label.columns[0];
    if (label.columns.size() > 1 || !table_.list_shape(column).empty()) return CellWriter::kNumbers;
    if (table_.is_yes_no(column)) return CellWriter::kNames;
    if (table_.is_numeric(column)) return CellWriter::kCodes;
    // For one value, many texts with digits are amounts, as "$12" is, and the error should say so.
    std::set<std::string> amounts;
    for (const data::Row& row : table_.sample()) {
      if (column < row.size() && row[column].find_first_of("0123456789") != std::string::npos)
        amounts.insert(row[column]);
    }
    const ir::Value* output = objective_output(builder_, labels_.size(), label.output);
    const bool one_value =
        !builder_.options.new_classes && output != nullptr && analysis::class_count(output) == 1;
    return one_value && amounts.size() > 2 ? CellWriter::kNumbers : CellWriter::kNames;
  }

  /// Whether the row says nothing to the model, as a footer does, whose text may lie in a column of
  /// categories. Where the model reads only one text, an empty one is a value.
  [[nodiscard]] bool lacks_all_features() const {
    CellCounts counts;
    for (const auto& entry : numbers_) entry.second.count_cells(table_, counts);
    for (const auto& entry : strings_) entry.second.count_cells(table_, counts);
    if (counts.values > 0 || counts.missing == 0) return false;
    if (numbers_.empty() && counts.missing + counts.unknown < 2) return false;
    const auto is_empty = [&](size_t column) {
      return data::trim(table_.verbatim(column)).empty();
    };
    return std::ranges::all_of(roles_.readers, [&](const std::unique_ptr<ColumnReader>& reader) {
      return std::ranges::all_of(reader->columns, is_empty);
    });
  }

  /// Whether the row has no use, by the rule for missing values. No mean stands in for a label.
  [[nodiscard]] bool is_incomplete() const {
    if (missing_ == Missing::kRefuse) return false;
    const bool drops = missing_ == Missing::kDrop;
    const auto lacks = [&](const auto& writer) { return writer.lacks_a_value(table_); };
    const auto lacks_a_cell = [&](const std::unique_ptr<ColumnReader>& reader) {
      const auto is_empty = [&](size_t column) { return table_.verbatim(column).empty(); };
      return (drops || reader->gives_labels) && std::ranges::any_of(reader->columns, is_empty);
    };
    const auto feature_lacks = [&](const auto& entry) { return lacks(entry.second); };
    return std::ranges::any_of(labels_, lacks) || std::ranges::any_of(masks_, lacks) ||
           (builder_.options.labelled && std::ranges::any_of(roles_.readers, lacks_a_cell)) ||
           (drops && (std::ranges::any_of(numbers_, feature_lacks) ||
                      std::ranges::any_of(strings_, feature_lacks)));
  }

  void require_labels() const {
    for (const ColumnRoles::Label& label : roles_.labels) {
      for (const size_t column : label.columns) {
        if (table_.lacks_number(column) && data::trim(table_.verbatim(column)).empty())
          table_.fail_at(column, fmt::format("the cell is empty; {} drops rows without a label",
                                             option("missing")));
      }
    }
  }

  void read_rows() {
    std::vector<CellWriter*> writers;
    for (auto& entry : strings_) writers.push_back(&entry.second);
    for (std::vector<CellWriter>* group : {&labels_, &masks_, &others_}) {
      for (CellWriter& writer : *group) writers.push_back(&writer);
    }
    data::RowWriter lines;
    int64_t count = 0;
    int64_t incomplete = 0;
    int64_t featureless = 0;
    std::string first_incomplete;
    while (table_.next()) {
      const bool is_featureless = lacks_all_features();
      featureless += is_featureless ? 1 : 0;
      const bool is_example = !is_featureless && !is_incomplete();
      if (!is_example) {
        if (incomplete++ == 0) first_incomplete = table_.place();
        if (builder_.options.labelled) {
          for (const auto& entry : numbers_) entry.second.skip(table_);
          continue;
        }
        builder_.examples.incomplete_rows.push_back(count);
      }
      const int64_t line = table_.line();
      lines.append(&line, sizeof(line));
      for (auto& entry : numbers_) entry.second.read(table_, is_example);
      require_labels();
      for (CellWriter* writer : writers) writer->read(table_);
      for (const auto& reader : roles_.readers) reader->read(table_);
      ++count;
    }
    if (incomplete > 0) {
      if (count == 0 && missing_ != Missing::kDrop) {
        fail("{}: every row lacks its label{}", table_.path(),
             featureless > 0 ? " or all of its features" : "");
      }
      if (count == 0)
        fail("{}: every row lacks a value; {} leaves out a column", table_.path(), option("drop"));
      builder_.note(fmt::format("{} of the rows lack a value and {}, such as {}", incomplete,
                                builder_.options.labelled ? "are left out" : "get no prediction",
                                first_incomplete));
    }
    builder_.count(count, table_.path());
    for (auto& entry : numbers_) entry.second.finish(builder_, table_);
    for (CellWriter* writer : writers) writer->finish(table_, count);
    builder_.examples.name = [prefix = table_.place_prefix(),
                              numbers = lines.finish(DType::kInt64, {count})](int64_t row) {
      return fmt::format("{}{}", prefix, numbers.gather({&row, 1}).as<int64_t>()[0]);
    };
  }

  void remember_codings() {
    Json& preprocessing = builder_.examples.preprocessing;
    if (Json one_hot = one_hot_json(builder_.remembered, roles_.one_hot); !one_hot.is_null())
      preprocessing.set("one_hot", std::move(one_hot));
    if (missing_ != Missing::kRefuse)
      preprocessing.set("missing", missing_ == Missing::kMean ? "mean" : "drop");
    Columns yes_no;
    for (const auto& [feature, writer] : numbers_)
      yes_no.insert(yes_no.end(), writer.yes_no.begin(), writer.yes_no.end());
    if (!yes_no.empty()) {
      preprocessing.set("yes_no", table_.names_of(yes_no));
      builder_.note("yes is 1 and no is 0 in " + list(yes_no));
    }
  }

  [[nodiscard]] std::vector<TableColumns> numeric_columns() const {
    std::vector<TableColumns> numeric;
    for (const auto& [feature, writer] : numbers_)
      numeric.push_back({feature->input, feature->names, writer.rows});
    for (size_t i = 0; i < labels_.size(); ++i) {
      if (labels_[i].kind != CellWriter::kNames)
        numeric.push_back({nullptr, roles_.labels[i].names, labels_[i].rows});
    }
    return numeric;
  }

  void add_strings(const ColumnRoles::Feature& feature, const std::string& what) {
    const int64_t width = std::ssize(feature.columns);
    const Dims shape = example_shape(feature.input, width == 1 ? Dims() : Dims{width}, what);
    const auto cells = strings_.at(&feature).strings();
    builder_.add(
        {feature.input},
        [=, name = builder_.name_of(feature.input)](Indices rows, auto /*seed*/, Batch& batch) {
          batch.feeds.emplace_back(name,
                                   ir::wrap(cells(rows).reshaped(join({std::ssize(rows)}, shape))));
        },
        [=](Indices rows) {
          return width == 1 ? cells(rows) : cells(rows).reshaped({std::ssize(rows), width});
        });
  }

  void add_features(const Json& scaling) {
    Json::List entries;
    Columns namesakes;
    for (const ColumnRoles::Feature& feature : roles_.features) {
      const auto& [input, columns, names] = feature;
      const ColumnScaling scaled = scaling_of(scaling, names);
      const std::string what = fmt::format("{}: columns {}", table_.path(), list(columns));
      entries.push_back(Json::object({{"input", builder_.name_of(input)}, {"columns", names}}));
      if (const auto writer = numbers_.find(&feature); writer != numbers_.end()) {
        builder_.add_feed(input, writer->second.rows, what, scaled);
        if (!writer->second.means.empty()) entries.back().set("means", writer->second.means);
      } else if (scaled.empty()) {
        add_strings(feature, what);
      } else {
        fail("{}: scaled numbers cannot feed the input {}, which takes text", what,
             describe(input));
      }
      if (roles_.features.size() > 1 && names == std::vector{builder_.name_of(input)}) {
        namesakes.push_back(columns[0]);
        continue;
      }
      builder_.note(fmt::format("input {}: {}{}", describe(input),
                                roles_.one_hot.empty() ? list(columns) : data::quoted_list(names),
                                scaled.empty() ? "" : ", scaled"));
    }
    if (!namesakes.empty()) builder_.note("the inputs of these names: " + list(namesakes));
    const bool has_codings = !roles_.one_hot.empty() || missing_ != Missing::kRefuse;
    if (table_.has_header() || has_codings || !scaling.is_null() ||
        !builder_.remembered["features"].is_null())
      builder_.examples.preprocessing.set("features", entries);
  }

  /// "0", "1" and so on if a column holds indices of classes, so that predictions get that column.
  [[nodiscard]] std::vector<std::string> numbered_classes(size_t index,
                                                          const LabelInfo& info) const {
    const DataOptions& options = builder_.options;
    if (!info.whole || !info.row_shape.empty() || !info.scaling.empty() || options.new_classes ||
        options.labels_are_classes == false) {
      return {};
    }
    const ir::Value* output = objective_output(builder_, index, info.output);
    const int64_t count = output != nullptr ? analysis::class_count(output) : 0;
    std::vector<std::string> classes;
    if (count < 2 || info.least < 0 || info.most >= static_cast<double>(count)) return classes;
    for (int64_t i = 0; i < count; ++i) classes.push_back(std::to_string(i));
    return classes;
  }

  void add_labels(const Json& scaling) {
    for (size_t i = 0; i < labels_.size(); ++i) {
      const ColumnRoles::Label& label = roles_.labels[i];
      const CellWriter& cells = labels_[i];
      if (cells.kind == CellWriter::kNames) {
        builder_.add_named_labels(cells.rows, cells.names, {label.output, label.names});
      } else {
        builder_.add_labels(cells.rows,
                            {label.output, label.names, {}, scaling_of(scaling, label.names)});
      }
      LabelInfo& info = builder_.examples.labels.back();
      if (info.classes.empty()) info.classes = numbered_classes(i, info);
      if (builder_.known_classes(i).empty()) cells.respell(info.classes);
      // The choice was made from the start of the file alone.
      if (label.inferred && info.least == info.most &&
          builder_.examples.size >= analysis::kFewestConstantRows) {
        analysis::refuse_constant_labels(table_, label.columns[0]);
      }
    }
  }

  void add_others() {
    if (roles_.others.empty()) return;
    if (others_.empty()) return builder_.note("left out: " + list(roles_.others));
    builder_.note("not read by the model: " + list(roles_.others));
    const std::vector<int64_t> rows = iota(others_[0].rows.shape[0]).to_vector();
    for (size_t i = 0; i < others_.size(); ++i) {
      const size_t column = roles_.others[i];
      builder_.examples.other_columns.emplace_back(
          table_.names()[column],
          ir::wrap(with_type(others_[i].strings()(rows), table_.dtype(column))));
    }
  }

  DatasetBuilder& builder_;
  data::Table& table_;
  const Missing missing_;
  const ColumnRoles roles_;
  /// For the inputs of numbers and of text. The keys point into `roles_`, and so are in order.
  std::map<const ColumnRoles::Feature*, FeatureWriter> numbers_;
  std::map<const ColumnRoles::Feature*, CellWriter> strings_;
  std::vector<CellWriter> labels_;
  std::vector<CellWriter> masks_;
  std::vector<CellWriter> others_;
};

}  // namespace

void read_table(DatasetBuilder& builder, data::Table& table) { TableReader(builder, table).read(); }

}  // namespace pullback::dataset
