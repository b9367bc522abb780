#include "train/trainer.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "analysis/parameters.h"
#include "data/shuffle.h"
#include "graph/all_ops.h"
#include "graph/builder.h"
#include "graph/describe.h"
#include "pullback/grad.h"
#include "pullback/ops/elementwise.h"
#include "pullback/ops/reduce.h"
#include "runtime/backends.h"
#include "tensor/fail.h"

namespace pullback::train {
namespace {

const ir::Value* parameter_in(ir::Module& module, const Tensor& tensor) {
  const ir::Value* value = runtime::value_in(module, tensor);
  while (value->node->is(ops::kIdentity)) value = value->node->inputs[0];
  if (ir::slot_of(value) == nullptr || !value->type.differentiable()) {
    fail("{} cannot be trained: it is not a stored float", describe(ir::value_of(tensor)));
  }
  return value;
}

bool contains(const ir::Values& values, const ir::Value* value) {
  return std::ranges::find(values, value) != values.end();
}

/// Whether float16 values lie on the way from `parameters` to `results`.
bool passes_through_float16(ir::Module& module, const ir::Values& parameters,
                            const ir::Values& results) {
  std::unordered_set<const ir::Node*> reached;
  for (const ir::Value* value : parameters) reached.insert(value->node);
  std::vector<const ir::Node*> between;
  for (const ir::Node* node : schedule(module.root(), results)) {
    node->for_each_dependency([&](const ir::Value* input) {
      if (input->type.differentiable() && reached.contains(input->node)) reached.insert(node);
    });
    if (reached.contains(node)) between.push_back(node);
  }
  bool found = false;
  for_each_nested(between, [&](const ir::Node& node) {
    for (const ir::Value& output : node.outputs) found |= output.type.dtype == DType::kFloat16;
  });
  return found;
}

/// `parameters`, but for each that `results` read only through one cast from float16 to float32,
/// that cast. Its gradient is the parameter's, and cannot overflow.
ir::Values widened(ir::Module& module, ir::Values parameters, const ir::Values& results) {
  std::unordered_map<const ir::Value*, std::vector<const ir::Node*>> readers;
  for (const ir::Node* node : schedule(module.root(), results)) {
    node->for_each_dependency([&](const ir::Value* input) {
      if (input->type.dtype == DType::kFloat16) readers[input].push_back(node);
    });
  }
  for (const ir::Value*& value : parameters) {
    const std::vector<const ir::Node*>& own = readers[value];
    if (own.size() == 1 && own[0]->is(ops::kAstype) &&
        own[0]->output()->type.dtype == DType::kFloat32)
      value = own[0]->output();
  }
  return parameters;
}

/// No gradient may pass a quantiser. So if float layers follow the last one, as a new head on an
/// int8 encoder does, only their parameters are kept. Returns that quantiser if any others went.
const ir::Node* drop_before_quantizers(ir::Module& module, const ir::Values& scores,
                                       ir::Values& parameters) {
  ir::Values quantized;
  for (const ir::Node* node : schedule(module.root(), scores)) {
    if (node->op->has(ir::kQuantizes)) quantized.push_back(node->output());
  }
  if (quantized.empty()) return nullptr;
  const std::vector<const ir::Node*> nodes = schedule(module.root(), quantized);
  const std::unordered_set<const ir::Node*> before(nodes.begin(), nodes.end());
  ir::Values rest = parameters;
  const size_t dropped =
      std::erase_if(rest, [&](const ir::Value* value) { return before.contains(value->node); });
  const auto is_matrix = [](const ir::Value* value) {
    return value->type.shape && value->type.shape->size() > 1;
  };
  if (dropped == 0 || std::ranges::none_of(rest, is_matrix)) return nullptr;
  parameters = std::move(rest);
  return quantized.back()->node;
}

/// Whether the loss is a user's function, whose operands are unknown until it has been called.
bool is_function(const eval::Criterion& criterion) {
  return criterion.objective().loss.name().empty();
}

ir::Values sources_of(const std::vector<eval::Criterion>& criteria) {
  ir::Values sources;
  for (const eval::Criterion& criterion : criteria) {
    for (const ir::Value* source : criterion.sources()) sources.push_back(source);
  }
  return sources;
}

std::string cut_message(const ir::Value* parameter, const ir::Node& cut) {
  return fmt::format("no gradient reaches {}: it is cut by {}", describe(parameter), describe(cut));
}

}  // namespace

TrainerImpl::TrainerImpl(std::shared_ptr<ir::Module> graph,
                         const std::vector<Objective>& objectives,
                         const optim::Optimizer& optimizer, const TrainerOptions& given)
    : module(std::move(graph)), options(given), peers(given.peers), methods{spec_of(optimizer)} {
  if (objectives.empty()) fail("a trainer needs a loss");
  if (options.accumulate < 1) fail("accumulate must be 1 or more, not {}", options.accumulate);
  for (const Objective& objective : objectives) criteria.emplace_back(*module, objective, overlay_);
  choose_parameters();
  mode = {*module, sources_of(criteria), parameters, options.dropout, options.train_norms};
  statistics_ = {*module, mode.norms(), runtime::backend_for(options.device)};

  std::vector<Updater::Parameter> entries;
  for (const ir::Value* value : parameters) entries.push_back({value, 0});
  for (const ParameterGroup& group : options.groups) {
    for (const Tensor& member : group.parameters) {
      const ir::Value* value = parameter_in(*module, member);
      Updater::Parameter& entry = *std::ranges::find(entries, value, &Updater::Parameter::value);
      if (entry.method != 0) fail("{} is in two groups", describe(value));
      entry.method = methods.size();
    }
    methods.push_back(spec_of(group.optimizer));
  }
  updater.emplace(*module, entries, statistics_, methods, options);
  ir::Values changing = parameters;
  changing.insert(changing.end(), statistics_.values().begin(), statistics_.values().end());
  runner_.emplace(module,
                  SessionOptions{.threads = options.threads,
                                 .seed = options.seed,
                                 .device = options.device,
                                 .precision = options.precision},
                  changing);
  may_scale_ = std::ranges::any_of(criteria, [&](const eval::Criterion& criterion) {
    return is_function(criterion) ||
           passes_through_float16(*module, parameters, criterion.sources());
  });
  loss_scale = first_loss_scale();
}

void TrainerImpl::choose_parameters() {
  const ir::Values scores = sources_of(criteria);
  ir::Values named;
  const auto name = [&](const Tensors& tensors) {
    for (const Tensor& tensor : tensors) named.push_back(parameter_in(*module, tensor));
  };
  name(options.parameters.value_or(Tensors()));
  for (const ParameterGroup& group : options.groups) name(group.parameters);
  if (!options.parameters) {
    parameters = analysis::parameters_of(*module, scores);
    if (const ir::Node* last = drop_before_quantizers(*module, scores, parameters))
      warnings.push_back("only the weights after the last quantiser train: " + describe(*last));
  }
  for (const ir::Value* value : named) {
    if (!contains(parameters, value)) parameters.push_back(value);
  }
  if (parameters.empty()) {
    fail("{}{}there is nothing to train: {}", module->label, module->label.empty() ? "" : ": ",
         options.parameters
             ? "no parameter is chosen"
             : describe(scores[0]) +
                   " reads no trainable weight; frozen ones train if they are named");
  }

  if (std::ranges::any_of(criteria, is_function)) return;
  const std::vector<const ir::Node*> cuts = analysis::cutting_nodes(scores, parameters);
  const bool all_cut = std::ranges::find(cuts, nullptr) == cuts.end();
  ir::Values open;
  for (size_t i = 0; i < cuts.size(); ++i) {
    if (cuts[i] == nullptr) {
      open.push_back(parameters[i]);
    } else if (all_cut || contains(named, parameters[i])) {
      throw Error(cut_message(parameters[i], *cuts[i]));
    } else if (&*std::ranges::find(cuts, cuts[i]) == &cuts[i]) {
      warnings.push_back(cut_message(parameters[i], *cuts[i]));
    }
  }
  parameters = std::move(open);
}

const TrainerImpl::Program& TrainerImpl::program_for(const std::vector<eval::Targets>& targets,
                                                     bool trims) {
  Program program{.inner_feeds = inner_feeds_};
  for (size_t i = 0; i < criteria.size(); ++i) {
    program.loss_graphs.push_back(&criteria[i].loss_graph(targets[i], trims));
  }
  for (const Program& known : programs_) {
    if (known.loss_graphs == program.loss_graphs && known.inner_feeds == inner_feeds_) return known;
  }
  const ir::Scope owner(overlay_);
  const ir::Scope top(module->root(), ir::Scope::kWithoutControl);
  ir::Values needed;
  for (const eval::LossGraph* graph : program.loss_graphs)
    needed.push_back(ir::value_of(graph->losses));
  for (const eval::LossGraph* graph : program.loss_graphs)
    needed.insert(needed.end(), graph->checks.begin(), graph->checks.end());
  // The copies of an example that pad a micro-batch would distort its statistics.
  const Tensors values = mode.apply(needed, inner_feeds_, !trims);
  Tensor loss;
  Tensors parts;
  for (size_t i = 0; i < criteria.size(); ++i) {
    Tensor part = mean(values[i]);
    if (const double weight = criteria[i].objective().weight; weight != 1) part = part * weight;
    parts.push_back(loss.defined() ? astype(part, loss.dtype()) : part);
    loss = loss.defined() ? loss + parts.back() : part;
  }
  const std::vector<const ir::Node*> cuts =
      analysis::cutting_nodes({ir::value_of(loss)}, parameters);
  if (std::ranges::find(cuts, nullptr) == cuts.end()) {
    throw Error(cut_message(parameters[0], *cuts[0]));
  }
  GradOptions scaled;
  program.wrt = widened(*module, parameters, {ir::value_of(loss)});
  if (may_scale_ && passes_through_float16(*module, program.wrt, {ir::value_of(loss)})) {
    scaled.cotangent = ir::placeholder(*module, {loss.dtype(), Dims()});
    program.loss_scale = ir::value_of(scaled.cotangent);
  }
  for (const Tensor& part : sum_count() > 1 ? parts : Tensors{loss}) {
    for (const Tensor& gradient : grad(part, ir::wrap(program.wrt), scaled)) {
      program.fetches.push_back(ir::import_value(*module, gradient));
    }
  }
  program.fetches.push_back(ir::value_of(loss));
  for (const Tensor& value : std::span(values).subspan(criteria.size()))
    program.fetches.push_back(ir::value_of(value));
  return programs_.emplace_back(std::move(program));
}

double TrainerImpl::checked_loss(std::span<Datum> results) const {
  const double loss = std::get<Array>(results[sum_count() * parameters.size()]).item();
  if (!std::isfinite(loss)) {
    throw eval::Diverged(fmt::format("the loss is {} in update {}; {}",
                                     std::isnan(loss) ? "NaN" : "infinite", updater->updates + 1,
                                     updater->updates == 0
                                         ? "look for NaN or huge numbers in the data and the model"
                                         : "lower the learning rate, or check the data"));
  }
  return loss;
}

std::unique_lock<platform::TurnMutex> TrainerImpl::take_turn() {
  if (turn_.abandoned()) {
    fail("another thread was using this trainer when the process forked; make a new one");
  }
  return std::unique_lock(turn_);
}

double TrainerImpl::step(dataset::ResolvedBatch& batch, const runtime::RunOptions& run_options) {
  const auto turn = take_turn();
  return peers.together([&] { return take_step(batch, run_options); });
}

double TrainerImpl::take_step(dataset::ResolvedBatch& batch,
                              const runtime::RunOptions& run_options) {
  require_same_peers();
  const bool idle = options.peers.rank > 0 && batch.feeds.empty() && batch.labels.empty();
  std::vector<eval::Targets> targets =
      idle ? std::vector<eval::Targets>() : eval::targets_of(batch, criteria);
  const dataset::MicroBatches micro_batches(batch.feeds, batch_axes());
  inner_feeds_.clear();
  for (const runtime::Feed& feed : batch.feeds) {
    if (!mode.changes_nothing() && !feed.value->node->is(ops::kPlaceholder))
      inner_feeds_.push_back(feed.value);
  }
  if (!pending()) statistics_.discard();  // The last update may have failed.
  statistics_.begin_step();
  runtime::RunOptions seeded = run_options;
  seeded.seed = data::mix(
      {options.seed, static_cast<std::uint64_t>(updater->updates),
       static_cast<std::uint64_t>(pending_steps_ * options.peers.count + options.peers.rank)});
  std::optional<Run> run;
  if (peers.alone() && options.accumulate == 1) {
    run = micro_batches.whole() ? run_whole(batch, targets) : stack(batch, micro_batches, targets);
  }
  if (!run) return step_with_sums(batch, micro_batches, targets, seeded);
  for (eval::Targets& part : targets) part.normalize(part.mean_weight);
  updater->read_schedules();
  double loss = 0;
  const auto use = [&](std::span<Datum> results) {
    loss = checked_loss(results);
    statistics_.add(results);
    statistics_.end_step();
    updater->apply(results, 1);
  };
  runner_->run_in_place(run->feeds, *run->fetches, true, use, seeded);
  return loss;
}

std::optional<TrainerImpl::Run> TrainerImpl::run_whole(dataset::ResolvedBatch& batch,
                                                       const std::vector<eval::Targets>& targets) {
  const Program& program = program_for(targets, false);
  if (program.loss_scale != nullptr) return std::nullopt;
  Run run{std::move(batch.feeds), &program.fetches};
  for (size_t i = 0; i < targets.size(); ++i) {
    program.loss_graphs[i]->add_feeds(targets[i].labels, targets[i].weights, run.feeds);
  }
  return run;
}

}  // namespace pullback::train

namespace pullback {

Trainer::Trainer(const Graph& graph, const Loss& loss, const optim::Optimizer& optimizer,
                 const TrainerOptions& options)
    : impl_(std::make_shared<train::TrainerImpl>(
          ir::module_of(graph), std::vector<Objective>{{loss, options.output, options.from_logits}},
          optimizer, options)) {}

Trainer::Trainer(const Graph& graph, const std::vector<Objective>& objectives,
                 const optim::Optimizer& optimizer, const TrainerOptions& options) {
  if (options.output.defined() || options.from_logits) {
    fail("with a list of objectives, each has its own output and from_logits");
  }
  impl_ =
      std::make_shared<train::TrainerImpl>(ir::module_of(graph), objectives, optimizer, options);
}

double Trainer::step(const Feeds& feeds, const Tensor& labels) { return step({feeds, {labels}}); }

double Trainer::step(const Batch& batch) {
  return impl_->peers.together([&] {
    dataset::ResolvedBatch resolved = dataset::resolve(*impl_->module, batch);
    return impl_->step(resolved);
  });
}

Tensors Trainer::parameters() const { return ir::wrap(impl_->parameters); }

int64_t Trainer::updates() const {
  const auto turn = impl_->take_turn();
  return impl_->updater->updates;
}

const std::vector<std::string>& Trainer::warnings() const { return impl_->warnings; }

}  // namespace pullback
