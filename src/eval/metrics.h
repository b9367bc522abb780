#pragma once

#include <memory>
#include <span>

#include "eval/criterion.h"
#include "pullback/evaluation.h"

namespace pullback::eval {

/// Accumulates the metrics of one output, one row at a time.
class Metrics {
 public:
  /// For rows of `width` predictions: probabilities of classes, probabilities of yes, or values.
  static std::unique_ptr<Metrics> make(TaskType task, size_t width, int64_t top_k);
  virtual ~Metrics() = default;

  /// The labels are one class, or else as many as the predictions. Where `weights` is not empty
  /// and holds zero, a label does not count.
  virtual void add(std::span<const double> predictions, std::span<const double> labels,
                   std::span<const double> weights) = 0;
  /// Adds the metrics to `evaluation`. Classes and targets without a name get their index as one.
  virtual void finish(Evaluation& evaluation) = 0;

  /// `add` for each row of arrays of any type. `weights` may be undefined.
  void add_all(const Array& predictions, const Array& labels, const Array& weights);

  size_t width = 0;
  /// False if an example has several rows.
  bool rows_are_examples = true;
};

}  // namespace pullback::eval
