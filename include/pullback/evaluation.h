#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "pullback/data.h"
#include "pullback/loss.h"

namespace pullback {

/// How good an output is. A metric that the data leaves undefined is NaN.
struct Evaluation {
  struct Example {
    std::string name;  ///< Its file and line, or its position.
    std::int64_t row = 0;
    double loss = 0;
    std::string label;
    std::string prediction;
  };

  /// The ROC and precision-recall curves of one class, by falling threshold. A probability that
  /// reaches the threshold says yes. There are at most 201 points, each of them exact.
  struct Curve {
    std::vector<double> thresholds;
    std::vector<double> false_alarm_rate;
    std::vector<double> recall;
    std::vector<double> precision;
  };

  /// One of `metrics`.
  double operator[](std::string_view metric) const;

  std::int64_t examples = 0;
  /// For classes: accuracy, top_K_accuracy, precision, recall, f1, g_measure, false_alarm_rate,
  /// mcc, roc_auc, pr_auc, calibration_error, and for yes-or-no questions hamming_loss. For values:
  /// mse, rmse, mae, rse, r2 and pearson. Those also in `details` are means over the classes or
  /// targets, except that of two classes the second one counts. `evaluate` puts the loss first.
  std::vector<std::pair<std::string, double>> metrics;
  /// The classes or targets.
  std::vector<std::string> names;
  /// Metrics with a number for each of `names`.
  std::vector<std::pair<std::string, std::vector<double>>> details;
  /// How many examples of each class (the row) were taken for each class (the column).
  std::vector<std::vector<std::int64_t>> confusion;
  /// For each tenth of confidence: the number of predictions, their mean confidence and accuracy.
  std::vector<std::vector<double>> reliability;
  /// The examples with the largest losses, worst first.
  std::vector<Example> worst;
  /// One for each class; it is empty if its areas are undefined.
  std::vector<Curve> curves;
};

/// Measures probabilities, [examples, classes], against the right classes, [examples]. If the
/// labels have the shape of the probabilities instead, each column is a yes-or-no question.
Evaluation measure_classes(const Tensor& probabilities, const Tensor& labels,
                           std::int64_t top_k = 5);

/// Measures predictions against labels of the same shape, whose last axis holds the targets.
Evaluation measure_values(const Tensor& predictions, const Tensor& labels);

struct EvaluateOptions {
  std::int64_t batch_size = 64;
  std::int64_t top_k = 5;
  /// As for a `Session`.
  int threads = 0;
  /// Called before each batch with the examples done so far. It may throw to stop the work.
  std::function<void(std::int64_t)> on_batch = {};
  /// As for a `Session`.
  std::string precision = "float32";
  std::string device = "cpu";
};

/// Runs `graph` on all of `data` and measures each objective's output. Scaled labels are measured
/// in their own units.
std::vector<Evaluation> evaluate(const Graph& graph, const Dataset& data,
                                 const std::vector<Objective>& objectives,
                                 const EvaluateOptions& options = {});

}  // namespace pullback
