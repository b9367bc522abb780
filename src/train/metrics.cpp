// The definitions are scikit-learn's, with macro averages and 0 for a division by zero.
#include "train/metrics.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "data/text.h"
#include "graph/access.h"
#include "tensor/fail.h"

namespace pullback {
namespace train {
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

/// The answers to one yes-or-no question.
struct Question {
  double hits = 0;      ///< Yes, rightly.
  double answered = 0;  ///< Yes.
  double positives = 0;
  double total = 0;
  /// The scores of the examples whose answer is no, and of those whose answer is yes.
  std::array<std::vector<double>, 2> scores;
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
    if (scores[0].size() + scores[1].size() != static_cast<size_t>(total)) return {NAN, NAN};
    if (positives == 0 || positives == total) return {NAN, positives == 0 ? 0.0 : 1.0};
    for (std::vector<double>& side : scores) std::ranges::sort(side);
    std::array<double, 2> area{};
    for (double right = 0, yes = 0; yes < total;) {
      double threshold = -INFINITY;
      for (const std::vector<double>& side : scores) {
        if (!side.empty()) threshold = std::max(threshold, side.back());
      }
      const auto take_reaching = [&](std::vector<double>& side) {
        double count = 0;
        for (; !side.empty() && side.back() == threshold; side.pop_back()) ++count;
        return count;
      };
      const double alarms = take_reaching(scores[0]);
      const double gained = take_reaching(scores[1]);
      area[0] += alarms * (right + gained / 2);
      right += gained;
      yes += alarms + gained;
      area[1] += gained * right / yes;
      mark(threshold, right, yes);
    }
    return {area[0] / (positives * (total - positives)), area[1] / positives};
  }

  static constexpr const char* kMeasures[] = {"precision",        "recall",  "f1",    "g_measure",
                                              "false_alarm_rate", "roc_auc", "pr_auc"};

  std::array<double, std::size(kMeasures)> measures() {
    const double precision = ratio(hits, answered);
    const double recall = ratio(hits, positives);
    const std::array<double, 2> area = areas();
    return {precision,
            recall,
            ratio(2 * hits, answered + positives),
            std::sqrt(precision * recall),
            ratio(answered - hits, total - positives),
            area[0],
            area[1]};
  }

  [[nodiscard]] double mcc() const {
    return ratio(hits * total - answered * positives,
                 std::sqrt(answered * positives * (total - answered) * (total - positives)));
  }
};

/// What one choice among classes and several yes-or-no questions have in common.
class Classification : public Scorer {
 protected:
  explicit Classification(size_t questions) : questions_(questions) {}

  void answer(size_t index, double score, bool yes, bool truth) {
    constexpr int64_t kMostScores = 1 << 25;  // Beyond that, the areas are left undefined.
    Question& question = questions_[index];
    question.hits += yes && truth ? 1 : 0;
    question.answered += yes ? 1 : 0;
    question.positives += truth ? 1 : 0;
    ++question.total;
    if (++scores_ <= kMostScores) question.scores[truth ? 1 : 0].push_back(score);
  }

  void decide(double confidence, bool right) {
    std::vector<double>& bin =
        bins_[static_cast<size_t>(std::clamp(std::ceil(confidence * 10) - 1, 0.0, 9.0))];
    bin[0] += 1;
    bin[1] += confidence;
    bin[2] += right ? 1 : 0;
    ++decisions_;
    right_ += right ? 1 : 0;
  }

  /// How the measures of the questions become one.
  enum class Average : std::uint8_t {
    kSecond,     ///< Of two classes, the second counts.
    kOccurring,  ///< The mean over the classes that are a label or a prediction somewhere.
    kAll,
  };

  void report(Evaluation& evaluation, Average average, double mcc) {
    name_by_position(evaluation, questions_.size());
    const size_t first = evaluation.details.size();
    for (const char* name : Question::kMeasures) evaluation.details.push_back({name, {}});
    std::vector<double> support;
    std::vector<size_t> counted;
    for (Question& question : questions_) {
      const bool occurs = question.answered + question.positives > 0;
      const bool counts = average == Average::kOccurring ? occurs : question.total > 0;
      if (counts) counted.push_back(support.size());
      size_t i = first;
      for (const double value : question.measures())
        evaluation.details[i++].second.push_back(counts ? value : NAN);
      support.push_back(question.positives);
      evaluation.curves.push_back(std::move(question.curve));
    }
    for (const auto& [name, values] : std::span(evaluation.details).subspan(first)) {
      // One question without an area leaves the mean undefined, but a class without one does not.
      const bool undefined =
          average == Average::kAll &&
          std::ranges::any_of(counted, [&each = values](size_t i) { return std::isnan(each[i]); });
      evaluation.measures.emplace_back(name, average == Average::kSecond ? values[1]
                                             : undefined                 ? NAN
                                                                         : mean_of(values));
    }
    evaluation.details.emplace_back("support", support);
    double error = 0;
    for (const std::vector<double>& bin : bins_) {
      error += std::abs(bin[1] - bin[2]);
      evaluation.reliability.push_back({bin[0], bin[1] / bin[0], bin[2] / bin[0]});
    }
    evaluation.measures.emplace_back("mcc", mcc);
    evaluation.measures.emplace_back("calibration_error", error / decisions_);
  }

  std::vector<Question> questions_;
  double decisions_ = 0;
  double right_ = 0;

 private:
  std::vector<std::vector<double>> bins_{10, std::vector<double>(3)};
  int64_t scores_ = 0;
};

class OneOfMany final : public Classification {
 public:
  OneOfMany(size_t classes, int64_t top_k) : Classification(0), top_k_(top_k) {
    make_room(classes);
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
    make_room(predictions.size());
    const auto truth = static_cast<size_t>(label);
    const size_t choice = largest(predictions);
    int64_t ahead = 0;
    for (size_t i = 0; i < predictions.size(); ++i) {
      answer(i, predictions[i], i == choice, i == truth);
      // Of equal scores the later class ranks higher, as in scikit-learn.
      ahead += predictions[i] > predictions[truth] ||
               (predictions[i] == predictions[truth] && i > truth);
    }
    decide(predictions[choice], choice == truth);
    in_top_ += ahead < top_k_ ? 1 : 0;
    if (!confusion_.empty()) ++confusion_[truth][choice];
  }

  void finish(Evaluation& evaluation) override {
    evaluation.measures.emplace_back("accuracy", right_ / decisions_);
    if (top_k_ > 1 && top_k_ < std::ssize(questions_)) {
      evaluation.measures.emplace_back(fmt::format("top_{}_accuracy", top_k_),
                                       in_top_ / decisions_);
    }
    double chance = 0;
    double answer_spread = decisions_ * decisions_;
    double truth_spread = answer_spread;
    for (const Question& question : questions_) {
      chance += question.answered * question.positives;
      answer_spread -= question.answered * question.answered;
      truth_spread -= question.positives * question.positives;
    }
    report(evaluation, questions_.size() == 2 ? Average::kSecond : Average::kOccurring,
           ratio(right_ * decisions_ - chance, std::sqrt(answer_spread * truth_spread)));
    evaluation.confusion = confusion_;
  }

 private:
  void make_room(size_t classes) {
    constexpr size_t kMostInMatrix = 1024;
    if (classes <= questions_.size()) return;
    questions_.resize(classes);
    confusion_.resize(classes <= kMostInMatrix ? classes : 0);
    for (std::vector<int64_t>& row : confusion_) row.resize(classes);
  }

  int64_t top_k_;
  double in_top_ = 0;
  std::vector<std::vector<int64_t>> confusion_;
};

class EachYesOrNo final : public Classification {
 public:
  explicit EachYesOrNo(size_t questions) : Classification(questions) {}

  void add(Row predictions, Row labels, Row weights) override {
    const double decided = decisions_;
    const double mistaken = decisions_ - right_;
    for (size_t i = 0; i < predictions.size(); ++i) {
      if (!weights.empty() && weights[i] == 0) continue;
      const bool yes = predictions[i] > 0.5;
      answer(i, predictions[i], yes, labels[i] >= 0.5);
      decide(yes ? predictions[i] : 1 - predictions[i], yes == (labels[i] >= 0.5));
    }
    if (decisions_ == decided) return;
    ++rows_;
    right_rows_ += decisions_ - right_ == mistaken ? 1 : 0;
  }

  void finish(Evaluation& evaluation) override {
    // An example is right only if all of its answers are. A row of a picture's mask is no example.
    evaluation.measures.emplace_back("accuracy",
                                     rows_are_examples ? right_rows_ / rows_ : right_ / decisions_);
    evaluation.measures.emplace_back("hamming_loss", 1 - right_ / decisions_);
    std::vector<double> each;
    for (const Question& question : questions_)
      each.push_back(question.total > 0 ? question.mcc() : NAN);
    report(evaluation, Average::kAll, mean_of(each));
    evaluation.details.emplace_back("mcc", each);
  }

 private:
  double rows_ = 0;
  double right_rows_ = 0;
};

class Regression final : public Scorer {
 public:
  explicit Regression(size_t targets) : targets_(targets) {}

  void add(Row predictions, Row labels, Row weights) override {
    for (size_t i = 0; i < predictions.size(); ++i) {
      if (!weights.empty() && weights[i] == 0) continue;
      if (std::isnan(labels[i])) fail("a label is NaN");
      Target& t = targets_[i];
      const double error = predictions[i] - labels[i];
      t.squared += error * error;
      t.absolute += std::abs(error);
      // Welford's way, which a large mean does not spoil.
      const double label_step = labels[i] - t.label_mean;
      const double guess_step = predictions[i] - t.guess_mean;
      t.label_mean += label_step / ++t.count;
      t.guess_mean += guess_step / t.count;
      t.label_spread += label_step * (labels[i] - t.label_mean);
      t.guess_spread += guess_step * (predictions[i] - t.guess_mean);
      t.joint_spread += label_step * (predictions[i] - t.guess_mean);
    }
  }

  void finish(Evaluation& evaluation) override {
    name_by_position(evaluation, targets_.size());
    const auto report = [&](const char* name, double (*measure)(const Target&)) {
      std::vector<double> values;
      for (const Target& target : targets_) values.push_back(measure(target));
      evaluation.measures.emplace_back(name, mean_of(values));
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
      return t.joint_spread / std::sqrt(t.label_spread * t.guess_spread);
    });
  }

 private:
  struct Target {
    double count = 0, squared = 0, absolute = 0;
    double label_mean = 0, guess_mean = 0;
    double label_spread = 0, guess_spread = 0, joint_spread = 0;
  };

  std::vector<Target> targets_;
};

Evaluation measure(Task task, const Array& predictions, const Array& labels, int64_t top_k) {
  const int64_t width = predictions.rank() < 2 ? 1 : predictions.shape.back();
  const bool fits = task == Task::kClasses ? labels.size() * width == predictions.size()
                                           : labels.shape == predictions.shape;
  if (!fits || labels.size() == 0 || predictions.rank() == 0) {
    fail("cannot measure {} against the labels {}", pullback::describe(predictions),
         pullback::describe(labels));
  }
  const std::unique_ptr<Scorer> scorer = Scorer::make(task, width, top_k);
  scorer->add_all(predictions, labels, {});
  Evaluation evaluation{.examples = predictions.shape[0]};
  scorer->finish(evaluation);
  return evaluation;
}

}  // namespace

std::unique_ptr<Scorer> Scorer::make(Task task, size_t width, int64_t top_k) {
  std::unique_ptr<Scorer> scorer;
  if (task == Task::kRegression) {
    scorer = std::make_unique<Regression>(width);
  } else if (task == Task::kBinary && width > 1) {
    scorer = std::make_unique<EachYesOrNo>(width);
  } else {
    scorer = std::make_unique<OneOfMany>(std::max<size_t>(width, 2), top_k);
  }
  scorer->width = width;
  return scorer;
}

void Scorer::add_all(const Array& predictions, const Array& labels, const Array& weights) {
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

}  // namespace train

double Evaluation::operator[](std::string_view measure) const {
  std::vector<std::string> known;
  for (const auto& entry : measures) {
    if (entry.first == measure) return entry.second;
    known.push_back(entry.first);
  }
  fail("no measure is named \"{}\"; there are {}", measure, data::quoted_list(known));
}

Evaluation measure_classes(const Tensor& probabilities, const Tensor& labels, int64_t top_k) {
  const Array& scores = ir::array_of(probabilities);
  const Array& truth = ir::array_of(labels);
  return train::measure(scores.shape == truth.shape ? train::Task::kBinary : train::Task::kClasses,
                        scores, truth, top_k);
}

Evaluation measure_values(const Tensor& predictions, const Tensor& labels) {
  return train::measure(train::Task::kRegression, ir::array_of(predictions), ir::array_of(labels),
                        0);
}

}  // namespace pullback
