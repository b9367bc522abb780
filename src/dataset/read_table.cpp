// A table as a data set: its cells become the arrays that the roles of its columns ask for.
#include "analysis/categories.h"
#include "analysis/classes.h"
#include "analysis/label_column.h"
#include "dataset/cell_writer.h"
#include "dataset/column_roles.h"
#include "dataset/labels.h"
#include "dataset/scaling.h"
#include "graph/access.h"
#include "graph/describe.h"
#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

using data::Columns;
using data::Json;

class TableReader {
 public:
  TableReader(DatasetBuilder& builder, data::Table& table)
      : builder_(builder), table_(table), roles_(choose_column_roles(builder, table)) {
    for (const ColumnRoles::Feature& feature : roles_.features) {
      if (feature.input->type.dtype == DType::kString) {
        features_.emplace_back(feature.columns,
                               analysis::categories_of(feature.input, builder.outputs));
      } else {
        features_.emplace_back(CellWriter::kNumbers, feature.columns);
      }
    }
    for (const ColumnRoles::Label& label : roles_.labels) {
      labels_.emplace_back(kind_of(label), label.columns);
      builder_.note(fmt::format("labels: {}{}{}", list(label.columns),
                                label.source.empty() ? "" : ", ", label.source));
    }
    if (roles_.mask) masks_.emplace_back(CellWriter::kNumbers, Columns{*roles_.mask});
    for (const size_t column : builder.options.labelled ? Columns() : roles_.others)
      others_.emplace_back(CellWriter::kStrings, Columns{column});
  }

  void read() {
    // A row's labels go with it, so only predictions depend on where the rows are.
    if (builder_.options.labelled) table_.gaps = data::Table::kSkip;
    read_rows();
    for (const std::string& note : table_.notes) builder_.note(table_.path() + ": " + note);
    for (const auto& reader : roles_.readers) reader->finish();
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
    if (label.columns.size() > 1) return CellWriter::kNumbers;
    const size_t column = label.columns[0];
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

  void read_rows() {
    std::vector<CellWriter*> writers;
    for (std::vector<CellWriter>* group : {&features_, &labels_, &masks_, &others_}) {
      for (CellWriter& writer : *group) writers.push_back(&writer);
    }
    data::RowWriter lines;
    int64_t count = 0;
    for (; table_.next(); ++count) {
      const int64_t line = table_.line();
      lines.append(&line, sizeof(line));
      for (CellWriter* writer : writers) writer->read(table_);
      for (const auto& reader : roles_.readers) reader->read(table_);
    }
    builder_.count(count, table_.path());
    for (CellWriter* writer : writers) writer->finish(table_, count);
    builder_.examples.name = [prefix = table_.place_prefix(),
                              numbers = lines.finish(DType::kInt64, {count})](int64_t row) {
      return fmt::format("{}{}", prefix, numbers.gather({&row, 1}).as<int64_t>()[0]);
    };
  }

  [[nodiscard]] std::vector<TableColumns> numeric_columns() const {
    std::vector<TableColumns> numeric;
    for (size_t i = 0; i < features_.size(); ++i) {
      if (features_[i].kind == CellWriter::kStrings) continue;
      numeric.push_back({roles_.features[i].input, roles_.features[i].names, features_[i].rows});
    }
    for (size_t i = 0; i < labels_.size(); ++i) {
      if (labels_[i].kind != CellWriter::kNames)
        numeric.push_back({nullptr, roles_.labels[i].names, labels_[i].rows});
    }
    return numeric;
  }

  void add_features(const Json& scaling) {
    Json::List entries;
    Columns namesakes;
    for (size_t i = 0; i < features_.size(); ++i) {
      const auto& [input, columns, names] = roles_.features[i];
      const ColumnScaling scaled = scaling_of(scaling, names);
      builder_.add_feed(input, features_[i].rows,
                        fmt::format("{}: columns {}", table_.path(), list(columns)), scaled);
      entries.push_back(Json::object({{"input", builder_.name_of(input)}, {"columns", names}}));
      if (features_.size() > 1 && names == std::vector{builder_.name_of(input)}) {
        namesakes.push_back(columns[0]);
        continue;
      }
      builder_.note(fmt::format("input {}: {}{}", describe(input), list(columns),
                                scaled.empty() ? "" : ", scaled"));
    }
    if (!namesakes.empty()) builder_.note("the inputs of these names: " + list(namesakes));
    if (table_.has_header() || !scaling.is_null() || !builder_.remembered["features"].is_null())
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
    for (size_t i = 0; i < others_.size(); ++i) {
      builder_.examples.other_columns.emplace_back(table_.names()[roles_.others[i]],
                                                   ir::wrap(others_[i].rows.all()));
    }
  }

  DatasetBuilder& builder_;
  data::Table& table_;
  const ColumnRoles roles_;
  std::vector<CellWriter> features_;
  std::vector<CellWriter> labels_;
  std::vector<CellWriter> masks_;
  std::vector<CellWriter> others_;
};

}  // namespace

void read_table(DatasetBuilder& builder, data::Table& table) { TableReader(builder, table).read(); }

}  // namespace pullback::dataset
