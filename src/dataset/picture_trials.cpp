#include "dataset/picture_trials.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "analysis/classes.h"
#include "analysis/queries.h"
#include "data/picture_recipe.h"
#include "data/shuffle.h"
#include "dataset/labels.h"
#include "dataset/micro_batches.h"
#include "dataset/resolved_batch.h"
#include "graph/access.h"
#include "graph/rewrite.h"
#include "tensor/elements.h"
#include "tensor/fail.h"
#include "tensor/parallel.h"

namespace pullback::dataset {
namespace {

/// Computes values in a copy of their graph, since a run may assign to variables.
class ModelCopy {
 public:
  ModelCopy(ir::Module& module, Tensors values)
      : values_(std::move(values)),
        runner_(ir::copy_module(module, {}, &values_), {.threads = thread_count(), .seed = 0}) {}

  std::vector<Datum> run(const Batch& batch) {
    std::vector<runtime::Feed> feeds = runtime::resolve(runner_.module(), batch.feeds);
    ir::Values fetches;
    for (const Tensor& value : values_) fetches.push_back(ir::value_of(value));
    return run_in_micro_batches(runner_, feeds, fetches, analysis::BatchAxes(fetches));
  }

 private:
  Tensors values_;
  runtime::Runner runner_;
};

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

/// It gives up, with an infinite loss, as soon as the mean loss is sure to exceed `most`.
PresetTrial try_preset(const std::string& preset, ModelCopy& model, const Dataset& data,
                       const std::vector<int64_t>& rows, double most) {
  double allowance = most * static_cast<double>(rows.size());
  PresetTrial trial{preset};
  for (const int64_t row : rows) {
    const Batch batch = data.batch({row});
    const Array output = clone(std::get<Array>(model.run(batch)[0]), DType::kFloat64);
    std::vector<double> scores(elements(output).begin(), elements(output).end());
    // A lone logit is that of the second class.
    if (scores.size() == 1) scores.insert(scores.begin(), 0);
    const int64_t label = ir::array_of(batch.labels[0]).as<int64_t>()[0];
    if (label < 0 || label >= std::ssize(scores)) continue;
    trial.losses.push_back(cross_entropy(scores, label));
    trial.errors += std::ranges::max_element(scores) - scores.begin() == label ? 0 : 1;
    allowance -= trial.losses.back();
    if (allowance < 0) return {preset, {HUGE_VAL}};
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
  constexpr int64_t kSample = 16;
  constexpr double kNegligibleLoss = 0.05;
  const Dataset data = DatasetBuilder(builder).finish();
  std::vector<int64_t> rows;
  for (int64_t i = 0; i < std::min(kSample, data.size()); ++i)
    rows.push_back(data::shuffled(i, data.size(), 0));
  ModelCopy model(builder.module, {analysis::head_of(ir::wrap(output)).logits});
  const PresetTrial first = try_preset(usual, model, data, rows, HUGE_VAL);
  if (first.losses.size() < 2 || first.loss() < kNegligibleLoss) return std::nullopt;
  // An untrained head does best on the faintest input, where its loss is that of a blind guess.
  const double blind = std::log(std::max<int64_t>(analysis::class_count(output), 2));
  const double most = std::min(blind / 2, 0.7 * first.loss());
  PresetTrial best = first;
  for (const char* preset : data::kPresets) {
    if (preset == usual || std::ssize(data::preset_named(preset).mean) > channels) continue;
    apply(preset);
    PresetTrial trial = try_preset(preset, model, data, rows, most);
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
    DatasetBuilder trial = builder;
    ModelCopy(builder.module, ir::wrap(builder.outputs)).run(trial.finish().batch({0}));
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
  if (output == nullptr || ir::wrap(output).kind() != Kind::kArray || !info.whole ||
      product(info.row_shape) != 1 || builder.options.labels_are_classes == false ||
      analysis::class_count(output) < (info.classes.empty() ? 2 : 1)) {
    return std::nullopt;
  }
  try {
    return compare_presets(builder, output, channels, usual, apply);
  } catch (const Error& error) {
    // The work itself will meet the same picture or model, and say what is wrong.
    if (is_out_of_memory(error)) throw;
    return std::nullopt;
  }
}

}  // namespace pullback::dataset
