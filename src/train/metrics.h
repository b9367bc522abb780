#pragma once

#include <memory>
#include <span>

#include "pullback/evaluation.h"
#include "train/criterion.h"

namespace pullback::train {

struct Examples;

/// Adds predictions up into measures, one row at a time.
class Scorer {
 public:
  /// For rows of `width` predictions: probabilities of classes, probabilities of yes, or values.
  static std::unique_ptr<Scorer> make(Task task, size_t width, int64_t top_k);
  virtual ~Scorer() = default;

  /// The labels are one class, or else as many as the predictions. Where `weights` is not empty
  /// and holds zero, a label does not count.
  virtual void add(std::span<const double> predictions, std::span<const double> labels,
                   std::span<const double> weights) = 0;
  /// Adds its measures, and names by position whatever has no name yet.
  virtual void finish(Evaluation& evaluation) = 0;

  /// `add` for each row of arrays of any type. `weights` may be undefined.
  void add_all(const Array& predictions, const Array& labels, const Array& weights);

  size_t width = 0;
  /// False if an example has several rows.
  bool rows_are_examples = true;
};

/// `evaluate`, with criteria that may have been used before.
std::vector<Evaluation> evaluate(const std::shared_ptr<ir::Module>& module,
                                 std::vector<Criterion>& criteria, const Examples& examples,
                                 const EvaluateOptions& options);

/// The weighted sum of the objectives' losses.
double total_loss(const std::vector<Criterion>& criteria, const std::vector<Evaluation>& results);

}  // namespace pullback::train
