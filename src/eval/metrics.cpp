// The definitions are scikit-learn's, with macro averages and 0 for a division by zero.
#include "eval/metrics.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "data/text.h"
#include "eval/sorted_scores.h"
#include "graph/access.h"
#include "tensor/fail.h"

namespace pullback {
namespace eval {
namespace {

using Row = std::span<const double>;

double ratio(double a, double b) { return b == 0 ? 0 : a / b; }

/// The mean of those that are not NaN.
double mean_of(const std::vector<double>& values) {
  double sum = 0;
  double count = 0;
  for (const double value : values) {
    if (std::isnan(value)) continue;
    sum += value;
    ++count;
  }
  return count == 0 ? NAN : sum / count;
}

void name_by_position(Evaluation& evaluation, size_t count) {
  std::vector<std::string>& names = evaluation.names;
  while (names.size() < count) names.push_back(std::to_string(names.size()));
  names.resize(count);
}

/// The counts and scores of one class against the rest, or of one binary label.
struct BinaryCounts {
  double true_positives = 0;
  double predicted_positives = 0;
  double positives = 0;
  double total = 0;
  /// The scores of the negative examples, and of the positive ones.
  std::array<SortedScores, 2> scores;
  bool has_all_scores = true;
  Evaluation::Curve curve;

  /// Adds a point to the curve, unless it is close to the one before and not the last.
  void mark(double threshold, double right, double yes) {
    const double false_alarm_rate = (yes - right) / (total - positives);
    const double recall = right / positives;
    if (!curve.recall.empty() && yes < total &&
        false_alarm_rate + recall < curve.false_alarm_rate.back() + curve.recall.back() + 0.01) {
      return;
    }
    curve.thresholds.push_back(threshold);
    curve.false_alarm_rate.push_back(false_alarm_rate);
    curve.recall.push_back(recall);
    curve.precision.push_back(right / yes);
  }

  /// The area under the ROC curve, and the average precision. It also draws the curve.
  std::array<double, 2> areas() {
    if (!has_all_scores) return {NAN, NAN};
    if (positives == 0 || positives == total) return {NAN, positives == 0 ? 0.0 : 1.0};
    for (SortedScores& side : scores) side.start_reading();
    std::array<double, 2> area{};
    for (double right = 0, yes = 0; yes < total;) {
      const double threshold = std::max(scores[0].largest(), scores[1].largest());
      const auto false_positives = static_cast<double>(scores[0].take(threshold));
      const auto gained = static_cast<double>(scores[1].take(threshold));
      area[0] += false_positives * (right + gained / 2);
      right += gained;
      yes += false_positives + gained;
      area[1] += gained * right / yes;
      mark(threshold, right, yes);
    }
    return {area[0] / (positives * (total - positives)), area[1] / positives};
  }

  static constexpr const char* kMetricNames[] = {
      "precision", "recall", "f1", "g_measure", "false_alarm_rate", "roc_auc", "pr_auc"};

  std::array<double, std::size(kMetricNames)> metrics() {
    const double precision = ratio(true_positives, predicted_positives);
    const double recall = ratio(true_positives, positives);
    const std::array<double, 2> area = areas();
    return {precision,
            recall,
            ratio(2 * true_positives, predicted_positives + positives),
            std::sqrt(precision * recall),
            ratio(predicted_positives - true_positives, total - positives),
            area[0],
            area[1]};
  }

  [[nodiscard]] double mcc() const {
    return ratio(true_positives * total - predicted_positives * positives,
                 std::sqrt(predicted_positives * positives * (total - predicted_positives) *
                           (total - positives)));
  }
};

/// What multiclass and multilabel classification have in common.
class ClassificationMetrics : public Metrics {
 protected:
  explicit ClassificationMetrics(size_t classes) : classes_(classes) {}

  void add_score(size_t index, double score, bool yes, bool truth) {
    constexpr int64_t kMostScores = 1 << 25;  // Beyond that, the areas are left undefined.
    BinaryCounts& counts = classes_[index];
    counts.true_positives += yes && truth ? 1 : 0;
    counts.predicted_positives += yes ? 1 : 0;
    counts.positives += truth ? 1 : 0;
    ++counts.total;
    counts.has_all_scores = ++scores_ <= kMostScores;
    if (!counts.has_all_scores) return;
    counts.scores[truth ? 1 : 0].add(score);
    // With many classes, shorter runs would take more room to list than they save.
    if (scores_ - spilled_ >= std::max<int64_t>(1 << 17, 1024 * std::ssize(classes_))) spill();
  }

  void add_decision(double confidence, bool right) {
    std::vector<double>& bin =
        bins_[static_cast<size_t>(std::clamp(std::ceil(confidence * 10) - 1, 0.0, 9.0))];
    bin[0] += 1;
    bin[1] += confidence;
    bin[2] += right ? 1 : 0;
    ++decisions_;
    right_ += right ? 1 : 0;
  }

  /// How the classes' metrics are averaged.
  enum class Average : std::uint8_t {
    kSecond,     ///< Of two classes, the second counts.
    kOccurring,  ///< The mean over the classes that are a label or a prediction somewhere.
    kAll,
  };

  void report(Evaluation& evaluation, Average average, double mcc) {
    name_by_position(evaluation, classes_.size());
    const size_t first = evaluation.details.size();
    for (const char* name : BinaryCounts::kMetricNames) evaluation.details.push_back({name, {}});
    std::vector<double> support;
    std::vector<size_t> counted;
    for (BinaryCounts& counts : classes_) {
      const bool occurs = counts.predicted_positives + counts.positives > 0;
      const bool included = average == Average::kOccurring ? occurs : counts.total > 0;
      if (included) counted.push_back(support.size());
      size_t i = first;
      for (const double value : counts.metrics())
        evaluation.details[i++].second.push_back(included ? value : NAN);
      support.push_back(counts.positives);
      evaluation.curves.push_back(std::move(counts.curve));
    }
    for (const auto& [name, values] : std::span(evaluation.details).subspan(first)) {
      // An undefined area makes a multilabel mean undefined. A multiclass mean skips it.
      const bool undefined =
          average == Average::kAll &&
          std::ranges::any_of(counted, [&each = values](size_t i) { return std::isnan(each[i]); });
      evaluation.metrics.emplace_back(name, average == Average::kSecond ? values[1]
                                            : undefined                 ? NAN
                                                                        : mean_of(values));
    }
    evaluation.details.emplace_back("support", support);
    double error = 0;
    for (const std::vector<double>& bin : bins_) {
      error += std::abs(bin[1] - bin[2]);
      evaluation.reliability.push_back({bin[0], bin[1] / bin[0], bin[2] / bin[0]});
    }
    evaluation.metrics.emplace_back("mcc", mcc);
    evaluation.metrics.emplace_back("calibration_error", error / decisions_);
  }

  std::vector<BinaryCounts> classes_;
  double decisions_ = 0;
  double right_ = 0;

 private:
  void spill() {
    if (!file_) file_.emplace();
    for (BinaryCounts& counts : classes_) {
      for (SortedScores& side : counts.scores) side.spill(*file_, spilled_);
    }
  }

  std::vector<std::vector<double>> bins_{10, std::vector<double>(3)};
  int64_t scores_ = 0;
  int64_t spilled_ = 0;
  std::optional<platform::OpenFile> file_;
};

class MulticlassMetrics final : public ClassificationMetrics {
 public:
  MulticlassMetrics(size_t classes, int64_t top_k) : ClassificationMetrics(0), top_k_(top_k) {
    grow_to(classes);
  }

  void add(Row predictions, Row labels, Row weights) override {
    if (!weights.empty() && weights[0] == 0) return;
    const auto largest = [](Row row) -> size_t {
      return std::ranges::max_element(row) - row.begin();
    };
    // A lone probability is that of the second of two classes.
    const double both[] = {1 - predictions[0], predictions[0]};
    double label = labels.size() == 1 ? labels[0] : static_cast<double>(largest(labels));
    if (predictions.size() == 1) {
      predictions = both;
      label = label >= 0.5 ? 1 : 0;
    }
    if (!(label >= 0 && label < static_cast<double>(predictions.size())) ||
        label != std::trunc(label)) {
      fail("the label {} is not one of {} classes", label, predictions.size());
    }
    grow_to(predictions.size());
    const auto truth = static_cast<size_t>(label);
    const size_t choice = largest(predictions);
    int64_t ahead = 0;
    for (size_t i = 0; i < predictions.size(); ++i) {
      add_score(i, predictions[i], i == choice, i == truth);
      // Of equal scores the later class ranks higher, as in scikit-learn.
      ahead += predictions[i] > predictions[truth] ||
               (predictions[i] == predictions[truth] && i > truth);
    }
    add_decision(predictions[choice], choice == truth);
    in_top_ += ahead < top_k_ ? 1 : 0;
    if (!confusion_.empty()) ++confusion_[truth][choice];
  }

  void finish(Evaluation& evaluation) override {
    evaluation.metrics.emplace_back("accuracy", right_ / decisions_);
    if (top_k_ > 1 && top_k_ < std::ssize(classes_)) {
      evaluation.metrics.emplace_back(fmt::format("top_{}_accuracy", top_k_), in_top_ / decisions_);
    }
    double chance = 0;
    double prediction_spread = decisions_ * decisions_;
    double truth_spread = prediction_spread;
    for (const BinaryCounts& counts : classes_) {
      chance += counts.predicted_positives * counts.positives;
      prediction_spread -= counts.predicted_positives * counts.predicted_positives;
      truth_spread -= counts.positives * counts.positives;
    }
    report(evaluation, classes_.size() == 2 ? Average::kSecond : Average::kOccurring,
           ratio(right_ * decisions_ - chance, std::sqrt(prediction_spread * truth_spread)));
    evaluation.confusion = confusion_;
  }

 private:
  void grow_to(size_t classes) {
    constexpr size_t kMostInMatrix = 1024;
    if (classes <= classes_.size()) return;
    classes_.resize(classes);
    confusion_.resize(classes <= kMostInMatrix ? classes : 0);
    for (std::vector<int64_t>& row : confusion_) row.resize(classes);
  }

  int64_t top_k_;
  double in_top_ = 0;
  std::vector<std::vector<int64_t>> confusion_;
};

class MultilabelMetrics final : public ClassificationMetrics {
 public:
  explicit MultilabelMetrics(size_t classes) : ClassificationMetrics(classes) {}

  void add(Row predictions, Row labels, Row weights) override {
    const double decided = decisions_;
    const double mistaken = decisions_ - right_;
    for (size_t i = 0; i < predictions.size(); ++i) {
      if (!weights.empty() && weights[i] == 0) continue;
      const bool yes = predictions[i] > 0.5;
      add_score(i, predictions[i], yes, labels[i] >= 0.5);
      add_decision(yes ? predictions[i] : 1 - predictions[i], yes == (labels[i] >= 0.5));
    }
    if (decisions_ == decided) return;
    ++rows_;
    right_rows_ += decisions_ - right_ == mistaken ? 1 : 0;
  }

  void finish(Evaluation& evaluation) override {
    // Subset accuracy: an example is right only if all of its labels are. Where rows are not
    // examples, as in a segmentation mask, each label counts alone.
    evaluation.metrics.emplace_back("accuracy",
                                    rows_are_examples ? right_rows_ / rows_ : right_ / decisions_);
    evaluation.metrics.emplace_back("hamming_loss", 1 - right_ / decisions_);
    std::vector<double> each;
    for (const BinaryCounts& counts : classes_)
      each.push_back(counts.total > 0 ? counts.mcc() : NAN);
    report(evaluation, Average::kAll, mean_of(each));
    evaluation.details.emplace_back("mcc", each);
  }

 private:
  double rows_ = 0;
  double right_rows_ = 0;
};

class RegressionMetrics final : public Metrics {
 public:
  explicit RegressionMetrics(size_t targets) : targets_(targets) {}

  void add(Row predictions, Row labels, Row weights) override {
    for (size_t i = 0; i < predictions.size(); ++i) {
      if (!weights.empty() && weights[i] == 0) continue;
      if (std::isnan(labels[i])) fail("a label is NaN");
      Target& t = targets_[i];
      const double error = predictions[i] - labels[i];
      t.squared += error * error;
      t.absolute += std::abs(error);
      // Welford's algorithm, which stays accurate for a large mean.
      const double label_step = labels[i] - t.label_mean;
      const double prediction_step = predictions[i] - t.prediction_mean;
      t.label_mean += label_step / ++t.count;
      t.prediction_mean += prediction_step / t.count;
      t.label_spread += label_step * (labels[i] - t.label_mean);
      t.prediction_spread += prediction_step * (predictions[i] - t.prediction_mean);
      t.joint_spread += label_step * (predictions[i] - t.prediction_mean);
    }
  }

  void finish(Evaluation& evaluation) override {
    name_by_position(evaluation, targets_.size());
    const auto report = [&](const char* name, double (*measure)(const Target&)) {
      std::vector<double> values;
      for (const Target& target : targets_) values.push_back(measure(target));
      evaluation.metrics.emplace_back(name, mean_of(values));
      evaluation.details.emplace_back(name, values);
    };
    report("mse", [](const Target& t) { return t.squared / t.count; });
    report("rmse", [](const Target& t) { return std::sqrt(t.squared / t.count); });
    report("mae", [](const Target& t) { return t.absolute / t.count; });
    report("rse", [](const Target& t) -> double {
      return t.label_spread > 0 ? t.squared / t.label_spread : NAN;
    });
    report("r2", [](const Target& t) -> double {
      if (t.count < 2) return NAN;
      if (t.label_spread == 0) return t.squared == 0 ? 1 : 0;
      return 1 - t.squared / t.label_spread;
    });
    report("pearson", [](const Target& t) {
      return t.joint_spread / std::sqrt(t.label_spread * t.prediction_spread);
    });
  }

 private:
  struct Target {
    double count = 0, squared = 0, absolute = 0;
    double label_mean = 0, prediction_mean = 0;
    double label_spread = 0, prediction_spread = 0, joint_spread = 0;
  };

  std::vector<Target> targets_;
};

Evaluation measure(TaskType task, const Array& predictions, const Array& labels, int64_t top_k) {
  const int64_t width = predictions.rank() < 2 ? 1 : predictions.shape.back();
  const bool fits = task == TaskType::kClasses ? labels.size() * width == predictions.size()
                                               : labels.shape == predictions.shape;
  if (!fits || labels.size() == 0 || predictions.rank() == 0) {
    fail("cannot measure {} against the labels {}", describe(predictions), describe(labels));
  }
  const std::unique_ptr<Metrics> metrics = Metrics::make(task, width, top_k);
  metrics->add_all(predictions, labels, {});
  Evaluation evaluation{.examples = predictions.shape[0]};
  metrics->finish(evaluation);
  return evaluation;
}

}  // namespace

std::unique_ptr<Metrics> Metrics::make(TaskType task, size_t width, int64_t top_k) {
  std::unique_ptr<Metrics> metrics;
  if (task == TaskType::kRegression) {
    metrics = std::make_unique<RegressionMetrics>(width);
  } else if (task == TaskType::kBinary && width > 1) {
    metrics = std::make_unique<MultilabelMetrics>(width);
  } else {
    metrics = std::make_unique<MulticlassMetrics>(std::max<size_t>(width, 2), top_k);
  }
  metrics->width = width;
  return metrics;
}

void Metrics::add_all(const Array& predictions, const Array& labels, const Array& weights) {
  if (predictions.size() == 0) fail("there are no predictions to measure");
  const size_t rows = predictions.size() / width;
  rows_are_examples = predictions.rank() > 0 && std::cmp_equal(rows, predictions.shape[0]);
  const auto wide = [](const Array& array) { return clone(array, DType::kFloat64); };
  const Array all[] = {wide(predictions), wide(labels),
                       weights.defined() ? wide(weights) : Array::empty(DType::kFloat64, {0})};
  for (const double value : Row(all[0].as<double>(), all[0].size())) {
    if (std::isnan(value)) fail("a prediction is NaN");
  }
  for (size_t row = 0; row < rows; ++row) {
    const auto part = [&](const Array& array) {
      const size_t length = array.size() / rows;
      return Row(array.as<double>() + row * length, length);
    };
    add(part(all[0]), part(all[1]), part(all[2]));
  }
}

}  // namespace eval

double Evaluation::operator[](std::string_view metric) const {
  std::vector<std::string> known;
  for (const auto& entry : metrics) {
    if (entry.first == metric) return entry.second;
    known.push_back(entry.first);
  }
  fail("no metric is named \"{}\"; there are {}", metric, data::quoted_list(known));
}

Evaluation measure_classes(const Tensor& probabilities, const Tensor& labels, int64_t top_k) {
  const Array& scores = ir::array_of(probabilities);
  const Array& truth = ir::array_of(labels);
  return eval::measure(
      scores.shape == truth.shape ? eval::TaskType::kBinary : eval::TaskType::kClasses, scores,
      truth, top_k);
}

Evaluation measure_values(const Tensor& predictions, const Tensor& labels) {
  return eval::measure(eval::TaskType::kRegression, ir::array_of(predictions), ir::array_of(labels),
                       0);
}

}  // namespace pullback
