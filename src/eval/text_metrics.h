#pragma once

#include "eval/example_metrics.h"

namespace pullback::eval {

/// How often a first text is nearest to its own second text: retrieval_accuracy and mrr.
std::unique_ptr<ExampleMetrics> retrieval_metrics();

/// Spearman's and Pearson's correlation between the cosines of pairs and their scores.
std::unique_ptr<ExampleMetrics> similarity_metrics();

/// The accuracy of words' tags, and the precision, recall and F1 of whole entities, as seqeval
/// computes them. Null unless the `names` of the tags mark entities, as "B-PER", "I-PER" and "O"
/// do.
std::unique_ptr<ExampleMetrics> entity_metrics(const std::vector<std::string>& names);

/// Spearman's correlation, of up to 2^22 pairs of numbers. With more it is NaN.
class RankCorrelation {
 public:
  /// Leaves out those whose weight is 0. `weights` may be undefined.
  void add(const Array& predictions, const Array& labels, const Array& weights);
  [[nodiscard]] double spearman() const;

 private:
  std::vector<double> predictions_;
  std::vector<double> labels_;
};

}  // namespace pullback::eval
