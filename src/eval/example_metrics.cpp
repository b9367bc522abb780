#include "eval/example_metrics.h"

namespace pullback::eval {

std::unique_ptr<ExampleMetrics> ExampleMetrics::make(const dataset::Examples& examples,
                                                     size_t index) {
  if (index >= examples.labels.size()) return nullptr;
  const dataset::LabelInfo& info = examples.labels[index];
  switch (info.kind) {
    default:
      return nullptr;
  }
}

}  // namespace pullback::eval
