#include "tasks/training_choices.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <unordered_map>

#include "analysis/claims.h"
#include "analysis/queries.h"
#include "analysis/real_values.h"
#include "data/records.h"
#include "data/text.h"
#include "dataset/examples.h"
#include "eval/criterion.h"
#include "graph/access.h"
#include "graph/all_ops.h"
#include "platform/system.h"
#include "tasks/options.h"
#include "tasks/text.h"
#include "tensor/fail.h"
#include "transform/quantized/weights.h"

namespace pullback {
namespace tasks {
namespace {

std::string weight_name(const ir::Value* value) {
  const std::string name = ir::wrap(value).name();
  return name.empty() ? ir::slot_of(value)->key : name;
}

/// PyTorch's name for a weight of the node "/layer1/layer1.0/conv1/Conv": "layer1.0.conv1.weight".
std::string name_in_pytorch(std::string_view node, const ir::Value* weight) {
  const auto parts = data::split(node, '/');
  std::string name;
  for (size_t i = 1; i + 1 < parts.size(); ++i) {
    const std::string part = std::string(parts[i]) + '.';
    if (!parts[i + 1].starts_with(part)) name += part;
  }
  return name + (weight->type.shape && weight->type.shape->size() == 1 ? "bias" : "weight");
}

/// Matches patterns against the names of weights. PyTorch's exporter calls the matrix of a Linear
/// "onnx::MatMul_12", so such a weight also goes by the name of its layer.
class WeightMatcher {
 public:
  explicit WeightMatcher(const ir::Module& module) {
    // For each value that no input goes into: the unnamed weights that do.
    std::unordered_map<const ir::Value*, ir::ValueSet> sources;
    for (const ir::Node* node : module.nodes()) {
      ir::ValueSet weights;
      bool reads_data = node->inputs.empty() && !node->is(ops::kStored, ops::kLiteral);
      if (node->is(ops::kStored) && weight_name(node->output()).find(kUnnamed) != std::string::npos)
        weights.insert(node->output());
      for (const ir::Value* input : node->inputs) {
        const auto found = sources.find(input);
        reads_data |= found == sources.end();
        if (found != sources.end() && !node->is(ops::kShapeOf))
          weights.insert(found->second.begin(), found->second.end());
      }
      if (!reads_data) {
        for (const ir::Value& output : node->outputs) sources[&output] = weights;
      } else if (node->origin && node->origin->node.starts_with('/')) {
        for (const ir::Value* weight : weights) add(weight, node->origin->node);
      }
    }
  }

  bool operator()(const std::string& pattern, const ir::Value* weight) const {
    const auto fits = [&](const std::string& name) {
      return name == pattern || platform::matches_glob(pattern, name);
    };
    const auto other = other_names_.find(weight);
    return fits(weight_name(weight)) || (other != other_names_.end() && fits(other->second));
  }

 private:
  static constexpr std::string_view kUnnamed = "onnx::";

  void add(const ir::Value* weight, std::string_view node) {
    // In a model of several files, "encoder." or "decoder." comes first.
    const std::string name = weight_name(weight);
    other_names_.try_emplace(weight,
                             name.substr(0, name.find(kUnnamed)) + name_in_pytorch(node, weight));
  }

  std::unordered_map<const ir::Value*, std::string> other_names_;
};

[[noreturn]] void no_match(const char* name, const std::string& pattern) {
  fail(
      "{} \"{}\" matches no weight; `pullback inspect --all` lists them, and * stands for any text",
      option(name), pattern);
}

/// A file marks a norm's statistics as frozen variables, just as the weights of a frozen layer.
bool is_frozen_statistic(const analysis::Weight& weight, const ir::Values& scores) {
  return !weight.trainable && ir::slot_of(weight.value)->variable &&
         (analysis::claim_on(weight.value, {}) == analysis::Claim::kFixedName ||
          analysis::cutting_nodes(scores, {weight.value})[0] != nullptr);
}

constexpr double kLargeModel = 1e6;

/// These step by about the learning rate, whatever the size of the gradient.
bool is_like_adam(const FineTuneOptions& options) {
  constexpr std::string_view kNames[] = {"adam", "adamw", "amsgrad", "adamax", "nadam"};
  return std::ranges::count(kNames, options.optimizer) > 0;
}

/// For `size` weights. These are the usual rates: 1e-4 for ResNet-18, 4e-5 for BERT and 2e-5 for
/// BERT-large.
double pretrained_rate(double size) {
  const double rate = 0.4 / std::sqrt(size);
  const double unit = std::pow(10, std::floor(std::log10(rate)));
  return std::round(rate / unit) * unit;
}

/// The elements of all that a graph stores, be it trained or not.
double stored_size(const Graph& graph) {
  double size = 0;
  for (const ir::Node* node : ir::module_of(graph)->nodes()) {
    const ir::Value* value = node->output();
    if (ir::slot_of(value) != nullptr && value->type.is_static())
      size += static_cast<double>(product(*value->type.shape));
  }
  return size;
}

bool is_large_language_model(const Graph& graph, const Dataset& training) {
  return dataset::examples_of(training).language && stored_size(graph) >= kLargeModel;
}

}  // namespace

optim::Optimizer make_optimizer(const FineTuneOptions& options, const optim::Schedule& rate) {
  const std::string& optimizer = options.optimizer;
  const optim::Penalty penalty{
      .weight_decay = options.weight_decay.value_or(optimizer == "adamw" ? 0.01 : 0),
      .l1 = options.l1};
  const optim::Moments moments{.beta1 = options.momentum.value_or(0.9)};
  if (optimizer == "sgd") return optim::SGD(rate, {options.momentum.value_or(0)}, penalty);
  if (optimizer == "nesterov") return optim::SGD(rate, {moments.beta1, true}, penalty);
  if (optimizer == "adam") return optim::Adam(rate, moments, penalty);
  if (optimizer == "adamw") return optim::AdamW(rate, moments, penalty);
  if (optimizer == "amsgrad") return optim::AMSGrad(rate, moments, penalty);
  if (optimizer == "adamax") return optim::Adamax(rate, moments, penalty);
  if (optimizer == "nadam") return optim::NAdam(rate, moments, penalty);
  if (optimizer == "adabelief") return optim::AdaBelief(rate, moments, penalty);
  if (options.momentum) bad_usage("{} takes no {}", optimizer, option("momentum"));
  if (optimizer == "adagrad") return optim::Adagrad(rate, 1e-10, penalty);
  if (optimizer == "rmsprop") return optim::RMSprop(rate, 0.99, 1e-8, penalty);
  if (optimizer != "adadelta") bad_usage("{} needs a name", option("optimizer"));
  return optim::Adadelta(rate, 0.9, 1e-6, penalty);
}

std::pair<optim::Schedule, std::string> make_schedule(const FineTuneOptions& options, double peak,
                                                      int64_t updates) {
  // A learning rate that the user gives is used as it is.
  const std::string kind = !options.schedule.empty() ? options.schedule
                           : options.lr              ? "constant"
                                                     : "cosine";
  const int64_t rise =
      options.warmup.value_or(options.lr ? 0 : std::min<int64_t>(divide_up(updates, 10), 500));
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

int64_t parameter_count(const Tensors& weights) {
  int64_t count = 0;
  for (const Tensor& weight : weights) count += std::max<int64_t>(weight.size(), 0);
  return count;
}

std::optional<double> body_rate(const FineTuneOptions& options, const Tensors& body) {
  const auto size = static_cast<double>(parameter_count(body));
  if (!options.new_head || options.lr || options.lora > 0 || !options.lr_scale.empty() ||
      size < kLargeModel || !is_like_adam(options)) {
    return std::nullopt;
  }
  // A search would serve the head, which starts from nothing, and the body would forget what it
  // knew.
  return pretrained_rate(size);
}

int64_t batch_size_for(const FineTuneOptions& options, const Dataset& training) {
  const int64_t usual = dataset::examples_of(training).usual_batch_size;
  return options.batch_size.value_or(usual > 0 ? usual : kUsualBatchSize);
}

std::optional<double> language_model_rate(const FineTuneOptions& options, const Graph& graph,
                                          const Dataset& training) {
  if (!is_large_language_model(graph, training) || !is_like_adam(options)) return std::nullopt;
  const double rate = pretrained_rate(stored_size(graph));
  // LoRA's matrices learn best at about ten times the rate of the weights themselves.
  return options.lora > 0 ? std::clamp(10 * rate, 2e-4, 1e-3) : rate;
}

int64_t fewest_steps(const Graph& graph, const Dataset& training, bool keeps_best) {
  constexpr int64_t kUsual = 150;
  // More passes over a few texts would teach it little but those texts.
  if (is_large_language_model(graph, training)) return kUsual / 5;
  const dataset::Examples& examples = dataset::examples_of(training);
  const auto takes_rows_of_levels = [](const ir::Value* input) {
    return analysis::real_value(input) != input && input->type.shape.value_or(Dims()).size() == 2;
  };
  const bool has_rows =
      !examples.float_columns.empty() ||
      (std::ranges::any_of(ir::module_of(graph)->inputs(), takes_rows_of_levels) &&
       !examples.are_pictures() && examples.preprocessing["sound"].is_null());
  const bool is_table = has_rows && examples.preprocessing["text"].is_null();
  // A recogniser says only blanks for its first few hundred steps.
  const bool is_ctc =
      !examples.labels.empty() && examples.labels[0].kind == dataset::LabelKind::kTranscripts;
  if (!keeps_best || !(is_table || is_ctc)) return kUsual;
  // A small model of a table needs more, and takes them in a moment. Going back to the best epoch
  // undoes any overfitting.
  constexpr int64_t kMost = 2000;
  constexpr int64_t kSmall = 100'000;
  return std::clamp(kMost * kSmall / (1 + parameter_count(graph.parameters())), kUsual, kMost);
}

Tensors choose_parameters(const FineTuneOptions& options, const Graph& graph,
                          const std::vector<Objective>& objectives) {
  ir::Module& module = *ir::module_of(graph);
  ir::Values scores;
  for (const Objective& one : objectives)
    scores.push_back(ir::value_of(eval::Criterion(module, one).scores()));
  const std::vector<transform::StoredWeight> weights = transform::all_weights(module, scores);
  const WeightMatcher matches(module);
  std::vector<bool> chosen;
  for (const analysis::Weight& weight : weights)
    chosen.push_back(options.train.empty() && weight.trainable);
  for (const std::string& pattern : options.train) {
    std::vector<size_t> found;
    for (size_t i = 0; i < weights.size(); ++i) {
      if (matches(pattern, weights[i].value)) found.push_back(i);
    }
    if (found.empty()) no_match("train", pattern);
    const auto prefer = [&](const auto& is_preferred) {
      if (std::ranges::any_of(found, is_preferred)) std::erase_if(found, std::not_fn(is_preferred));
    };
    // Frozen weights are trained only by a pattern that matches nothing trainable, and statistics
    // only by one that matches nothing else.
    prefer([&](size_t i) { return weights[i].trainable; });
    prefer([&](size_t i) { return !is_frozen_statistic(weights[i], scores); });
    for (const size_t i : found) chosen[i] = true;
  }
  for (const std::string& pattern : options.freeze) {
    bool found = false;
    for (size_t i = 0; i < weights.size(); ++i) {
      if (!matches(pattern, weights[i].value)) continue;
      chosen[i] = false;
      found = true;
    }
    if (!found) no_match("freeze", pattern);
  }
  Tensors parameters;
  for (size_t i = 0; i < weights.size(); ++i) {
    if (chosen[i]) parameters.push_back(ir::wrap(weights[i].value));
  }
  return parameters;
}

std::vector<ParameterGroup> make_groups(const FineTuneOptions& options, const Tensors& parameters,
                                        const optim::Schedule& rate) {
  std::vector<ParameterGroup> groups;
  for (const std::string& spec : options.lr_scale) {
    const size_t sign = spec.rfind('=');
    const std::optional<data::Numeral> factor = data::parse_numeral(spec.substr(sign + 1), '.');
    if (sign == std::string::npos || !factor || factor->value < 0) {
      bad_usage("{}: \"{}\" is not like \"encoder.*=0.1\"", option("lr_scale"), spec);
    }
    if (parameters.empty()) no_match("lr_scale", spec.substr(0, sign));
    const WeightMatcher matches(*ir::module_of(parameters[0]));
    Tensors members = parameters;
    std::erase_if(members, [&](const Tensor& one) {
      return !matches(spec.substr(0, sign), ir::value_of(one));
    });
    if (members.empty()) no_match("lr_scale", spec.substr(0, sign));
    groups.push_back({members, make_optimizer(options, optim::Schedule([=](int64_t step) {
                                                return factor->value * rate(step);
                                              }))});
  }
  return groups;
}

}  // namespace tasks

using namespace tasks;

Options options_of(FineTuneOptions& options) {
  Options all{threads_option(options.threads),
              device_option(options.device),
              precision_option(options.precision),
              {"out", &options.out, "TUNED", "Where to write the tuned model"},
              {"fold_scale", &options.fold_scale, "",
               "Put a scaling from a JSON file into it, as a fitted one is"},
              {"report", &options.report, "FILE", "Write the results as one HTML page"}};
  add_labelled_options(all, options.data, options.feed, options.classes, options.objective, true);
  add_group(
      all, "Training",
      {{"epochs", &options.epochs, "N",
        "Passes over the data (default: up to 3, more if it is small)", 0},
       {"batch_size", &options.batch_size, "N",
        "Examples in a step, over all processes (default: 32; up to 8 texts)", 1},
       {"accumulate", &options.accumulate, "N", "Steps in an update", 1},
       {"seed", &options.seed, "N", "Decides the order, the hold-out and random ops", 0},
       {"no_shuffle", &options.no_shuffle, "", "Take the examples in order"},
       {"optimizer",
        &options.optimizer,
        "NAME",
        "sgd, adam, adamw, adabelief, rmsprop, ...",
        {},
        {"sgd", "nesterov", "adam", "adamw", "amsgrad", "adamax", "nadam", "adabelief", "adagrad",
         "rmsprop", "adadelta"}},
       {"lr", &options.lr, "X", "The learning rate (default: found by short trials)", 0},
       {"lr_scale", &options.lr_scale, "PATTERN=X", "A multiple of it for some weights"},
       {"schedule",
        &options.schedule,
        "NAME",
        "constant, cosine, linear, step, exponential or cyclic",
        {},
        {"constant", "cosine", "linear", "step", "exponential", "cyclic"}},
       {"warmup", &options.warmup, "N", "Updates over which the learning rate rises", 0},
       {"momentum", &options.momentum, "X", "Momentum, or Adam's first beta", 0},
       {"weight_decay", &options.weight_decay, "X", "An L2 penalty; for adamw, decoupled", 0},
       {"l1", &options.l1, "X", "An L1 penalty", 0},
       {"clip_norm", &options.clip_norm, "X", "Limit the gradients' joint norm", 0},
       {"clip_value", &options.clip_value, "X", "Limit each of their elements", 0},
       {"dropout", &options.dropout, "", "Switch the model's own dropout on in training"},
       {"train_norms", &options.train_norms, "", "Train batch norms on each batch's statistics"}});
  add_group(
      all, "Validation and checkpoints",
      {{"validation", &options.validation, "PATH|FRACTION",
        "Data to hold out (default: 0.1; 0 for none)"},
       {"validate_every", &options.validate_every, "N", "Epochs between validations", 1},
       {"patience", &options.patience, "N", "Stop after N epochs that are no better", 0},
       {"keep_best", &options.keep_best, "",
        "Write the best epoch (the default from 100 examples on)"},
       {"keep_last", &options.keep_last, "", "Write the last epoch, not the best"},
       {"checkpoint", &options.checkpoint, "DIR", "Save the state each epoch, and on Ctrl-C"},
       {"checkpoint_seconds", &options.checkpoint_seconds, "X", "And this often", 0},
       {"keep_checkpoints", &options.keep_checkpoints, "N", "The newest to keep; 0 for all", 0},
       {"resume", &options.resume, "", "Go on from the newest checkpoint, if there is one"}});
  add_group(
      all, "Transfer learning",
      {{"train", &options.train, "PATTERN", "Train only the weights that match, as in \"fc.*\""},
       {"freeze", &options.freeze, "PATTERN", "Leave those that match as they are"},
       {"new_head", &options.new_head, "", "Give the model a classifier for the data's classes"},
       {"pool",
        &options.pool,
        "HOW",
        "How the tokens of a text become one vector, for a new head or for pairs",
        {},
        {"mean", "cls", "max", "last"}},
       {"lora", &options.lora, "RANK", "Train thin matrices, and merge them into the weights", 0},
       {"lora_alpha", &options.lora_alpha, "X", "Scale their product by X / RANK (default: by 2)",
        0}});
  return all;
}

}  // namespace pullback
