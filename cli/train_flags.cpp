#include "train_flags.h"

#include <fnmatch.h>

#include <algorithm>
#include <cmath>

#include "data/records.h"
#include "graph/access.h"
#include "tensor/fail.h"
#include "train/criterion.h"
#include "train/parameters.h"

namespace pullback::cli {
namespace {

std::string name_of(const ir::Value* value) {
  const std::string name = ir::wrap(value).name();
  return name.empty() ? ir::slot_of(value)->key : name;
}

bool matches(const std::string& pattern, const ir::Value* value) {
  const std::string name = name_of(value);
  return name == pattern || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

[[noreturn]] void no_match(const char* option, const std::string& pattern) {
  fail(
      "{} \"{}\" matches no weight; `pullback inspect --all` lists them, and * stands for any text",
      option, pattern);
}

}  // namespace

void TrainFlags::add_to(Command& command) {
  command.common(common);
  command.option("-o,--out", output, "TUNED", "Where to write the tuned model").required();
  command.flag("--fold-scale", fold_scale,
               "Put --scale into it, so that it takes the table's units");
  objective.add_to(command, true);
  command.group("Training");
  command.option("--epochs", epochs, "N", "Passes over the data (default: 3, more if it is small)")
      .at_least(0);
  command.option("--batch-size", batch_size, "N", "Examples in a step, over all processes")
      .at_least(1);
  command.option("--accumulate", accumulate, "N", "Steps in an update").at_least(1);
  command.option("--seed", seed, "N", "Decides the order, the hold-out and random ops").at_least(0);
  command.flag("--no-shuffle", in_order, "Take the examples in order");
  command.option("--optimizer", optimizer, "NAME", "sgd, adam, adamw, adabelief, rmsprop, ...")
      .one_of({"sgd", "nesterov", "adam", "adamw", "amsgrad", "adamax", "nadam", "adabelief",
               "adagrad", "rmsprop", "adadelta"});
  command.option("--lr", lr, "X", "The learning rate (default: found by a short probe)")
      .at_least(0);
  command.option("--lr-scale", lr_scales, "PATTERN=X", "A multiple of it for some weights");
  command
      .option("--schedule", schedule, "NAME",
              "constant, cosine, linear, step, exponential or cyclic")
      .one_of({"constant", "cosine", "linear", "step", "exponential", "cyclic"});
  command.option("--warmup", warm_up, "N", "Updates over which the rate rises").at_least(0);
  command.option("--momentum", momentum, "X", "Momentum, or Adam's first beta").at_least(0);
  command.option("--weight-decay", weight_decay, "X", "An L2 penalty; for adamw, decoupled")
      .at_least(0);
  command.option("--l1", l1, "X", "An L1 penalty").at_least(0);
  command.option("--clip-norm", clip_norm, "X", "Limit the gradients' joint norm").at_least(0);
  command.option("--clip-value", clip_value, "X", "Limit each of their elements").at_least(0);
  command.group("Validation and checkpoints");
  command.option("--validation", validation, "PATH|FRACTION",
                 "Data to hold out (default: 0.1; 0 for none)");
  command.option("--validate-every", validate_every, "N", "Epochs between validations").at_least(1);
  command.option("--patience", patience, "N", "Stop after N epochs that are no better").at_least(1);
  command.flag("--keep-best", keep_best, "Write the best epoch, not the last");
  command.option("--checkpoint", checkpoint, "DIR", "Save the state each epoch, and on Ctrl-C");
  command.option("--checkpoint-seconds", checkpoint_seconds, "X", "And this often").at_least(0);
  command.option("--keep-checkpoints", keep_checkpoints, "N", "The newest to keep; 0 for all")
      .at_least(0);
  command.flag("--resume", resume, "Go on from the newest checkpoint, if there is one");
  command.group("Transfer learning");
  command.option("--train", train, "PATTERN", "Train only the weights that match, as in \"fc.*\"");
  command.option("--freeze", freeze, "PATTERN", "Leave those that match as they are");
  command.flag("--new-head", new_head, "Give the model a classifier for the data's classes");
  command.option("--pool", pool, "HOW", "Before an encoder's head: mean (masked) or cls")
      .one_of({"mean", "cls"});
  command.option("--lora", lora, "RANK", "Train thin matrices, and merge them into the weights")
      .at_least(1);
  command.option("--lora-alpha", lora_alpha, "X", "Scale their product by X / RANK (default: by 2)")
      .at_least(0);
}

optim::Optimizer TrainFlags::make_optimizer(const optim::Schedule& rate) const {
  const optim::Penalty penalty{
      .weight_decay = weight_decay.value_or(optimizer == "adamw" ? 0.01 : 0), .l1 = l1};
  const optim::Moments moments{.beta1 = momentum.value_or(0.9)};
  if (optimizer == "sgd") return optim::SGD(rate, {momentum.value_or(0)}, penalty);
  if (optimizer == "nesterov") return optim::SGD(rate, {moments.beta1, true}, penalty);
  if (optimizer == "adam") return optim::Adam(rate, moments, penalty);
  if (optimizer == "adamw") return optim::AdamW(rate, moments, penalty);
  if (optimizer == "amsgrad") return optim::AMSGrad(rate, moments, penalty);
  if (optimizer == "adamax") return optim::Adamax(rate, moments, penalty);
  if (optimizer == "nadam") return optim::NAdam(rate, moments, penalty);
  if (optimizer == "adabelief") return optim::AdaBelief(rate, moments, penalty);
  if (momentum) throw UsageError(optimizer + " takes no --momentum");
  if (optimizer == "adagrad") return optim::Adagrad(rate, 1e-10, penalty);
  if (optimizer == "rmsprop") return optim::RMSprop(rate, 0.99, 1e-8, penalty);
  return optim::Adadelta(rate, 0.9, 1e-6, penalty);
}

std::pair<optim::Schedule, std::string> TrainFlags::make_schedule(double peak,
                                                                  int64_t updates) const {
  // A rate that the user gives is taken at its word.
  const std::string kind = !schedule.empty() ? schedule : lr ? "constant" : "cosine";
  const int64_t rise = warm_up.value_or(lr ? 0 : std::min<int64_t>(divide_up(updates, 10), 500));
  const int64_t steps = std::max<int64_t>(updates, 1);
  optim::Schedule rate = peak;
  if (kind == "cosine") rate = optim::cosine(peak, steps);
  if (kind == "linear") rate = optim::polynomial(peak, steps);
  if (kind == "step") rate = optim::staircase(peak, divide_up(steps, 3));
  if (kind == "exponential")
    rate = optim::exponential(peak, std::pow(0.01, 1.0 / static_cast<double>(steps)));
  if (kind == "cyclic") rate = optim::cyclic(peak / 10, peak, steps);
  if (rise == 0) return {rate, kind};
  return {rate.warm_up(rise),
          fmt::format("{} with a warm-up of {}", kind, counted(rise, "update"))};
}

Tensors TrainFlags::choose_parameters(const Graph& graph,
                                      const std::vector<Objective>& objectives) const {
  ir::Module& module = *ir::module_of(graph);
  ir::Values scores;
  for (const Objective& one : objectives)
    scores.push_back(ir::value_of(train::Criterion(module, one).scores()));
  const std::vector<train::Weight> weights = train::classify_weights(module, scores);
  std::vector<bool> chosen;
  for (const train::Weight& weight : weights) chosen.push_back(train.empty() && weight.trainable);
  for (const std::string& pattern : train) {
    const auto is_trainable = [&](const train::Weight& weight) {
      return weight.trainable && matches(pattern, weight.value);
    };
    // Statistics and the like are trained only by a pattern that matches nothing else.
    const bool only_trainable = std::ranges::any_of(weights, is_trainable);
    bool found = false;
    for (size_t i = 0; i < weights.size(); ++i) {
      if (only_trainable ? is_trainable(weights[i]) : matches(pattern, weights[i].value))
        chosen[i] = found = true;
    }
    if (!found) no_match("--train", pattern);
  }
  for (const std::string& pattern : freeze) {
    bool found = false;
    for (size_t i = 0; i < weights.size(); ++i) {
      if (!matches(pattern, weights[i].value)) continue;
      chosen[i] = false;
      found = true;
    }
    if (!found) no_match("--freeze", pattern);
  }
  Tensors parameters;
  for (size_t i = 0; i < weights.size(); ++i) {
    if (chosen[i]) parameters.push_back(ir::wrap(weights[i].value));
  }
  return parameters;
}

std::vector<ParameterGroup> TrainFlags::make_groups(const Tensors& parameters,
                                                    const optim::Schedule& rate) const {
  std::vector<ParameterGroup> groups;
  for (const std::string& spec : lr_scales) {
    const size_t sign = spec.rfind('=');
    const std::optional<data::Numeral> factor = data::parse_numeral(spec.substr(sign + 1), '.');
    if (sign == std::string::npos || !factor || factor->value < 0) {
      throw UsageError(fmt::format("--lr-scale: \"{}\" is not like \"encoder.*=0.1\"", spec));
    }
    Tensors members = parameters;
    std::erase_if(members, [&](const Tensor& one) {
      return !matches(spec.substr(0, sign), ir::value_of(one));
    });
    if (members.empty()) no_match("--lr-scale", spec.substr(0, sign));
    groups.push_back({members, make_optimizer(optim::Schedule(
                                   [=](int64_t step) { return factor->value * rate(step); }))});
  }
  return groups;
}

}  // namespace pullback::cli
