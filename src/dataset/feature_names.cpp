#include "dataset/feature_names.h"

#include <algorithm>
#include <set>

#include "graph/describe.h"
#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

/// Only the input's width can say whether missing values have features of their own.
void fit_one_hot(const data::Table& table, const ColumnRoles::Feature& feature,
                 OneHotColumns& one_hot) {
  const ir::Type& type = feature.input->type;
  data::Columns own = feature.columns;
  std::erase_if(own, [&](size_t column) { return !one_hot.contains(column); });
  if (own.empty()) return;
  if (type.dtype == DType::kString) {
    fail("{}: the input {} takes text, so \"{}\" needs no {}", table.path(),
         describe(feature.input), table.names()[own[0]], option("one_hot"));
  }
  const int64_t width = type.shape && !type.shape->empty() ? product(type.shape->sub(1)) : kUnknown;
  const int64_t count = feature_count(table, one_hot, feature.columns);
  if (width == kUnknown || width == count) return;
  if (width == count + std::ranges::count_if(own, [&](size_t i) { return one_hot[i].has_gaps; })) {
    for (const size_t column : own) one_hot[column].marks_missing = one_hot[column].has_gaps;
    return;
  }
  std::string parts;
  for (const size_t column : own) {
    parts += fmt::format("{} from \"{}\" ({}), ", one_hot[column].width(), table.names()[column],
                         data::quoted_list(one_hot[column].values));
  }
  data::Columns plain = feature.columns;
  std::erase_if(plain, [&](size_t column) { return one_hot.contains(column); });
  fail(
      "{}: the input {} takes {} numbers, but the columns give {}: {}and {} from {}; choose "
      "columns with {} or {}, or "
      "give {} the model's values as COLUMN=a,b,c",
      table.path(), describe(feature.input), width, count, parts, table.width(plain),
      plain.empty() ? "others" : data::quoted_list(table.names_of(plain)), option("features"),
      option("drop"), option("one_hot"));
}

}  // namespace

int64_t feature_count(const data::Table& table, const OneHotColumns& one_hot,
                      const data::Columns& columns) {
  int64_t count = 0;
  for (const size_t column : columns)
    count +=
        one_hot.contains(column) ? one_hot.at(column).width() : product(table.list_shape(column));
  return count;
}

std::vector<std::string> element_names(const data::Table& table, const data::Columns& columns) {
  std::vector<std::string> names;
  for (const size_t column : columns) {
    const std::string& name = table.names()[column];
    const Dims& shape = table.list_shape(column);
    for (int64_t i = 0; i < product(shape); ++i)
      names.push_back(shape.empty() ? name : fmt::format("{}[{}]", name, i));
  }
  return names;
}

void name_features(const DatasetBuilder& builder, const data::Table& table, ColumnRoles& roles) {
  std::set<size_t> fed;
  for (ColumnRoles::Feature& feature : roles.features) {
    fit_one_hot(table, feature, roles.one_hot);
    for (const size_t column : feature.columns) {
      fed.insert(column);
      if (roles.one_hot.contains(column)) {
        std::ranges::move(roles.one_hot[column].feature_names(), std::back_inserter(feature.names));
      } else if (feature.input->type.dtype == DType::kString) {
        feature.names.push_back(table.names()[column]);
      } else {
        std::ranges::move(element_names(table, {column}), std::back_inserter(feature.names));
      }
    }
  }
  for (const auto& [column, given] : given_one_hot(builder.options, table)) {
    if (!fed.contains(column))
      fail("{}: {} is for features, and \"{}\" feeds no input", table.path(), option("one_hot"),
           given.name);
  }
  std::erase_if(roles.one_hot, [&](const auto& entry) { return !fed.contains(entry.first); });
}

std::vector<std::string> source_names(const std::vector<std::string>& features,
                                      const data::Json& remembered, const data::Table& table) {
  std::map<std::string, OneHotColumn> by_first_feature;
  for (const OneHotColumn& one : stored_one_hot(remembered))
    by_first_feature[one.feature_names()[0]] = one;
  std::vector<std::string> names;
  for (size_t i = 0; i < features.size();) {
    const std::string& name = features[i];
    const auto coding = by_first_feature.find(name);
    if (coding != by_first_feature.end() &&
        (table.find(coding->second.name) || !table.find(name))) {
      names.push_back(coding->second.name);
      i += coding->second.width();
    } else if (name.ends_with("[0]") && !table.find(name)) {
      const std::string& list = names.emplace_back(name.substr(0, name.size() - 3));
      for (size_t k = 0; i < features.size() && features[i] == fmt::format("{}[{}]", list, k); ++k)
        ++i;
    } else {
      names.push_back(features[i++]);
    }
  }
  return names;
}

}  // namespace pullback::dataset
