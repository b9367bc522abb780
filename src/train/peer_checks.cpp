// Checks that all peers train the same model with the same options.
#include <algorithm>

#include "graph/builder.h"
#include "graph/describe.h"
#include "tensor/fail.h"
#include "train/trainer.h"

namespace pullback::train {
namespace {

std::string digest(const Array& array) {
  const Array flat = contiguous(array);
  return fmt::format("{} {};", describe(flat),
                     std::hash<std::string_view>()({flat.as<char>(), flat.byte_size()}));
}

std::string settings_of(const Objective& objective) {
  const LossOptions& options = objective.loss.options();
  std::string text = fmt::format("{} {} {} {} {} {}", objective.loss.name(),
                                 objective.output.name(), objective.weight, options.label_smoothing,
                                 options.delta.value_or(1), objective.from_logits.value_or(true));
  if (options.ignore_index) text += fmt::format(" ignores {}", *options.ignore_index);
  for (const double weight : options.class_weights) text += fmt::format(" {}", weight);
  return text + ';';
}

std::string settings_of(const OptimizerSpec& method) {
  return fmt::format("{} {} {} {} {} {} {} {};", method.name, method.moments.beta1,
                     method.moments.beta2, method.moments.eps, method.penalty.weight_decay,
                     method.penalty.decoupled, method.penalty.l1, method.nesterov);
}

}  // namespace

void TrainerImpl::require_same_peers() {
  if (peers.alone() || peers_agree_) return;
  ir::Values roots = parameters;
  std::string losses;
  for (const eval::Criterion& criterion : criteria) {
    for (const ir::Value* source : criterion.sources()) roots.push_back(source);
    losses += settings_of(criterion.objective());
  }
  // Integers and untrained variables are left out: they may hold a batch size or a counter, which
  // can rightly differ between peers.
  std::string ops;
  std::string weights;
  for_each_nested(schedule(module->root(), roots), [&](const ir::Node& node) {
    const ir::Value* value = node.output();
    if (!value->type.differentiable()) return;
    ops += fmt::format("{};", node.op->name);
    if (const Array* literal = literal_of(value)) ops += digest(*literal);
    const ir::Slot* slot = slot_of(value);
    if (slot != nullptr && (!slot->variable || std::ranges::count(parameters, value) != 0)) {
      weights += digest(module->read(*slot));
    }
  });
  std::string trained;
  for (const ir::Value* value : parameters) trained += describe(value) + to_string(value->type);
  std::string optimizers;
  for (const OptimizerSpec& method : methods) optimizers += settings_of(method);
  for (const ParameterGroup& group : options.groups) {
    for (const Tensor& member : group.parameters) optimizers += member.name() + ',';
    optimizers += ';';
  }
  peers.require_same({{"the model's ops", ops},
                      {"the model's weights", weights},
                      {"the parameters to train", trained},
                      {"the loss", losses},
                      {"the optimizer", optimizers},
                      {"clipping", fmt::format("{} {}", options.clip_norm, options.clip_value)},
                      {"dropout or the training of norms",
                       fmt::format("{} {}", options.dropout, options.train_norms)},
                      {"accumulation", fmt::format("{}", options.accumulate)},
                      {"the updates made so far", fmt::format("{}", updater->updates)}});
  peers_agree_ = true;
}

}  // namespace pullback::train
