#include "dataset/picture_trials.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "analysis/classes.h"
#include "analysis/queries.h"
#include "data/picture_recipe.h"
#include "dataset/labels.h"
#include "dataset/media_trial.h"
#include "graph/access.h"
#include "tensor/elements.h"
#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

/// How a model does on some examples under one preset.
struct PresetTrial {
  [[nodiscard]] double loss() const {
    return std::reduce(losses.begin(), losses.end()) / static_cast<double>(losses.size());
  }

  /// Whether the model is surer of many examples than training makes one. Pixels that are far too
  /// large have this effect.
  [[nodiscard]] bool saturates() const {
    const auto is_certain = [](double one) { return one < 1e-12; };
    return 4 * std::ranges::count_if(losses, is_certain) >= std::ssize(losses);
  }

  [[nodiscard]] bool beats(const PresetTrial& other) const {
    if (saturates() == other.saturates()) return loss() < other.loss();
    return saturates() ? errors < other.errors && loss() < other.loss()
                       : errors <= other.errors || loss() < other.loss();
  }

  std::string preset;
  std::vector<double> losses = {};
  int64_t errors = 0;
};

/// `scores` are logits, or else probabilities that add up to 1.
double cross_entropy(std::span<const double> scores, int64_t label) {
  if (std::ranges::min(scores) >= 0 &&
      std::abs(std::reduce(scores.begin(), scores.end()) - 1) < 1e-4)
    return -std::log(std::max(scores[label], 1e-30));
  const double most = std::ranges::max(scores);
  double total = 0;
  for (const double score : scores) total += std::exp(score - most);
  return most + std::log(total) - scores[label];
}

/// Adds to a trial what the model's result for one example shows.
using Judge = std::function<void(const Array& result, const Batch& batch, PresetTrial& trial)>;

void judge_class(const Array& result, const Batch& batch, PresetTrial& trial) {
  const Array output = clone(result, DType::kFloat64);
  std::vector<double> scores(elements(output).begin(), elements(output).end());
  // A lone logit is that of the second class.
  if (scores.size() == 1) scores.insert(scores.begin(), 0);
  const int64_t label = ir::array_of(batch.labels[0]).as<int64_t>()[0];
  if (label < 0 || label >= std::ssize(scores)) return;
  trial.losses.push_back(cross_entropy(scores, label));
  trial.errors += std::ranges::max_element(scores) - scores.begin() == label ? 0 : 1;
}

/// Visits the pixels of an example's mask that count.
void for_each_pixel(const Batch& batch,
                    FunctionRef<void(int64_t pixel, std::int32_t label)> visit) {
  const Array& labels = ir::array_of(batch.labels[0]);
  const auto* counts =
      batch.masks.empty() ? nullptr : ir::array_of(batch.masks[0]).as<std::uint8_t>();
  for (int64_t i = 0, size = labels.size(); i < size; ++i) {
    if (counts == nullptr || counts[i] != 0) visit(i, labels.as<std::int32_t>()[i]);
  }
}

void judge_mask(const DenseScores& scores, const Array& result, const Batch& batch,
                PresetTrial& trial) {
  const Array map = scores.arranged(result);
  const auto channels = static_cast<size_t>(map.shape[3]);
  double total = 0;
  double count = 0;
  for_each_pixel(batch, [&](int64_t pixel, std::int32_t label) {
    const double probability =
        scores.probability({map.as<float>() + pixel * channels, channels}, label);
    total -= std::log(std::max(probability, 1e-30));
    ++count;
  });
  if (count > 0) trial.losses.push_back(total / count);
}

/// The loss of giving every pixel the classes' shares, which is low where one class prevails.
double blind_loss_on_masks(const MediaTrial& model, const std::vector<int64_t>& rows) {
  std::map<std::int32_t, double> counts;
  double all = 0;
  for (const int64_t row : rows) {
    for_each_pixel(model.batch(row), [&](int64_t /*pixel*/, std::int32_t label) {
      ++counts[label];
      ++all;
    });
  }
  double loss = 0;
  for (const auto& [label, count] : counts) loss -= count / all * std::log(count / all);
  return loss;
}

/// It gives up, with an infinite loss, as soon as the mean loss is sure to exceed `most`.
PresetTrial try_preset(const std::string& preset, MediaTrial& model, const Judge& judge,
                       const std::vector<int64_t>& rows, double most) {
  PresetTrial trial{preset};
  for (const int64_t row : rows) {
    const Batch batch = model.batch(row);
    judge(model.run(batch), batch, trial);
    if (std::reduce(trial.losses.begin(), trial.losses.end()) >
        most * static_cast<double>(rows.size()))
      return {preset, {HUGE_VAL}};
  }
  return trial;
}

/// By more than two standard errors of the examples' differences.
bool is_clearly_lower(const PresetTrial& lower, const PresetTrial& higher) {
  const double gain = higher.loss() - lower.loss();
  double squares = 0;
  for (size_t i = 0; i < lower.losses.size(); ++i)
    squares += std::pow(higher.losses[i] - lower.losses[i] - gain, 2);
  const auto count = static_cast<double>(lower.losses.size());
  return gain > 2 * std::sqrt(squares / count / (count - 1));
}

std::optional<analysis::Answer<std::string>> compare_presets(
    const DatasetBuilder& builder, const ir::Value* output, int64_t channels,
    const std::string& usual, FunctionRef<void(const std::string&)> apply) {
  const LabelInfo& info = builder.examples.labels[0];
  const bool has_masks = info.kind == LabelKind::kMasks;
  Tensor logits = analysis::head_of(ir::wrap(output)).logits;
  Judge judge = judge_class;
  if (has_masks) {
    const DenseScores scores = DenseScores::of_pixels(output, info.details["channels_last"].flag());
    logits = scores.values();
    judge = std::bind_front(judge_mask, scores);
  }
  MediaTrial model(builder, {logits});
  // A mask says more than a class does, and its model takes longer.
  const std::vector<int64_t> rows = model.sample(has_masks ? 6 : 16);
  const PresetTrial first = try_preset(usual, model, judge, rows, HUGE_VAL);
  constexpr double kNegligibleLoss = 0.05;
  if (first.losses.size() < 2 || first.loss() < kNegligibleLoss) return std::nullopt;
  // An untrained head does best on the faintest input, where its loss is that of a blind guess.
  const double blind = has_masks ? blind_loss_on_masks(model, rows)
                                 : std::log(std::max<int64_t>(analysis::class_count(output), 2));
  const double most = std::min(blind / 2, 0.7 * first.loss());
  PresetTrial best = first;
  for (const char* preset : data::kPresets) {
    if (preset == usual || std::ssize(data::preset_named(preset).mean) > channels) continue;
    apply(preset);
    PresetTrial trial = try_preset(preset, model, judge, rows, most);
    if (std::isfinite(trial.loss()) && trial.beats(best)) best = std::move(trial);
  }
  if (best.loss() > most || !is_clearly_lower(best, first)) return std::nullopt;
  return {{best.preset, fmt::format("the lowest loss on {} pictures, {:.3g} against {:.3g} for {}",
                                    rows.size(), best.loss(), first.loss(), usual)}};
}

}  // namespace

bool runs_with(const DatasetBuilder& builder, FunctionRef<void()> change) {
  try {
    change();
    MediaTrial trial(builder, ir::wrap(builder.outputs));
    trial.run(trial.batch(0));
    return true;
  } catch (const Error& error) {
    if (is_out_of_memory(error)) throw;
    return false;
  }
}

std::optional<analysis::Answer<std::string>> better_preset(
    const DatasetBuilder& builder, int64_t channels, const std::string& usual,
    FunctionRef<void(const std::string&)> apply) {
  const std::vector<LabelInfo>& labels = builder.examples.labels;
  if (builder.options.new_classes || labels.size() != 1) return std::nullopt;
  const LabelInfo& info = labels[0];
  const ir::Value* output = objective_output(builder, 0, info.output);
  if (output == nullptr || ir::wrap(output).kind() != Kind::kArray) return std::nullopt;
  const bool has_classes = info.kind == LabelKind::kPlain && info.whole &&
                           product(info.row_shape) == 1 &&
                           builder.options.labels_are_classes != false &&
                           analysis::class_count(output) >= (info.classes.empty() ? 2 : 1);
  if (!has_classes && info.kind != LabelKind::kMasks) return std::nullopt;
  try {
    return compare_presets(builder, output, channels, usual, apply);
  } catch (const Error& error) {
    // The work itself will meet the same picture or model, and say what is wrong.
    if (is_out_of_memory(error)) throw;
    return std::nullopt;
  }
}

}  // namespace pullback::dataset
