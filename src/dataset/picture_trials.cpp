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

using Losses = std::vector<double>;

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

double mean(const Losses& losses) {
  return std::reduce(losses.begin(), losses.end()) / static_cast<double>(losses.size());
}

/// `scores` are logits, or else probabilities that add up to 1.
double cross_entropy(std::span<const double> scores, int64_t label) {
  if (scores.size() == 1) return cross_entropy(std::array{0.0, scores[0]}, label);
  if (std::ranges::min(scores) >= 0 &&
      std::abs(std::reduce(scores.begin(), scores.end()) - 1) < 1e-4)
    return -std::log(std::max(scores[label], 1e-30));
  const double most = std::ranges::max(scores);
  double total = 0;
  for (const double score : scores) total += std::exp(score - most);
  return most + std::log(total) - scores[label];
}

/// Each example's loss. One at a time needs the least memory.
Losses losses_of(ModelCopy& model, const Dataset& data, const std::vector<int64_t>& rows) {
  Losses losses;
  for (const int64_t row : rows) {
    const Batch batch = data.batch({row});
    const Array scores = clone(std::get<Array>(model.run(batch)[0]), DType::kFloat64);
    const int64_t label = ir::array_of(batch.labels[0]).as<int64_t>()[0];
    if (label >= 0 && scores.size() > 0 && label < std::max<int64_t>(scores.size(), 2))
      losses.push_back(cross_entropy(elements(scores), label));
  }
  return losses;
}

/// By a good share, and by more than two standard errors of the examples' differences.
bool is_clearly_lower(const Losses& lower, const Losses& higher) {
  const double gain = mean(higher) - mean(lower);
  double squares = 0;
  for (size_t i = 0; i < lower.size(); ++i) squares += std::pow(higher[i] - lower[i] - gain, 2);
  const auto count = static_cast<double>(lower.size());
  return mean(lower) < 0.7 * mean(higher) && gain > 2 * std::sqrt(squares / count / (count - 1));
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
  const Losses usual_losses = losses_of(model, data, rows);
  if (usual_losses.size() < 2 || mean(usual_losses) < kNegligibleLoss) return std::nullopt;
  std::string best = usual;
  Losses best_losses = usual_losses;
  for (const std::string preset : data::kPresets) {
    const auto means = std::ssize(data::preset_named(preset).mean);
    if (preset == usual || means > channels) continue;
    apply(preset);
    const Losses losses = losses_of(model, data, rows);
    if (mean(losses) < mean(best_losses)) std::tie(best, best_losses) = std::pair(preset, losses);
  }
  // An untrained head does best on the faintest input, where its loss is that of a blind guess.
  const double blind = std::log(std::max<int64_t>(analysis::class_count(output), 2));
  if (mean(best_losses) > blind / 2 || !is_clearly_lower(best_losses, usual_losses))
    return std::nullopt;
  return {{best, fmt::format("the lowest loss on {} pictures, {:.3g} against {:.3g} for {}",
                             rows.size(), mean(best_losses), mean(usual_losses), usual)}};
}

}  // namespace

bool runs_with(const DatasetBuilder& builder, FunctionRef<void(DatasetBuilder&)> feed) {
  try {
    DatasetBuilder trial = builder;
    feed(trial);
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
