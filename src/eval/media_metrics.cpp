#include "eval/media_metrics.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "dataset/keypoint_coding.h"
#include "dataset/transcripts.h"
#include "eval/error_rate.h"
#include "eval/metrics.h"
#include "tensor/fail.h"

namespace pullback::eval {
namespace {

using Texts = std::vector<std::pair<std::string, std::string>>;

Array as_floats(const Array& array) {
  return array.dtype == DType::kFloat32 ? contiguous(array) : clone(array, DType::kFloat32);
}

/// Over the pixels of all examples together, as Pascal VOC's and Cityscapes' are.
class MaskMetrics final : public ExampleMetrics {
 public:
  explicit MaskMetrics(const dataset::LabelInfo& info)
      : counts_(info.classes.size()), names_(info.classes) {
    constexpr size_t kMostInMatrix = 1024;
    if (names_.size() <= kMostInMatrix)
      confusion_.assign(names_.size(), std::vector<int64_t>(names_.size()));
  }

  void add(const Array& predictions, const Array& labels, const Array& weights) override {
    const Array scores = as_floats(predictions);
    const Array truths = clone(labels, DType::kInt32);
    const Array counted = weights.defined() ? as_floats(weights) : Array();
    const int64_t width = scores.size() / truths.size();
    if (std::max<int64_t>(width, 2) != std::ssize(counts_))
      fail("there are {} scores for each pixel, but {} classes", width, counts_.size());
    const int64_t pixels = product(truths.shape.sub(1));
    texts_.clear();
    for (int64_t first = 0; first < truths.size(); first += pixels) {
      std::vector<Counts> own(counts_.size());
      for (int64_t i = first; i < first + pixels; ++i) {
        if (counted.defined() && counted.as<float>()[i] == 0) continue;
        const float* row = scores.as<float>() + i * width;
        const int64_t choice =
            width == 1 ? (*row > 0.5 ? 1 : 0) : std::max_element(row, row + width) - row;
        const int64_t truth = truths.as<std::int32_t>()[i];
        for (std::vector<Counts>* counts : {&own, &counts_}) {
          ++(*counts)[truth].labelled;
          ++(*counts)[choice].predicted;
          (*counts)[truth].both += choice == truth ? 1 : 0;
        }
        if (!confusion_.empty()) ++confusion_[truth][choice];
      }
      texts_.emplace_back(shares_text(own, &Counts::labelled),
                          shares_text(own, &Counts::predicted));
    }
  }

  [[nodiscard]] std::pair<std::string, std::string> describe(int64_t row) const override {
    return texts_[row];
  }

  void finish(Evaluation& evaluation) override {
    std::vector<double> iou;
    std::vector<double> dice;
    std::vector<double> support;
    Counts all;
    double chance = 0;
    Counts squares;
    for (const Counts& one : counts_) {
      iou.push_back(one.both / (one.labelled + one.predicted - one.both));
      dice.push_back(2 * one.both / (one.labelled + one.predicted));
      support.push_back(one.labelled);
      all = {all.labelled + one.labelled, all.predicted + one.predicted, all.both + one.both};
      chance += one.labelled * one.predicted;
      squares = {squares.labelled + one.labelled * one.labelled,
                 squares.predicted + one.predicted * one.predicted};
    }
    const bool is_binary = counts_.size() == 2;
    auto& metrics = evaluation.metrics;
    metrics.emplace_back("iou", is_binary ? iou[1] : mean_of_defined(iou));
    if (is_binary) metrics.emplace_back("mean_iou", mean_of_defined(iou));
    metrics.emplace_back("dice", is_binary ? dice[1] : mean_of_defined(dice));
    metrics.emplace_back("accuracy", all.both / all.labelled);
    const double most = all.labelled * all.labelled;
    const double spread = std::sqrt((most - squares.labelled) * (most - squares.predicted));
    metrics.emplace_back("mcc", spread > 0 ? (all.both * all.labelled - chance) / spread : 0);
    evaluation.names = names_;
    evaluation.details = {{"iou", iou}, {"dice", dice}, {"support", support}};
    evaluation.confusion = confusion_;
  }

 private:
  /// Of one class's pixels.
  struct Counts {
    double labelled = 0;
    double predicted = 0;
    double both = 0;
  };

  static double mean_of_defined(std::vector<double> values) {
    std::erase_if(values, [](double value) { return std::isnan(value); });
    return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
  }

  /// The commonest classes, such as "sky 61%, road 30%".
  [[nodiscard]] std::string shares_text(const std::vector<Counts>& counts,
                                        double Counts::*member) const {
    std::multimap<double, size_t, std::greater<>> order;
    double total = 0;
    for (size_t i = 0; i < counts.size(); ++i) {
      total += counts[i].*member;
      if (counts[i].*member > 0) order.emplace(counts[i].*member, i);
    }
    std::vector<std::string> parts;
    for (const auto& [pixels, index] : order) {
      if (parts.size() < 3)
        parts.push_back(fmt::format("{}: {:.0f}%", names_[index], 100 * pixels / total));
    }
    return fmt::format("{}", fmt::join(parts, ", "));
  }

  std::vector<Counts> counts_;
  std::vector<std::string> names_;
  std::vector<std::vector<int64_t>> confusion_;
  Texts texts_;
};

/// In the table's units. The examples must come in their order, since those depend on each picture.
class KeypointMetrics final : public ExampleMetrics {
 public:
  KeypointMetrics(const dataset::LabelInfo& info, const dataset::Examples& examples)
      : coding_(dataset::KeypointCoding::of(info)),
        examples_(examples),
        coordinates_(Metrics::make(TaskType::kRegression, info.columns.size(), 0)) {}

  void add(const Array& predictions, const Array& labels, const Array& weights) override {
    const Array given = clone(predictions, DType::kFloat64);
    const Array right = clone(labels, DType::kFloat64);
    const Array counted = weights.defined() ? as_floats(weights) : Array();
    const int64_t size = product(coding_.shape());
    texts_.clear();
    for (int64_t first = 0; first < given.size(); first += size) {
      const data::Placement at = examples_.placement(done_++);
      const auto read = [&](const Array& all) {
        return coding_.from_shares(coding_.decode(all.as<double>() + first), at);
      };
      const std::vector<double> found = read(given);
      const std::vector<double> truth = read(right);
      std::vector<double> seen(truth.size(), 1);
      for (int64_t point = 0; point < std::ssize(coding_.points); ++point) {
        const auto [x, y] = coding_.points[point];
        const auto is_missing = [&](size_t axis) {
          const int64_t place = coding_.heat_map.empty()
                                    ? static_cast<int64_t>(coding_.place(point, axis))
                                    : point * product(coding_.heat_map);
          return counted.defined() && counted.as<float>()[first + place] == 0;
        };
        if (!coding_.depths.empty() && is_missing(2)) seen[coding_.depths[point]] = 0;
        if (is_missing(0)) {
          seen[x] = seen[y] = 0;
        } else {
          add_point(found[x] - truth[x], found[y] - truth[y], at);
        }
      }
      coordinates_->add(found, truth, seen);
      texts_.emplace_back(text_of(truth), text_of(found));
    }
  }

  [[nodiscard]] std::pair<std::string, std::string> describe(int64_t row) const override {
    return texts_[row];
  }

  void finish(Evaluation& evaluation) override {
    evaluation.metrics.emplace_back("distance", distances_ / count_);
    evaluation.metrics.emplace_back("pck", near_ / count_);
    coordinates_->finish(evaluation);
  }

 private:
  void add_point(double across, double down, const data::Placement& at) {
    constexpr double kNear = 0.05;
    const auto width = static_cast<double>(at.width);
    const auto height = static_cast<double>(at.height);
    const double distance = std::hypot(across, down);
    const double pixels = coding_.fractions ? std::hypot(across * width, down * height) : distance;
    distances_ += distance;
    near_ += pixels <= kNear * std::max(width, height) ? 1 : 0;
    ++count_;
  }

  static std::string text_of(std::span<const double> row) {
    constexpr size_t kShown = 4;
    return fmt::format("{:.4g}{}", fmt::join(row.first(std::min(kShown, row.size())), ", "),
                       row.size() > kShown ? ", ..." : "");
  }

  dataset::KeypointCoding coding_;
  const dataset::Examples& examples_;
  std::unique_ptr<Metrics> coordinates_;
  int64_t done_ = 0;
  double distances_ = 0;
  double near_ = 0;
  double count_ = 0;
  Texts texts_;
};

class TranscriptMetrics final : public ExampleMetrics {
 public:
  explicit TranscriptMetrics(const dataset::LabelInfo& info) : alphabet_(alphabet_of(info)) {}

  void add(const Array& predictions, const Array& labels, const Array& weights) override {
    if (predictions.rank() != 3 || predictions.shape[2] != std::ssize(alphabet_.symbols())) {
      fail("the scores {} are not for an alphabet of {}", pullback::describe(predictions),
           alphabet_.symbols().size());
    }
    texts_.clear();
    for (int64_t row = 0; row < predictions.shape[0]; ++row) {
      const Array scores = as_floats(predictions.at(0, row));
      const Array classes = clone(labels.at(0, row), DType::kInt64);
      const auto& [truth, found] = texts_.emplace_back(
          alphabet_.decode(classes.to_ints().to_vector()),
          alphabet_.read({scores.as<float>(), static_cast<size_t>(scores.size())}));
      if (!weights.defined() || weights.at(0, row).at(0, 0).item() != 0) rates_.add(truth, found);
    }
  }

  [[nodiscard]] std::pair<std::string, std::string> describe(int64_t row) const override {
    return texts_[row];
  }

  void finish(Evaluation& evaluation) override {
    evaluation.names.clear();
    rates_.finish(evaluation);
  }

 private:
  data::Alphabet alphabet_;
  ErrorRates rates_;
  Texts texts_;
};

}  // namespace

std::unique_ptr<ExampleMetrics> mask_metrics(const dataset::LabelInfo& info) {
  return std::make_unique<MaskMetrics>(info);
}

std::unique_ptr<ExampleMetrics> keypoint_metrics(const dataset::LabelInfo& info,
                                                 const dataset::Examples& examples) {
  return std::make_unique<KeypointMetrics>(info, examples);
}

std::unique_ptr<ExampleMetrics> transcript_metrics(const dataset::LabelInfo& info) {
  return std::make_unique<TranscriptMetrics>(info);
}

}  // namespace pullback::eval
