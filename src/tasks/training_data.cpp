#include "tasks/training_data.h"

#include "data/numbers.h"
#include "dataset/examples.h"
#include "dataset/splits.h"
#include "eval/losses.h"
#include "pullback/transfer.h"
#include "tasks/options.h"
#include "tensor/fail.h"

namespace pullback::tasks {
namespace {

using eval::TaskType;

/// The reader has already told classes from values where one number labels each example.
TaskType likely_task(const dataset::LabelInfo& labels) {
  if (labels.row_shape.empty() || product(labels.row_shape) == 1)
    return labels.classes.empty() ? TaskType::kRegression : TaskType::kClasses;
  if (!labels.scaling.empty()) return TaskType::kRegression;
  if (labels.distributions) return TaskType::kClasses;
  const bool yes_or_no = labels.whole && labels.least >= 0 && labels.most <= 1;
  return yes_or_no ? TaskType::kBinary : TaskType::kRegression;
}

}  // namespace

TrainingSplit split_for_training(const Dataset& all, const Graph& graph,
                                 const LabelledData& labelled, const FineTuneOptions& options) {
  const std::optional<data::Numeral> share = data::parse_numeral(options.validation, '.');
  std::optional<Data> given = options.validation_data;
  if (!given && !share && !options.validation.empty()) given = options.validation;
  if (!given && !share) given = dataset::validation_split(labelled.sources.data);
  if (given) {
    DataOptions alike = labelled.data_options(graph);
    alike.test = true;
    return {all, load_dataset(*given, graph, alike)};
  }
  // Fewer examples would say little, and would be missed in training.
  constexpr int64_t kFewest = 100;
  const bool needed = options.patience > 0 || options.keep_best;
  const double usual = std::min(0.1, 10000 / static_cast<double>(all.size()));
  const double fraction = share ? share->value : all.size() >= kFewest || needed ? usual : 0;
  if (fraction < 0 || fraction >= 1)
    bad_usage("{}: a fraction is at least 0 and below 1", option("validation"));
  if (fraction == 0 && needed)
    bad_usage("{} and {} need validation data", option("patience"), option("keep_best"));
  if (fraction == 0) return {all};
  const auto [training, validation] = all.split(fraction, options.seed);
  return {training, validation};
}

Graph with_head_for(const Dataset& data, const Graph& graph, const LabelledData& labelled,
                    const std::string& pool) {
  const std::vector<dataset::LabelInfo>& labels = dataset::examples_of(data).labels;
  const ObjectiveOptions& objective = labelled.objective;
  if (labels.size() != 1 || !labels[0].output.empty() || objective.outputs.size() > 1)
    bad_usage("{} makes one output, for one {} without a name", option("new_head"),
              option("label"));
  const dataset::LabelInfo& info = labels[0];
  const TaskType task =
      objective.losses.empty() ? likely_task(info) : eval::loss_named(objective.losses[0]).task;
  if (info.classes.size() == 1) {
    fail("{}: every example has the class \"{}\", but a new head needs two classes or more",
         dataset::name_of(labelled.sources.data), info.classes[0]);
  }
  int64_t width = product(info.row_shape);
  if (task == TaskType::kClasses && info.whole && !info.distributions) {
    width = std::max(std::ssize(info.classes), static_cast<int64_t>(info.most) + 1);
    if (info.classes.empty() && width > data.size() * product(info.row_shape)) {
      fail("{}: labels up to {} are too many for classes; for values, choose mse as {}",
           dataset::name_of(labelled.sources.data), info.most, option("loss"));
    }
  }
  const Tensors named = labelled.named_outputs(graph);
  return with_new_head(graph, width,
                       {named.empty() ? Tensor() : named[0], pool, task == TaskType::kClasses});
}

}  // namespace pullback::tasks
