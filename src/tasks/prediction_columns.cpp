#include "tasks/prediction_columns.h"

#include <algorithm>

#include "analysis/queries.h"
#include "dataset/preprocessing.h"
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
                                           const analysis::Head& head) {
  const Array wide = clone(scores, DType::kFloat64);
  const int64_t width = product(scores.shape.sub(1));
  std::vector<std::string> names;
  for (int64_t row = 0; row < scores.shape[0]; ++row) {
    const std::span values(wide.as<double>() + row * width, width);
    size_t index = std::ranges::max_element(values) - values.begin();
    if (width == 1) index = values[0] > (head.kind == analysis::Head::kSigmoid ? 0.5 : 0);
    if (head.argmax) index = static_cast<size_t>(values[0]);
    names.push_back(index < classes.size() ? classes[index] : std::to_string(index));
  }
  return names;
}

}  // namespace

void interpret(Results& results, ir::Module& module, const std::vector<std::string>& classes,
               bool unscale) {
  std::vector<dataset::LabelInfo> labels =
      dataset::stored_labels(dataset::stored_preprocessing(module));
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
      if (value == nullptr || module.find(name) != value || array.rank() == 0 || array.size() == 0)
        continue;
      const analysis::Head head = analysis::head_of(ir::wrap(value));
      if (!info.classes.empty() && has_one_class_a_row(array, head)) {
        results.leading.emplace_back(info.columns.empty() ? "class" : info.columns[0],
                                     predicted_classes(array, info.classes, head));
      }
      results.headings[i] = info.classes.empty() ? info.columns : info.classes;
      if (unscale && !info.scaling.empty())
        results.arrays[i].second = ir::wrap(clone(info.scaling.undo(array), array.dtype));
    }
  }
}

}  // namespace pullback::tasks
