#include "tasks/training_verdict.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "dataset/scaling.h"
#include "graph/access.h"
#include "tasks/options.h"
#include "tasks/text.h"

namespace pullback::tasks {
namespace {

using dataset::ColumnStatistics;

template <class T>
const T* find_metric(const std::vector<std::pair<std::string, T>>& all, std::string_view name) {
  const auto found = std::ranges::find(all, name, &std::pair<std::string, T>::first);
  return found == all.end() ? nullptr : &found->second;
}

/// The constant prediction that is as good as the model, if there is one.
std::string matching_constant(const Evaluation& found) {
  if (const double* r2 = find_metric(found.metrics, "r2"))
    return *r2 < 0.01 ? "predicting the mean" : "";
  if (const double* f1 = find_metric(found.metrics, "entity_f1"))
    return *f1 == 0 && found["accuracy"] < 1 ? "finding no entity" : "";
  if (const double* cer = find_metric(found.metrics, "cer"))
    return *cer > 0.99 ? "giving no text" : "";
  const std::vector<double>* support = find_metric(found.details, "support");
  if (support == nullptr) return "";
  if (find_metric(found.metrics, "hamming_loss") != nullptr) {
    // The area is undefined if the answers never differ.
    const bool varies = !std::isnan(found["roc_auc"]);
    return varies && !(found["mcc"] > 0) ? "always giving the same answer" : "";
  }
  const auto most = std::ranges::max_element(*support);
  const double share = *most / std::reduce(support->begin(), support->end());
  // A model that trades some of the commonest class for the others has learned something.
  if (share == 1 || found["accuracy"] > share || found["mcc"] > 0.1) return "";
  return fmt::format("always predicting \"{}\"", found.names[most - support->begin()]);
}

/// The first of `names` whose values are far from the unit size that weights start out for.
std::string unscaled_column(const ColumnStatistics& statistics,
                            const std::vector<std::string>& names) {
  for (size_t i = 0; i < std::min(names.size(), statistics.columns().size()); ++i) {
    const ColumnStatistics::Column& column = statistics.columns()[i];
    const double size = std::hypot(column.mean, statistics.deviation(column));
    if (size > 20 || (size > 0 && size < 0.005))
      return fmt::format("the column \"{}\", whose values are about {:.3g}", names[i], size);
  }
  return "";
}

std::string likely_cause(const FineTuneResult& result, size_t objective, const Dataset& training,
                         const FineTuneOptions& options) {
  const dataset::Examples& examples = dataset::examples_of(training);
  const ir::Module& module = *ir::module_of(result.graph);
  if (!examples.float_columns.empty() && dataset::folded_scaling(module).inputs.empty()) {
    const dataset::TableStatistics statistics(training);
    std::string column;
    if (objective < examples.labels.size() && find_metric(result.after[objective].metrics, "r2"))
      column = unscaled_column(statistics.labels[objective], examples.labels[objective].columns);
    for (const auto& [input, names] : examples.float_columns) {
      if (column.empty()) column = unscaled_column(statistics.inputs.at(input), names);
    }
    if (!column.empty()) return fmt::format("{}; try {} standard", column, option("scale"));
  }
  const std::vector<Epoch>& epochs = result.history.epochs;
  // Such a model ranks the examples well, and only never dares to name a rare class.
  const Evaluation& found = result.after[objective];
  const double* area = find_metric(found.metrics, "roc_auc");
  if (area != nullptr && *area > 0.75 && found["accuracy"] > 0.75)
    return "that some classes are rare; try " + option("class_weights");
  const bool rises = epochs.size() > 1 && epochs.back().loss > epochs.front().loss;
  if (options.lr && (rises || result.worse))
    return "too high a learning rate; leave out " + option("lr");
  const bool falls =
      epochs.size() < 2 || epochs.back().loss < 0.98 * epochs[epochs.size() - 2].loss;
  // The loss of CTC rests on a plateau before the first characters come.
  if (falls || result.objectives[objective].loss.name() == "ctc")
    return "too little training; try more " + option("epochs");
  if (options.lr) return "the learning rate; leave out " + option("lr");
  return "that the inputs say little about these labels; check " + option("label");
}

}  // namespace

const char* measured_on(const FineTuneResult& result) {
  return result.validated ? "the validation data" : "training data";
}

double loss_change(const Report& report) {
  double change = 0;
  for (size_t i = 0; i < report.after.size(); ++i)
    change += report.objectives[i].weight * (report.after[i]["loss"] - report.before[i]["loss"]);
  return change;
}

bool is_worse(const Report& report) {
  double size = 0;
  for (size_t i = 0; i < report.before.size(); ++i)
    size += std::abs(report.objectives[i].weight * report.before[i]["loss"]);
  return loss_change(report) > 0.005 * size;
}

std::string advice_if_worse() {
  return fmt::format("try a lower {} or fewer {}", option("lr"), option("epochs"));
}

std::vector<std::string> useless_outputs(const FineTuneResult& result, const Dataset& training,
                                         const FineTuneOptions& options) {
  std::vector<std::string> sentences;
  for (size_t i = 0; i < result.after.size() && !result.history.losses.empty(); ++i) {
    const std::string constant = matching_constant(result.after[i]);
    if (constant.empty()) continue;
    const std::string what = result.after.size() == 1
                                 ? "model"
                                 : fmt::format("\"{}\"", result.objectives[i].output.name());
    sentences.push_back(fmt::format(
        "on {}, the tuned {} is no better than {}. The likely cause is {}", measured_on(result),
        what, constant, likely_cause(result, i, training, options)));
  }
  return sentences;
}

}  // namespace pullback::tasks
