#pragma once

#include <memory>
#include <string>
#include <utility>

#include "dataset/examples.h"
#include "pullback/evaluation.h"

namespace pullback::eval {

/// Accumulates metrics that need whole examples, such as a sentence's entities. They take the
/// place of `Metrics`, which sees one label at a time.
class ExampleMetrics {
 public:
  /// Those for the labels of objective `index`; null if the ordinary ones serve.
  static std::unique_ptr<ExampleMetrics> make(const dataset::Examples& examples, size_t index);
  virtual ~ExampleMetrics() = default;

  /// Takes a batch's `LossGraph::predictions`, `expected` and `counted`, which may be undefined.
  virtual void add(const Array& predictions, const Array& labels, const Array& weights) = 0;
  /// The label and the prediction of an example in the last batch, for the list of the worst.
  [[nodiscard]] virtual std::pair<std::string, std::string> describe(int64_t row) const = 0;
  virtual void finish(Evaluation& evaluation) = 0;
};

}  // namespace pullback::eval
