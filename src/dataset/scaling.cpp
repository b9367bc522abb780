#include "dataset/scaling.h"

#include <algorithm>
#include <unordered_set>

#include "dataset/one_hot.h"
#include "graph/access.h"
#include "platform/mapped_file.h"
#include "tensor/elements.h"
#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

using data::Json;

/// The greatest power of ten that is at most `x`, which is positive.
double magnitude(double x) { return std::pow(10, std::floor(std::log10(x))); }

/// A table of scalings is put together as members, since `Json::set` searches all that are there.
Json unless_empty(Json::Members scaling) {
  return scaling.empty() ? Json() : Json(std::move(scaling));
}

bool has_statistics(const ir::Module& module, const std::string& kind) {
  const Json known = stored_preprocessing(module)["scale"];
  return (!known.is_null() && known.text() == kind) || !folded_scaling(module).inputs.empty();
}

/// Whether labels with these statistics are more likely classes than values.
bool look_like_classes(const DatasetBuilder& builder, const ColumnStatistics& statistics) {
  const std::vector<ColumnStatistics::Column>& columns = statistics.columns();
  const bool binary = std::ranges::all_of(
      columns, [](const auto& column) { return column.least >= 0 && column.most <= 1; });
  const std::optional<Dims> output =
      builder.outputs.size() == 1 ? builder.outputs[0]->type.shape : std::nullopt;
  const bool one_score = output && !output->empty() && product(output->sub(1)) == 1;
  return statistics.are_integers() &&
         (binary || (columns.size() == 1 && (builder.options.new_classes || !one_score)));
}

Json fitted(const DatasetBuilder& builder, const std::vector<TableColumns>& groups) {
  const std::optional<bool> scale_labels = builder.options.scale_labels;
  Json::Members members;
  for (const TableColumns& group : groups) {
    if (group.input != nullptr ? !is_float(group.input->type.dtype) : scale_labels == false)
      continue;
    ColumnStatistics statistics(group.names.size());
    group.rows.scan([&](const Array& rows, int64_t /*first*/) { statistics.add(rows); });
    if (group.input == nullptr && !scale_labels && look_like_classes(builder, statistics)) continue;
    const ColumnScaling scaling = without_one_hot(statistics.scaling(builder.options.scale),
                                                  group.names, builder.examples.preprocessing);
    for (size_t i = 0; i < group.names.size(); ++i) {
      members.emplace_back(group.names[i], Json::object({{"offset", scaling.offsets[i]},
                                                         {"scale", scaling.scales[i]}}));
    }
  }
  return unless_empty(std::move(members));
}

/// The entries of `given` under this table's spelling of their columns.
Json with_table_names(const data::Table& table, const std::vector<TableColumns>& groups,
                      const Json& given) {
  std::unordered_set<std::string> features;
  for (const TableColumns& group : groups) features.insert(group.names.begin(), group.names.end());
  Json::Members scaling;
  for (const auto& [name, entry] : given.members())
    scaling.emplace_back(features.contains(name) ? name : table.names()[table.at(name)], entry);
  return unless_empty(std::move(scaling));
}

/// The scaling that the model remembers, under the names of the columns that now take the places
/// of those that it was trained on.
Json remembered_scaling(const DatasetBuilder& builder, const std::vector<TableColumns>& groups) {
  const Json& known = builder.remembered;
  if (known["scaling"].is_null()) return {};
  Json::Members members;
  const auto add = [&](const std::vector<std::string>& stored, const TableColumns* group) {
    const ColumnScaling scaling = scaling_of(known["scaling"], stored);
    const bool stands_in = group != nullptr && group->names.size() == stored.size();
    for (size_t i = 0; i < scaling.scales.size(); ++i) {
      if (scaling.offsets[i] == 0 && scaling.scales[i] == 1) continue;
      members.emplace_back(
          stands_in ? group->names[i] : stored[i],
          Json::object({{"offset", scaling.offsets[i]}, {"scale", scaling.scales[i]}}));
    }
  };
  const auto group_of = [&](const ir::Value* input) {
    const bool is_only = std::ranges::count(groups, input, &TableColumns::input) == 1;
    return is_only ? &*std::ranges::find(groups, input, &TableColumns::input) : nullptr;
  };
  for (const Json& entry : known["features"].list()) {
    if (const ir::Value* input = builder.module.find(entry["input"].text()))
      add(entry["columns"].texts(), group_of(input));
  }
  // A new head's targets have nothing to do with the old ones.
  const std::vector<LabelInfo> labels = stored_labels(builder.options.new_classes ? Json() : known);
  for (const LabelInfo& info : labels)
    add(info.columns, labels.size() == 1 ? group_of(nullptr) : nullptr);
  return unless_empty(std::move(members));
}

Json scaling_for(const DatasetBuilder& builder, const data::Table& table,
                 const std::vector<TableColumns>& groups) {
  const std::string& kind = builder.options.scale;
  // A model goes on with the statistics that it was trained with.
  if (kind.empty() || (is_fitted(kind) && has_statistics(builder.module, kind)))
    return remembered_scaling(builder, groups);
  Json scaling;
  if (kind == "none") return scaling;
  data::located(is_fitted(kind) ? table.path() : kind, [&] {
    scaling = is_fitted(kind)
                  ? fitted(builder, groups)
                  : with_table_names(table, groups,
                                     Json::parse(platform::MappedFile::open(kind)->bytes()));
    check_scaling(scaling);
  });
  return scaling;
}

}  // namespace

void refuse_fitting(const ir::Module& module, const std::string& kind) {
  if (!is_fitted(kind) || has_statistics(module, kind)) return;
  fail(
      "{}: it remembers no {} scaling, and one fitted to these rows would differ from that of its "
      "training; give {} a JSON file with the training's offsets and scales",
      module.label, kind, option("scale"));
}

void ColumnStatistics::add(const Array& rows) {
  const Array block = clone(rows, DType::kFloat64);
  size_t index = 0;
  for (const double x : elements(block)) {
    Column& column = columns_[index];
    index = (index + 1) % columns_.size();
    if (std::isnan(x)) continue;
    const double step = x - column.mean;
    column.mean += step / static_cast<double>(++column.count);
    column.squares += step * (x - column.mean);
    column.least = std::min(column.least, x);
    column.most = std::max(column.most, x);
    integers_ &= x == std::trunc(x);
  }
}

double ColumnStatistics::deviation(const Column& column) {
  return std::sqrt(column.squares / static_cast<double>(column.count));
}

ColumnScaling ColumnStatistics::scaling(std::string_view kind, bool exact) const {
  ColumnScaling result;
  for (const Column& column : columns_) {
    double offset = column.mean;
    double scale = deviation(column);
    if (column.count == 0) {
      scale = 1;
    } else if (exact) {
      if (kind == "minmax")
        std::tie(offset, scale) = std::pair(column.least, column.most - column.least);
      if (scale == 0) scale = 1;
    } else if (column.least == column.most) {
      // The mean is every row's value, so only its first digit is kept.
      scale = offset == 0 ? 1 : magnitude(std::abs(offset));
      offset = std::round(offset / scale) * scale;
    } else if (kind == "minmax") {
      // Each end is one row's value, so both are rounded outwards.
      const double unit = magnitude(column.most - column.least) / 10;
      const double low = std::floor(column.least / unit);
      offset = low * unit;
      scale = (std::ceil(column.most / unit) - low) * unit;
    }
    result.offsets.push_back(offset);
    result.scales.push_back(scale);
  }
  return result;
}

ColumnScaling without_one_hot(ColumnScaling scaling, const std::vector<std::string>& features,
                              const Json& preprocessing) {
  std::unordered_set<std::string> plain;
  for (const OneHotColumn& column : stored_one_hot(preprocessing)) {
    for (std::string& name : column.feature_names()) plain.insert(std::move(name));
  }
  for (size_t i = 0; i < features.size(); ++i) {
    if (plain.contains(features[i]))
      std::tie(scaling.offsets[i], scaling.scales[i]) = std::pair(0, 1);
  }
  return scaling;
}

Json choose_scaling(DatasetBuilder& builder, const data::Table& table,
                    const std::vector<TableColumns>& groups) {
  for (const TableColumns& group : groups) {
    if (group.input != nullptr && is_float(group.input->type.dtype))
      builder.examples.float_columns.emplace_back(builder.name_of(group.input), group.names);
  }
  Json scaling = scaling_for(builder, table, groups);
  if (scaling.is_null()) return scaling;
  Json& preprocessing = builder.examples.preprocessing;
  // Any other choice is a file's path, which is not stored with the model.
  if (is_fitted(builder.options.scale)) preprocessing.set("scale", builder.options.scale);
  if (builder.options.scale.empty()) preprocessing.set("scale", builder.remembered["scale"]);
  preprocessing.set("scaling", scaling);
  constexpr size_t kMostNoted = 12;
  for (const auto& [name, entry] :
       std::span(scaling.members()).first(std::min(kMostNoted, scaling.members().size()))) {
    builder.note(fmt::format("\"{}\" becomes (x - {:.6g}) / {:.6g}", name, entry["offset"].number(),
                             entry["scale"].number()));
  }
  return scaling;
}

TableStatistics::TableStatistics(const Dataset& data) {
  const Examples& examples = examples_of(data);
  for (const auto& [input, columns] : examples.float_columns) inputs.emplace(input, columns.size());
  for (const LabelInfo& info : examples.labels)
    labels.emplace_back(info.row_shape.size() == 1 ? info.row_shape[0] : 1);
  DataLoader batches(examples, {.batch_size = examples.slow ? 32 : 1024});
  while (const std::optional<Batch> batch = batches.next()) {
    for (const auto& [name, feed] : batch->feeds) {
      if (const auto found = inputs.find(std::get<std::string>(name)); found != inputs.end())
        found->second.add(ir::array_of(feed));
    }
    for (size_t i = 0; i < labels.size(); ++i) labels[i].add(ir::array_of(batch->labels[i]));
  }
}

Dataset scaled(const Dataset& data, const std::map<std::string, ColumnScaling>& inputs,
               const std::vector<ColumnScaling>& labels, const std::string& description) {
  Examples examples = examples_of(data);
  examples.preprocessing.set("scale", description);
  for (size_t i = 0; i < labels.size(); ++i) {
    if (labels[i].empty()) continue;
    LabelInfo& info = examples.labels[i];
    info.scaling = labels[i];
    info.whole = info.distributions = false;
    for (auto& extreme : info.extremes) extreme.second = labels[i].apply(extreme.second);
  }
  examples.read = [inputs, labels, read = examples.read](Indices rows, auto seed) {
    Batch batch = read(rows, seed);
    for (auto& [name, feed] : batch.feeds) {
      if (const auto found = inputs.find(std::get<std::string>(name)); found != inputs.end())
        feed = ir::wrap(clone(found->second.apply(ir::array_of(feed)), feed.dtype()));
    }
    for (size_t i = 0; i < labels.size(); ++i) {
      if (!labels[i].empty())
        batch.labels[i] = ir::wrap(labels[i].apply(ir::array_of(batch.labels[i])));
    }
    return batch;
  };
  return DatasetAccess::make(std::move(examples));
}

std::string output_name(ir::Module& module, const ir::Value* value) {
  const ir::Values outputs = module.outputs();
  const auto found = std::ranges::find(outputs, value);
  if (found == outputs.end()) return "";
  // An export calls it the same.
  if (module.name_of(value).empty())
    module.bind(fmt::format("output_{}", found - outputs.begin()), value);
  return module.name_of(value);
}

}  // namespace pullback::dataset
