#include "dataset/feature_writer.h"

#include <algorithm>
#include <cmath>

#include "analysis/categories.h"
#include "analysis/real_values.h"
#include "dataset/scaling.h"
#include "graph/describe.h"
#include "tensor/elements.h"
#include "tensor/fail.h"

namespace pullback::dataset {

Missing missing_rule(const DatasetBuilder& builder) {
  const data::Json& stored = builder.remembered["missing"];
  const std::string& name = builder.options.missing.empty() && !stored.is_null()
                                ? stored.text()
                                : builder.options.missing;
  if (name.empty()) return Missing::kRefuse;
  if (name != "mean" && name != "drop")
    fail("{} is \"mean\" or \"drop\", not \"{}\"", option("missing"), name);
  return name == "mean" ? Missing::kMean : Missing::kDrop;
}

FeatureWriter::FeatureWriter(const DatasetBuilder& builder, const data::Table& table,
                             const ColumnRoles& roles, const ColumnRoles::Feature& feature)
    : feature_(feature),
      missing_(missing_rule(builder)),
      takes_gaps_(missing_ != Missing::kRefuse ||
                  analysis::fills_gaps(feature.input, builder.outputs)) {
  std::set<std::string> known;
  for (const std::string& name : builder.remembered["yes_no"].texts())
    known.insert(data::fold_case(name));
  for (const size_t column : feature.columns) {
    if (const auto coding = roles.one_hot.find(column); coding != roles.one_hot.end()) {
      encoders_.try_emplace(column, column, coding->second, missing_ == Missing::kDrop);
    } else if (table.is_yes_no(column) || known.contains(data::fold_case(table.names()[column]))) {
      yes_no.insert(column);
    }
  }
  for (const data::Json& entry : builder.remembered["features"].list()) {
    if (builder.module.find(entry["input"].text()) == feature.input &&
        entry["means"].list().size() == feature.names.size()) {
      means = entry["means"].numbers();
    }
  }
}

bool FeatureWriter::lacks_a_value(const data::Table& table) const {
  return std::ranges::any_of(feature_.columns, [&](size_t column) {
    const auto encoder = encoders_.find(column);
    return encoder != encoders_.end() ? encoder->second.is_missing(table)
                                      : table.lacks_number(column);
  });
}

void FeatureWriter::count_cells(const data::Table& table, CellCounts& counts) const {
  for (const size_t column : feature_.columns) {
    if (counts.values > 0) return;
    const auto encoder = encoders_.find(column);
    if (encoder == encoders_.end()) {
      ++(takes_gaps_ && table.lacks_number(column) ? counts.missing : counts.values);
    } else if (encoder->second.is_missing(table)) {
      ++counts.missing;
    } else {
      ++(encoder->second.position(table) ? counts.values : counts.unknown);
    }
  }
}

void FeatureWriter::read_number(data::Table& table, size_t column) {
  const data::Numeral numeral = table.number(column);
  if (numeral.value != 0 && numeral.value != 1 && yes_no.contains(column))
    table.fail_at(column, fmt::format("\"{:.60}\" is neither yes nor no", table.text(column)));
  numbers_.append(numeral);
}

void FeatureWriter::read(data::Table& table, bool is_example) {
  ++count_;
  for (const size_t column : feature_.columns) {
    if (const auto encoder = encoders_.find(column); encoder != encoders_.end()) {
      const std::optional<int64_t> hot = is_example ? encoder->second.feature(table) : std::nullopt;
      for (int64_t i = 0; i < encoder->second.width(); ++i) numbers_.append({i == hot ? 1.0 : 0.0});
    } else if (takes_gaps_ && table.lacks_number(column)) {
      ++gaps_;
      for (int64_t i = product(table.list_shape(column)); i > 0; --i) numbers_.append({NAN});
    } else if (table.list_shape(column).empty()) {
      read_number(table, column);
    } else {
      list_.clear();
      table.append_list(column, list_);
      for (const data::Numeral& numeral : list_) numbers_.append(numeral);
    }
  }
}

void FeatureWriter::skip(data::Table& table) const {
  for (const size_t column : feature_.columns) {
    if (!encoders_.contains(column) && table.numeral(column)) table.number(column);
  }
}

void FeatureWriter::find_means(DatasetBuilder& builder, const data::Table& table) {
  ColumnStatistics statistics(feature_.names.size());
  rows.scan([&](const Array& block, int64_t /*first*/) { statistics.add(block); });
  for (const ColumnStatistics::Column& column : statistics.columns()) {
    if (column.count == 0 && missing_ == Missing::kMean) {
      fail("{}: the column \"{}\" has no numbers, and so no mean; {} leaves it out", table.path(),
           feature_.names[means.size()], option("drop"));
    }
    const DType dtype = analysis::real_value(feature_.input)->type.dtype;
    means.push_back(is_float(dtype) ? column.mean : std::round(column.mean));
  }
  if (builder.options.test && missing_ == Missing::kMean && gaps_ > 0)
    builder.note("the model remembers no means of its training data, so they are this table's");
}

void FeatureWriter::fill_gaps() {
  data::RowWriter filled;
  rows.scan([&](const Array& block, int64_t /*first*/) {
    const std::span values(block.as<double>(), block.size());
    for (size_t i = 0; i < values.size(); ++i) {
      if (std::isnan(values[i])) values[i] = means[i % means.size()];
    }
    filled.append(block.data, block.byte_size());
  });
  rows = filled.finish(DType::kFloat64, rows.shape);
}

void FeatureWriter::finish(DatasetBuilder& builder, const data::Table& table) {
  const int64_t width = std::ssize(feature_.names);
  const bool is_one_cell = feature_.columns.size() == 1 && encoders_.empty();
  rows = numbers_.finish(
      join({count_}, is_one_cell ? table.list_shape(feature_.columns[0]) : Dims{width}));
  for (const auto& entry : encoders_) entry.second.report(builder);
  if (missing_ == Missing::kRefuse) {
    if (gaps_ > 0)
      builder.note(fmt::format("{} missing cells go to {} as NaN, which the model fills in", gaps_,
                               describe(feature_.input)));
    return;
  }
  if (means.empty()) find_means(builder, table);
  if (gaps_ == 0) return;
  fill_gaps();
  if (missing_ == Missing::kMean)
    builder.note(fmt::format("{}: {} missing cells get their column's mean", table.path(), gaps_));
}

}  // namespace pullback::dataset
