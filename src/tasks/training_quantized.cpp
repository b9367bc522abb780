#include "tasks/training_quantized.h"

#include <algorithm>

#include "analysis/quantized_ops.h"
#include "analysis/real_values.h"
#include "dataset/examples.h"
#include "dataset/scaling.h"
#include "graph/access.h"
#include "graph/describe.h"
#include "tasks/options.h"
#include "tasks/text.h"
#include "tasks/training_choices.h"
#include "tensor/fail.h"
#include "transform/quantized/weights.h"

namespace pullback::tasks {
namespace {

/// They are given names if they have none, by which they are found in copies of the graph.
Tensors outputs_of(const std::vector<Objective>& objectives) {
  Tensors outputs;
  for (const Objective& objective : objectives) {
    outputs.push_back(objective.output);
    dataset::output_name(*ir::module_of(objective.output), ir::value_of(objective.output));
  }
  return outputs;
}

Tensors choose_and_warn(const Graph& graph, const std::vector<Objective>& objectives,
                        const FineTuneOptions& options, const Monitor& monitor) {
  ir::Values outputs;
  for (const Objective& objective : objectives) outputs.push_back(ir::value_of(objective.output));
  std::vector<transform::StoredWeight> lost =
      transform::all_weights(*ir::module_of(graph), outputs);
  std::erase_if(lost, [](const transform::StoredWeight& weight) { return !weight.is_cut_off; });
  if (!lost.empty() && options.train.empty()) {
    tell(monitor, Monitor::kWarning,
         fmt::format("{} cannot train, the last being {}: {}", counted(std::ssize(lost), "weight"),
                     describe(lost.back().value), lost.back().reason));
  }
  return choose_parameters(options, graph, objectives);
}

}  // namespace

QuantizedRun::QuantizedRun(const Graph& graph, const std::vector<Objective>& objectives,
                           const FineTuneOptions& options, const Monitor& monitor)
    : QuantizedRun(graph, objectives, options,
                   choose_and_warn(graph, objectives, options, monitor)) {}

QuantizedRun::QuantizedRun(const Graph& graph, const std::vector<Objective>& objectives,
                           const FineTuneOptions& options, const Tensors& chosen)
    : QuantizedTraining(graph, {outputs_of(objectives), chosen, options.lora, options.lora_alpha,
                                static_cast<std::uint64_t>(options.seed)}),
      options_(options),
      graph_(graph),
      objectives_(objectives),
      chosen_(chosen) {}

std::vector<Objective> QuantizedRun::objectives() const {
  std::vector<Objective> in_twin = objectives_;
  for (size_t i = 0; i < in_twin.size(); ++i) in_twin[i].output = outputs()[i];
  return in_twin;
}

std::string QuantizedRun::description() const {
  const int64_t packed = std::ssize(thin_matrices()) / 2;
  if (packed > 0)
    return fmt::format("LoRA leaves {} packed until the end", counted(packed, "weight"));
  return fmt::format("float masters for {}", counted(master_count(), "tensor"));
}

void QuantizedRun::update(const Dataset& training, int64_t batch_size) {
  graph_ = quantized(training, batch_size, options_.threads);
}

std::vector<Evaluation> QuantizedRun::evaluate(const Dataset& data, int64_t batch_size) const {
  std::vector<Objective> objectives = objectives_;
  for (Objective& objective : objectives) objective.output = graph_[objective.output.name()];
  return pullback::evaluate(graph_, data, objectives,
                            {.batch_size = batch_size, .threads = options_.threads});
}

void check_output_ranges(const std::vector<Objective>& objectives, const Dataset& training,
                         const Monitor& monitor) {
  const std::vector<dataset::LabelInfo>& labels = dataset::examples_of(training).labels;
  for (size_t i = 0; i < std::min(objectives.size(), labels.size()); ++i) {
    const ir::Value* reals = ir::value_of(objectives[i].output);
    const auto site = analysis::DequantizeSite::of(*reals->node, {});
    if (!site || !dataset::measures_differences(objectives[i].loss.name()) ||
        labels[i].kind == dataset::LabelKind::kKeypoints || !labels[i].scaling.empty())
      continue;
    const analysis::LevelOperand& output = site->operands[0];
    const auto grid = analysis::InputGrid::of(output.levels);
    if (!grid || ir::slot_of(analysis::spread_source(output.scale).value) != nullptr) continue;
    const auto [bottom, top] = grid->range();
    const double slack = (top - bottom) / 50;
    if (labels[i].least >= bottom - slack && labels[i].most <= top + slack) continue;
    const std::string sentence = fmt::format(
        "the targets run from {:.4g} to {:.4g}, but the output {} is quantised from {:.4g} to "
        "{:.4g}, and keeps that range; {} gives it one that holds them",
        labels[i].least, labels[i].most, describe(output.levels), bottom, top, option("new_head"));
    if (labels[i].least > top || labels[i].most < bottom) fail("{}", sentence);
    tell(monitor, Monitor::kWarning, sentence);
  }
}

}  // namespace pullback::tasks
