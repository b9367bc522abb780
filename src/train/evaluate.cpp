#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/access.h"
#include "tensor/fail.h"
#include "train/examples.h"
#include "train/metrics.h"
#include "train/step.h"

namespace pullback {
namespace train {
namespace {

constexpr size_t kWorstKept = 12;

bool has_fixed_width(const Criterion& criterion) {
  const Tensor& scores = criterion.scores();
  return criterion.task() == Task::kClasses ||
         (scores.has_rank() && (scores.rank() < 2 || scores.dim(-1) != kUnknown));
}

/// All that is gathered about one objective.
class Tally {
 public:
  Tally(const Criterion& criterion, const Examples& examples, size_t index, int64_t top_k)
      : task_(criterion.task() == Task::kSequences ? Task::kOther : criterion.task()),
        fixed_width_(has_fixed_width(criterion)),
        examples_(examples),
        top_k_(top_k) {
    if (index < examples.labels.size()) facts_ = examples.labels[index];
  }

  /// What `add` takes, in its order.
  [[nodiscard]] ir::Values fetches(const Terms& terms) const {
    ir::Values values{ir::value_of(terms.losses)};
    if (task_ == Task::kOther) return values;
    for (const Tensor& tensor : {terms.predictions, terms.expected, terms.counted}) {
      if (tensor.defined()) values.push_back(ir::value_of(tensor));
    }
    return values;
  }

  /// Each of the `rows` examples has `terms` terms in the loss, whose mean weight is `mass`.
  void add(std::span<Datum> results, int64_t rows, double terms, double mass) {
    const Array losses = clone(std::get<Array>(results[0]), DType::kFloat64);
    const auto* loss = losses.as<double>();
    const int64_t count = losses.size();
    total_ += std::accumulate(loss, loss + count, 0.0) / static_cast<double>(count) *
              static_cast<double>(rows) * terms;
    mass_ += mass * static_cast<double>(rows) * terms;
    const int64_t first = std::exchange(result_.examples, result_.examples + rows);
    const int64_t width = count % rows == 0 ? count / rows : 0;
    const auto loss_of = [&](int64_t row) {
      return std::accumulate(loss + row * width, loss + (row + 1) * width, 0.0) /
             static_cast<double>(width);
    };
    for (int64_t row = 0; row < rows && width > 0; ++row) {
      if (std::isnan(loss_of(row)))
        throw Diverged(examples_.name(first + row) + ": the loss is NaN");
    }
    if (task_ == Task::kOther) return;

    const Array predictions = facts_.scaling.undo(std::get<Array>(results[1]));
    const Array labels = facts_.scaling.undo(std::get<Array>(results[2]));
    const int64_t columns =
        predictions.rank() < 2 && task_ != Task::kClasses ? 1 : predictions.shape.back();
    // Where the last axis is a length that varies, its elements are one target.
    if (!scorer_) scorer_ = Scorer::make(task_, fixed_width_ ? columns : 1, top_k_);
    // Classes may vary too, where they are the positions in a padded text.
    if (task_ == Task::kClasses) scorer_->width = columns;
    scorer_->add_all(predictions, labels,
                     results.size() > 3 ? std::get<Array>(results[3]) : Array());
    for (int64_t row = 0; row < rows && width > 0; ++row) {
      std::vector<Evaluation::Example>& worst = result_.worst;
      const auto place =
          std::ranges::upper_bound(worst, loss_of(row), std::greater(), &Evaluation::Example::loss);
      if (place - worst.begin() == kWorstKept) continue;
      worst.insert(place, {"", first + row, loss_of(row), text_of(labels, row, rows, false),
                           text_of(predictions, row, rows, true)});
      if (worst.size() > kWorstKept) worst.pop_back();
    }
  }

  Evaluation finish() {
    if (result_.examples == 0) fail("there are no examples to evaluate");
    result_.measures.emplace_back("loss", total_ / mass_);
    result_.names =
        task_ == Task::kRegression || facts_.columns.size() > 1 ? facts_.columns : facts_.classes;
    if (scorer_) scorer_->finish(result_);
    for (Evaluation::Example& example : result_.worst) example.name = examples_.name(example.row);
    return std::move(result_);
  }

 private:
  [[nodiscard]] std::string class_name(size_t index) const {
    return index < facts_.classes.size() ? facts_.classes[index] : std::to_string(index);
  }

  [[nodiscard]] std::string text_of(const Array& all, int64_t row, int64_t rows,
                                    bool predicted) const {
    const std::span values(all.as<double>() + row * (all.size() / rows), all.size() / rows);
    const bool one_choice = task_ == Task::kClasses && values.size() == scorer_->width;
    if (task_ == Task::kClasses && values.size() == 1)
      return class_name(static_cast<size_t>(values[0]));
    if (one_choice || (task_ == Task::kBinary && values.size() == 1)) {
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

  Task task_;
  bool fixed_width_;
  const Examples& examples_;
  int64_t top_k_;
  LabelFacts facts_;
  std::unique_ptr<Scorer> scorer_;
  double total_ = 0;
  double mass_ = 0;
  Evaluation result_;
};

}  // namespace

std::vector<Evaluation> evaluate(const std::shared_ptr<ir::Module>& module,
                                 std::vector<Criterion>& criteria, const Examples& examples,
                                 const EvaluateOptions& options) {
  check_labels(examples, criteria);
  runtime::Runner runner(module, {.threads = options.threads, .seed = 0});
  std::vector<Tally> tallies;
  for (const Criterion& criterion : criteria) {
    tallies.emplace_back(criterion, examples, tallies.size(), options.top_k);
  }
  int64_t done = 0;
  Batches batches(examples, {options.batch_size});
  while (const std::optional<Batch> batch = batches.next()) {
    if (options.on_batch) options.on_batch(done);
    const Step step = resolve(*module, *batch);
    if (step.rows() == 0) fail("the batch is empty");
    const std::vector<Targets> targets = step.targets(criteria);
    const Slices slices(step.feeds);
    for (int64_t slice = 0; slice < slices.count(); ++slice) {
      const int64_t rows = slices.whole() ? step.rows() : slices.rows_in(slice);
      std::vector<const Terms*> terms;
      ir::Values fetches;
      std::vector<size_t> ends;
      for (size_t i = 0; i < criteria.size(); ++i) {
        terms.push_back(&criteria[i].terms(targets[i], rows < slices.length()));
        for (const ir::Value* value : tallies[i].fetches(*terms[i])) fetches.push_back(value);
        ends.push_back(fetches.size());
      }
      for (const Terms* part : terms)
        fetches.insert(fetches.end(), part->checks.begin(), part->checks.end());
      std::vector<runtime::Feed> feeds = feeds_with_targets(slices, slice, terms, targets);
      std::vector<Datum> results = runner.run(feeds, fetches);
      for (size_t i = 0, start = 0; i < criteria.size(); start = ends[i++]) {
        const auto count = static_cast<double>(criteria[i].count(targets[i], step.rows()));
        tallies[i].add(std::span(results).subspan(start, ends[i] - start), rows,
                       count / static_cast<double>(step.rows()), targets[i].mass);
      }
    }
    done += step.rows();
  }
  std::vector<Evaluation> results;
  results.reserve(tallies.size());
  for (Tally& tally : tallies) results.push_back(tally.finish());
  return results;
}

double total_loss(const std::vector<Criterion>& criteria, const std::vector<Evaluation>& results) {
  double loss = 0;
  for (size_t i = 0; i < criteria.size(); ++i)
    loss += criteria[i].objective().weight * results[i]["loss"];
  return loss;
}

}  // namespace train

std::vector<Evaluation> evaluate(const Graph& graph, const Dataset& data,
                                 const std::vector<Objective>& objectives,
                                 const EvaluateOptions& options) {
  const std::shared_ptr<ir::Overlay> overlay = ir::module_of(graph)->add_overlay();
  std::vector<train::Criterion> criteria;
  for (const Objective& objective : objectives)
    criteria.emplace_back(*ir::module_of(graph), objective, overlay);
  return train::evaluate(ir::module_of(graph), criteria, train::examples_of(data), options);
}

}  // namespace pullback
