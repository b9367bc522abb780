// The labels of a data set, and the classes that they stand for.
#include <algorithm>
#include <cmath>

#include "data/text.h"
#include "dataset/builder.h"
#include "graph/access.h"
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

/// Sorts by value if all are numbers, so that "10" follows "9".
void sort_names(std::vector<std::string>& names) {
  const bool numbers = std::ranges::all_of(names, [](const std::string& name) {
    return name.find_first_not_of("0123456789") == std::string::npos;
  });
  std::ranges::sort(names, [&](const std::string& a, const std::string& b) {
    return numbers && a.size() != b.size() ? a.size() < b.size() : a < b;
  });
}

}  // namespace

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
  info.classes = known_classes(examples.labels.size());
  const ColumnScaling scaling = info.scaling;
  add_label_part(rows, std::move(info),
                 [scaling](const Array& x) { return scaling.empty() ? x : scaling.apply(x); });
}

void DatasetBuilder::add_named_labels(const data::RowReader& rows,
                                      const std::vector<std::string>& names, LabelInfo info) {
  info.classes = known_classes(examples.labels.size());
  if (info.classes.empty()) {
    info.classes = names;
    sort_names(info.classes);
    note(
        fmt::format("the classes are taken to be, from 0 on: {}", data::quoted_list(info.classes)));
  }
  std::map<std::string_view, int64_t> indices;
  for (const std::string& name : info.classes) {
    if (!indices.emplace(name, indices.size()).second)
      fail("the class \"{}\" is named twice", name);
  }
  std::map<std::string, std::string> spellings;
  for (const std::string& name : info.classes) {
    const auto [first, added] = spellings.emplace(data::fold_case(name), name);
    if (!added) note(fmt::format("\"{}\" and \"{}\" count as two classes", first->second, name));
  }
  std::vector<int64_t> order;
  for (const std::string& name : names)
    order.push_back(indices.contains(name) ? indices[name] : -1);
  rows.scan([&](const Array& block, int64_t first) {
    for (int64_t i = 0; i < block.size(); ++i) {
      const int64_t seen = block.as<int64_t>()[i];
      if (order[seen] >= 0) continue;
      fail("{}: \"{}\" is not one of the classes, which are {}",
           examples.name(first + i * block.shape[0] / block.size()), names[seen],
           data::quoted_list(info.classes));
    }
  });
  add_label_part(rows, std::move(info), [order](Array labels) {
    for (int64_t& label : std::span(labels.as<int64_t>(), labels.size())) label = order[label];
    return labels;
  });
}

}  // namespace pullback::dataset
