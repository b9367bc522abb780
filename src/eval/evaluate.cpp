#include "eval/evaluate.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "data/option_names.h"
#include "data/storage.h"
#include "data/text.h"
#include "eval/example_metrics.h"
#include "eval/metrics.h"
#include "eval/targets.h"
#include "eval/text_metrics.h"
#include "eval/transcription.h"
#include "graph/access.h"
#include "graph/describe.h"
#include "tensor/fail.h"

namespace pullback {
namespace eval {
namespace {

constexpr size_t kWorstKept = 12;

bool has_fixed_width(const Criterion& criterion) {
  const Tensor& scores = criterion.scores();
  return criterion.task() == TaskType::kClasses ||
         (scores.has_rank() && (scores.rank() < 2 || scores.dim(-1) != kUnknown));
}

/// Accumulates the loss, the metrics and the worst examples of one objective.
class ObjectiveEvaluator {
 public:
  ObjectiveEvaluator(const Criterion& criterion, const dataset::Examples& examples, size_t index,
                     int64_t top_k)
      : task_(criterion.task() == TaskType::kSequences || criterion.task() == TaskType::kPairs
                  ? TaskType::kOther
                  : criterion.task()),
        fixed_width_(has_fixed_width(criterion)),
        examples_(examples),
        top_k_(top_k) {
    // A loss of the user's own does not arrange the labels.
    if (!criterion.objective().loss.function())
      example_metrics_ = ExampleMetrics::make(examples, index);
    // A cross-encoder's scores matter by their order.
    if (task_ == TaskType::kRegression && !examples.preprocessing["text"]["second"].is_null())
      ranks_.emplace();
    if (index < examples.labels.size()) info_ = examples.labels[index];
    // The probabilities of all tokens at all positions would take gigabytes.
    if (predicts_tokens()) task_ = TaskType::kOther;
  }

  /// The values whose results `add` takes, in that order.
  [[nodiscard]] ir::Values fetches(const LossGraph& graph) const {
    ir::Values values{ir::value_of(graph.losses)};
    if (predicts_tokens()) return {values[0], ir::value_of(graph.counted)};
    if (task_ == TaskType::kOther && !example_metrics_) return values;
    for (const Tensor& tensor : {graph.predictions, graph.expected, graph.counted}) {
      if (tensor.defined()) values.push_back(ir::value_of(tensor));
    }
    return values;
  }

  /// Each of the `rows` examples has `terms` terms in the loss, whose mean weight is `mean_weight`.
  void add(std::span<Datum> results, int64_t rows, double terms, double mean_weight) {
    const Array losses = clone(std::get<Array>(results[0]), DType::kFloat64);
    const auto* loss = losses.as<double>();
    const int64_t count = losses.size();
    total_ += std::accumulate(loss, loss + count, 0.0) / static_cast<double>(count) *
              static_cast<double>(rows) * terms;
    total_weight_ += mean_weight * static_cast<double>(rows) * terms;
    const int64_t first = std::exchange(result_.examples, result_.examples + rows);
    const int64_t width = count % rows == 0 ? count / rows : 0;
    const Array counted =
        predicts_tokens() ? clone(std::get<Array>(results[1]), DType::kFloat64) : Array();
    const auto loss_of = [&](int64_t row) {
      const auto sum = [&](const double* all) {
        return std::accumulate(all + row * width, all + (row + 1) * width, 0.0);
      };
      return sum(loss) /
             (counted.defined() ? sum(counted.as<double>()) : static_cast<double>(width));
    };
    for (int64_t row = 0; row < rows && width > 0; ++row) {
      if (std::isnan(loss_of(row)))
        throw Diverged(examples_.name(first + row) + ": the loss is NaN");
    }
    const auto keep_worst = [&](const auto& describe_row) {
      for (int64_t row = 0; row < rows && width > 0; ++row) {
        std::vector<Evaluation::Example>& worst = result_.worst;
        const auto place = std::ranges::upper_bound(worst, loss_of(row), std::greater(),
                                                    &Evaluation::Example::loss);
        if (place - worst.begin() == kWorstKept) continue;
        const auto [label, prediction] = describe_row(row);
        worst.insert(place, {"", first + row, loss_of(row), label, prediction});
        if (worst.size() > kWorstKept) worst.pop_back();
      }
    };
    const Array weights = results.size() > 3 ? std::get<Array>(results[3]) : Array();
    if (example_metrics_) {
      example_metrics_->add(std::get<Array>(results[1]), std::get<Array>(results[2]), weights);
      return keep_worst([&](int64_t row) { return example_metrics_->describe(row); });
    }
    if (predicts_tokens()) return keep_worst([](int64_t /*row*/) { return std::pair("", ""); });
    if (task_ == TaskType::kOther) return;

    const Array predictions = info_.scaling.undo(std::get<Array>(results[1]));
    const Array labels = info_.scaling.undo(std::get<Array>(results[2]));
    const int64_t columns =
        predictions.rank() < 2 && task_ != TaskType::kClasses ? 1 : predictions.shape.back();
    // Where the last axis is a length that varies, its elements are one target.
    if (!metrics_) metrics_ = Metrics::make(task_, fixed_width_ ? columns : 1, top_k_);
    // Classes may vary too, where they are the positions in a padded text.
    if (task_ == TaskType::kClasses) metrics_->width = columns;
    metrics_->add_all(predictions, labels, weights);
    if (ranks_ && columns == 1) ranks_->add(predictions, labels, weights);
    keep_worst([&](int64_t row) {
      return std::pair(text_of(labels, row, rows, false), text_of(predictions, row, rows, true));
    });
  }

  Evaluation finish() {
    if (result_.examples == 0) fail("there are no examples to evaluate");
    result_.metrics.emplace_back("loss", total_ / total_weight_);
    if (predicts_tokens())
      result_.metrics.emplace_back("perplexity", std::exp(total_ / total_weight_));
    result_.names =
        task_ == TaskType::kRegression || info_.columns.size() > 1 ? info_.columns : info_.classes;
    if (example_metrics_) example_metrics_->finish(result_);
    if (metrics_) metrics_->finish(result_);
    if (ranks_) result_.metrics.emplace_back("spearman", ranks_->spearman());
    for (Evaluation::Example& example : result_.worst)
      example.name =
          (examples_.picture_file ? examples_.picture_file : examples_.name)(example.row);
    return std::move(result_);
  }

 private:
  [[nodiscard]] bool predicts_tokens() const {
    return info_.kind == dataset::LabelKind::kNextTokens;
  }

  [[nodiscard]] std::string class_name(size_t index) const {
    return index < info_.classes.size() ? info_.classes[index] : std::to_string(index);
  }

  [[nodiscard]] std::string text_of(const Array& all, int64_t row, int64_t rows,
                                    bool predicted) const {
    const std::span values(all.as<double>() + row * (all.size() / rows), all.size() / rows);
    const bool one_choice = task_ == TaskType::kClasses && values.size() == metrics_->width;
    if (task_ == TaskType::kClasses && values.size() == 1)
      return class_name(static_cast<size_t>(values[0]));
    if (one_choice || (task_ == TaskType::kBinary && values.size() == 1)) {
      const auto best = std::ranges::max_element(values);
      const size_t choice = one_choice ? best - values.begin() : *best > 0.5;
      const double confidence = one_choice || choice == 1 ? *best : 1 - *best;
      return class_name(choice) + (predicted ? fmt::format(" ({:.0f}%)", 100 * confidence) : "");
    }
    constexpr size_t kShown = 4;
    std::string text;
    for (const double value : values.first(std::min(kShown, values.size()))) {
      text += fmt::format("{}{:.4g}", text.empty() ? "" : ", ", value);
    }
    return values.size() > kShown ? text + ", ..." : text;
  }

  TaskType task_;
  bool fixed_width_;
  const dataset::Examples& examples_;
  int64_t top_k_;
  std::unique_ptr<ExampleMetrics> example_metrics_;
  dataset::LabelInfo info_;
  std::unique_ptr<Metrics> metrics_;
  std::optional<RankCorrelation> ranks_;
  double total_ = 0;
  double total_weight_ = 0;
  Evaluation result_;
};

}  // namespace

void check_labels(const dataset::Examples& examples, const std::vector<Criterion>& criteria) {
  const analysis::BatchAxes& axes = criteria[0].batch_axes();
  if (examples.from_batch && axes.answer().value > size_t{0}) {
    fail(
        "the input {} has its examples along axis {}, but these arrays are cut along the first; "
        "give them to load_dataset",
        describe(axes.main_input()), *axes.answer().value);
  }
  for (size_t i = 0; i < std::min(criteria.size(), examples.labels.size()); ++i) {
    const dataset::LabelInfo& info = examples.labels[i];
    const Tensor& scores = criteria[i].scores();
    int64_t room = criteria[i].task() == TaskType::kBinary ? 2 : kUnknown;
    if (criteria[i].task() == TaskType::kClasses && scores.has_rank() && scores.rank() == 2)
      room = scores.dim(1);
    if (room > 1 && std::ssize(info.classes) > room) {
      fail(
          "the output {} has room for {} classes, but there are {}: {}; correct them, or use "
          "{}",
          describe(ir::value_of(criteria[i].objective().output)), room, info.classes.size(),
          data::quoted_list(info.classes), option("new_head"));
    }
    for (const auto& extreme : info.extremes) {
      data::located(extreme.first,
                    [&] { static_cast<void>(criteria[i].prepare(extreme.second, {})); });
    }
  }
}

std::vector<Evaluation> evaluate(const std::shared_ptr<ir::Module>& module,
                                 std::vector<Criterion>& criteria,
                                 const dataset::Examples& examples,
                                 const EvaluateOptions& options) {
  if (criteria.empty()) return {};
  check_labels(examples, criteria);
  runtime::Runner runner(module, {.threads = options.threads,
                                  .seed = 0,
                                  .device = options.device,
                                  .precision = options.precision});
  std::vector<ObjectiveEvaluator> evaluators;
  for (const Criterion& criterion : criteria) {
    evaluators.emplace_back(criterion, examples, evaluators.size(), options.top_k);
  }
  const analysis::BatchAxes& axes = criteria[0].batch_axes();
  int64_t done = 0;
  const int64_t most = examples.usual_batch_size > 0 ? examples.usual_batch_size : INT64_MAX;
  dataset::DataLoader batches(examples, {examples.ragged ? 1 : std::min(options.batch_size, most)});
  while (const std::optional<Batch> batch = batches.next()) {
    if (options.on_batch) options.on_batch(done);
    const dataset::ResolvedBatch resolved = dataset::resolve(*module, *batch);
    const int64_t all_rows = resolved.rows(axes);
    if (all_rows == 0) fail("the batch is empty");
    const std::vector<Targets> targets = targets_of(resolved, criteria);
    const dataset::MicroBatches micro_batches(resolved.feeds, axes);
    for (int64_t index = 0; index < micro_batches.count(); ++index) {
      const int64_t rows = micro_batches.whole() ? all_rows : micro_batches.rows_in(index);
      std::vector<const LossGraph*> graphs;
      ir::Values fetches;
      std::vector<size_t> ends;
      for (size_t i = 0; i < criteria.size(); ++i) {
        graphs.push_back(&criteria[i].loss_graph(targets[i], rows < micro_batches.length()));
        for (const ir::Value* value : evaluators[i].fetches(*graphs[i])) fetches.push_back(value);
        ends.push_back(fetches.size());
      }
      for (const LossGraph* part : graphs)
        fetches.insert(fetches.end(), part->checks.begin(), part->checks.end());
      std::vector<runtime::Feed> feeds = feeds_with_targets(micro_batches, index, graphs, targets);
      std::vector<Datum> results = runner.run(feeds, fetches);
      for (size_t i = 0, start = 0; i < criteria.size(); start = ends[i++]) {
        const auto count = static_cast<double>(criteria[i].count(targets[i], all_rows));
        evaluators[i].add(std::span(results).subspan(start, ends[i] - start), rows,
                          count / static_cast<double>(all_rows), targets[i].mean_weight);
      }
    }
    done += all_rows;
  }
  std::vector<Evaluation> results;
  results.reserve(evaluators.size());
  for (ObjectiveEvaluator& evaluator : evaluators) results.push_back(evaluator.finish());
  return results;
}

double total_loss(const std::vector<Criterion>& criteria, const std::vector<Evaluation>& results) {
  double loss = 0;
  for (size_t i = 0; i < criteria.size(); ++i)
    loss += criteria[i].objective().weight * results[i]["loss"];
  return loss;
}

}  // namespace eval

std::vector<Evaluation> evaluate(const Graph& graph, const Dataset& data,
                                 const std::vector<Objective>& objectives,
                                 const EvaluateOptions& options) {
  const std::shared_ptr<ir::Overlay> overlay = ir::module_of(graph)->add_overlay();
  std::vector<eval::Criterion> criteria;
  for (const Objective& objective : objectives)
    criteria.emplace_back(*ir::module_of(graph), objective, overlay);
  const dataset::Examples& examples = dataset::examples_of(data);
  std::vector<Evaluation> results =
      eval::evaluate(ir::module_of(graph), criteria, examples, options);
  // Decoding is too slow for the validation after each epoch, which takes the other function.
  if (!results.empty()) eval::measure_transcripts(graph, examples, options, results[0]);
  return results;
}

}  // namespace pullback
