#include "tasks/prediction_columns.h"

#include <algorithm>
#include <cstdlib>

#include "analysis/queries.h"
#include "analysis/scores.h"
#include "dataset/labels.h"
#include "graph/access.h"

namespace pullback::tasks {
namespace {

/// Whether each row makes one choice, rather than one for each pixel or token.
bool has_one_class_a_row(const Array& scores, const analysis::Head& head) {
  const Dims row = scores.shape.sub(1);
  return product(row) == 1 || (!head.argmax && row.contains(product(row)));
}

/// The name of each row's class: that of its largest score. A single number is a binary score or an
/// index.
std::vector<std::string> predicted_classes(const Array& scores,
                                           const std::vector<std::string>& classes,
                                           const Tensor& output, const analysis::Head& head) {
  const Array wide = clone(scores, DType::kFloat64);
  const int64_t width = product(scores.shape.sub(1));
  const double threshold = width == 1 && analysis::scores_of(output).value.activated ? 0.5 : 0;
  std::vector<std::string> names;
  for (int64_t row = 0; row < scores.shape[0]; ++row) {
    const std::span values(wide.as<double>() + row * width, width);
    size_t index = std::ranges::max_element(values) - values.begin();
    if (width == 1) index = values[0] > threshold;
    if (head.reversed) index = 1 - index;
    if (head.argmax) index = static_cast<size_t>(values[0]);
    names.push_back(index < classes.size() ? classes[index] : std::to_string(index));
  }
  return names;
}

/// Integers or truth values if that is what all the classes are, so that they equal the labels.
Tensor class_column(const std::vector<std::string>& names,
                    const std::vector<std::string>& classes) {
  const auto number = [](const std::string& name) {
    return name == "true" ? 1 : std::strtoll(name.c_str(), nullptr, 10);
  };
  const auto is_integer = [&](const std::string& name) {
    return std::to_string(number(name)) == name;
  };
  const bool truth = classes == std::vector<std::string>{"false", "true"};
  const Dims shape{std::ssize(names)};
  if (!truth && !std::ranges::all_of(classes, is_integer))
    return ir::wrap(Array::from_strings(names, shape));
  std::vector<int64_t> values;
  std::ranges::transform(names, std::back_inserter(values), number);
  return ir::wrap(clone(Array::from(values.data(), DType::kInt64, shape),
                        truth ? DType::kBool : DType::kInt64));
}

}  // namespace

void interpret(Results& results, ir::Module& module, const std::vector<std::string>& classes,
               bool unscale) {
  std::vector<dataset::LabelInfo> labels = dataset::known_labels(module);
  if (!classes.empty()) {
    labels.resize(std::max<size_t>(labels.size(), 1));
    labels[0].classes = classes;
  }
  results.headings.resize(results.arrays.size());
  for (size_t i = 0; i < results.arrays.size(); ++i) {
    const std::string& name = results.arrays[i].first;
    const Array array = ir::array_of(results.arrays[i].second);
    for (const dataset::LabelInfo& info : labels) {
      const ir::Value* value = dataset::output_for(module, info);
      const ir::Value* named = module.find(name);
      if (value == nullptr || named == nullptr || array.rank() == 0 || array.size() == 0 ||
          ir::value_of(analysis::unzipped(ir::wrap(named))) != value) {
        continue;
      }
      const analysis::Head head = analysis::head_of(ir::wrap(value));
      if (!info.classes.empty() && has_one_class_a_row(array, head)) {
        results.leading.emplace_back(
            info.columns.empty() ? "class" : info.columns[0],
            class_column(predicted_classes(array, info.classes, ir::wrap(value), head),
                         info.classes));
      }
      results.headings[i] = info.classes.empty() ? info.columns : info.classes;
      if (unscale && !info.scaling.empty())
        results.arrays[i].second = ir::wrap(clone(info.scaling.undo(array), array.dtype));
    }
  }
}

}  // namespace pullback::tasks
