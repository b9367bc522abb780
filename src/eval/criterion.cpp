#include "eval/criterion.h"

#include <algorithm>
#include <cmath>

#include "data/option_names.h"
#include "dataset/micro_batches.h"
#include "dataset/preprocessing.h"
#include "eval/losses.h"
#include "eval/pair_losses.h"
#include "graph/describe.h"
#include "ops/internal.h"
#include "pullback/ops/elementwise.h"
#include "pullback/ops/reduce.h"
#include "pullback/ops/shape.h"
#include "tensor/convert.h"
#include "tensor/elements.h"
#include "tensor/fail.h"

namespace pullback::eval {
namespace {

Dims without_ones(Dims shape) {
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) shape.erase(axis);
  }
  return shape;
}

/// Whether labels can stand for values of a shape: they agree in all but axes of length 1, or the
/// labels hold each example as one flat row. What is unknown is left for the run to check.
bool fits(const Dims& labels, const Dims& wanted) {
  if (labels.empty() || wanted.empty() || wanted.sub(1).contains(kUnknown)) return true;
  const Dims given = without_ones(labels.sub(1));
  const Dims needed = without_ones(wanted.sub(1));
  if (given == needed || (given.size() == 1 && given[0] == product(needed))) return true;
  // The labels or the output may have other axes, such as time, merged into the batch axis.
  return labels.size() != wanted.size() && labels.size() > 1 &&
         (needed.empty() ? labels.size() > wanted.size() : labels.back() == needed.back());
}

/// The mask with one f64 for each label.
Array spread(const Array& mask, const Dims& shape) {
  if (mask.dtype == DType::kString || mask.rank() > shape.size() ||
      mask.shape != shape.sub(0, mask.rank())) {
    fail("the mask is {}, but must have the first axes of the labels, which are {}", describe(mask),
         to_string(shape));
  }
  const Dims padded = join(mask.shape, Dims(shape.size() - mask.rank(), 1));
  Array weights = clone(mask.reshaped(padded).broadcast(shape), DType::kFloat64);
  for (const double weight : elements(weights)) {
    if (!(weight >= 0) || std::isinf(weight)) fail("a mask cannot hold {}", weight);
  }
  return weights;
}

Array ones(const Dims& shape) { return clone(Array::scalar(1, DType::kFloat64).broadcast(shape)); }

/// A logarithm that stays finite, and keeps its gradient, at a probability of zero.
/// Rounding may leave one just below zero.
Tensor log_of_probability(const Tensor& p) { return log(where(p < 0, 0, p) + 1e-12); }

/// The scores for a loss on each class against the rest if `binary`, or else for one on the choice
/// of a class.
analysis::Scores scores_for(analysis::Scores scores, bool binary) {
  using analysis::Scores;
  if (scores.form == Scores::kLogOdds && !binary) {
    // Both columns get the same gradient but for its sign, so that they stay opposite.
    scores.values = (scores.values - flip(scores.values, -1)) / 4;
  } else if (scores.form == Scores::kLogits && scores.exclusive && scores.activated &&
             scores.axis && binary) {
    scores.values = softmax(scores.values, *scores.axis);
    scores.form = Scores::kProbabilities;
  }
  return scores;
}

}  // namespace

void Targets::normalize(double total) {
  if (!weights.defined() && total == 1) return;
  if (!weights.defined()) weights = ones(labels.shape);
  for (double& weight : elements(weights)) weight = total > 0 ? weight / total : 0;
}

void LossGraph::add_feeds(const Array& given_labels, const Array& given_weights,
                          std::vector<runtime::Feed>& feeds) const {
  if (labels != nullptr) feeds.push_back({labels, given_labels});
  if (weights != nullptr) feeds.push_back({weights, given_weights});
}

Criterion::Criterion(ir::Module& module, Objective objective, std::shared_ptr<ir::Overlay> overlay)
    : module_(module), overlay_(std::move(overlay)), objective_(std::move(objective)) {
  const ir::Scope owner(overlay_);
  const ir::Scope top(module_.root(), ir::Scope::kWithoutControl);
  if (!objective_.output.defined()) objective_.output = analysis::default_output(module);
  const Tensor& output = objective_.output;
  if (ir::module_of(output) != &module) fail("the output is not a value of the graph");
  if (objective_.loss.name() == analysis::kStoredLoss) {
    stored_ = analysis::StoredLoss::of(module);
    if (!stored_) fail("{}: the model holds no loss of its own to minimise", module.label);
    stored_classifies_ = stored_->classifies(output);
  }
  const bool binary = task() == TaskType::kBinary;
  if (binary || task() == TaskType::kClasses || task() == TaskType::kSequences) {
    scores_ = scores_for(analysis::scores_of(output, objective_.from_logits).value, binary);
  } else if (objective_.from_logits) {
    fail("from_logits is only for losses that take logits");
  } else {
    scores_.values = objective_.loss.function() ? output : analysis::unzipped(output);
  }
  unmoved_ = scores_.values;
  batch_axes_ = analysis::BatchAxes({ir::value_of(unmoved_)});
  if (!stored_) examples_axis_ = batch_axes_.of(ir::value_of(unmoved_)).value_or(0);
  if (!objective_.loss.function()) scores_ = analysis::with_examples_first(scores_, examples_axis_);
  if (!objective_.loss.function() && !ir::type_of(scores()).differentiable()) {
    fail("the loss {} needs floats, but the output {} is {}", objective_.loss.name(),
         describe(ir::value_of(output)), to_string(ir::type_of(output)));
  }
  if (task() == TaskType::kPairs) scores_.values = paired_embeddings(scores_.values);
  if (!dataset::measures_differences(objective_.loss.name())) return;
  for (const auto& [name, scaling] : dataset::folded_scaling(module).outputs) {
    const ir::Value* value = ir::value_of(output);
    if (module.find(name) == value) units_ = dataset::by_column(value, scaling.scales);
  }
}

TaskType Criterion::task() const {
  if (stored_classifies_) return TaskType::kClasses;
  return objective_.loss.function() ? TaskType::kOther : loss_named(objective_.loss.name()).task;
}

ir::Values Criterion::sources() const {
  return stored_ ? stored_->parts() : ir::Values{ir::value_of(scores())};
}

bool Criterion::labels_have_own_shape() const {
  return !objective_.loss.function() && loss_named(objective_.loss.name()).own_shape;
}

bool Criterion::takes_indices(const Array& labels) const {
  return !is_float(labels.dtype) && task() == TaskType::kClasses;
}

Targets Criterion::with_examples_first(Array labels, const Array& mask, int64_t rows) const {
  const bool moves = rows != kUnknown && !stored_ && !labels_have_own_shape();
  size_t axis = moves ? batch_axes_.of_labels(ir::value_of(unmoved_), labels.shape, rows) : 0;
  Array weights = mask;
  // One number for each example is a mask too, wherever the labels have the examples.
  if (axis > 0 && mask.defined() && mask.shape == Dims{rows})
    weights = mask.broadcast(labels.shape.sub(0, axis + 1));
  if (mask.defined()) weights = spread(weights, labels.shape);
  if (moves && examples_axis_ > 0 && axis == 0 && labels.rank() > 0 && labels.shape[0] != rows &&
      !objective_.loss.function()) {
    // The labels have the steps and the examples merged, in the output's order.
    if (examples_axis_ != 1 || labels.shape[0] % rows != 0)
      fail("there are {} examples, but the labels are {}", rows, describe(labels));
    const Dims shape = join({labels.shape[0] / rows, rows}, labels.shape.sub(1));
    labels = labels.reshaped(shape);
    if (weights.defined()) weights = weights.reshaped(shape);
    axis = 1;
  }
  if (weights.defined()) weights = contiguous(dataset::with_axis_moved(weights, axis, 0));
  return {
      .labels = dataset::with_axis_moved(labels, axis, 0), .weights = weights, .given_axis = axis};
}

void Criterion::check_shape(const Array& labels) const {
  const ir::Type& type = ir::value_of(scores())->type;
  if (!type.shape) return;
  const auto output = [&] {
    return fmt::format("the output {} is {}", describe(ir::value_of(objective_.output)),
                       to_string(ir::type_of(unmoved_)));
  };
  Dims wanted = *type.shape;
  if (labels_have_own_shape()) {
    const bool sequences = task() == TaskType::kSequences;
    if (wanted.size() == (sequences ? 3 : 2)) return;
    fail("{} needs [examples, {}], but {}", objective_.loss.name(),
         sequences ? "steps, classes" : "numbers", output());
  }
  const bool classes = task() == TaskType::kClasses;
  if (classes) {
    const size_t axis =
        wanted.empty() ? 0 : normalize_axis(class_axis(scores_, labels), wanted.size());
    if (wanted.empty() || wanted[axis] == 1) {
      fail("{} needs two classes or more, but {}; use binary_cross_entropy", objective_.loss.name(),
           output());
    }
    const size_t count = objective_.loss.options().class_weights.size();
    if (count > 0 && wanted[axis] != kUnknown && wanted[axis] != static_cast<int64_t>(count)) {
      fail("there are {} class weights, but {}", count, output());
    }
    if (takes_indices(labels)) wanted.erase(axis);
  }
  if (fits(labels.shape, wanted)) return;
  fail("the labels are {}, but {}{}", describe(labels), output(),
       classes ? "; give integers for classes, or floats for their probabilities" : "");
}

void Criterion::check_indices(Targets& targets) const {
  const LossOptions& options = objective_.loss.options();
  int64_t classes =
      scores().has_rank() ? scores().dim(class_axis(scores_, targets.labels)) : kUnknown;
  if (!options.class_weights.empty()) classes = std::ssize(options.class_weights);
  const bool weighs = options.ignore_index || !options.class_weights.empty();
  if (weighs && !targets.weights.defined()) targets.weights = ones(targets.labels.shape);
  targets.labels = clone(targets.labels, DType::kInt64);
  const int64_t count = targets.labels.size();
  double total = 0;
  for (int64_t i = 0; i < count; ++i) {
    int64_t& label = targets.labels.as<int64_t>()[i];
    if (label == options.ignore_index) {
      label = 0;
      targets.weights.as<double>()[i] = 0;
    } else if (label < 0 || (classes != kUnknown && label >= classes)) {
      fail("the label {} is out of range: the output {} has {}; list other codes in order with {}",
           label, describe(ir::value_of(objective_.output)),
           classes == kUnknown ? "classes from 0"
                               : fmt::format("{} classes, 0 to {}", classes, classes - 1),
           option("classes"));
    }
    if (!weighs) continue;
    const double weight = options.class_weights.empty() ? 1 : options.class_weights[label];
    total += weight * targets.weights.as<double>()[i];
  }
  if (weighs) targets.mean_weight = total / static_cast<double>(count);
}

Targets Criterion::prepare(const Array& given, const Array& mask, int64_t rows) const {
  const bool named = !objective_.loss.function() && (!stored_ || stored_classifies_);
  if (stored_ && mask.defined()) fail("the model's own loss takes no mask");
  if (!given.defined()) {
    if (stored_ ? stored_->labels() != nullptr : named)
      fail("the loss {} needs labels", objective_.loss.name());
    if (mask.defined()) fail("a mask needs labels");
    return {};
  }
  if (given.dtype == DType::kString) fail("labels must be numbers, not strings");
  if (given.size() == 0) fail("the batch is empty");
  Targets targets = with_examples_first(given, mask, rows);
  const Array labels = targets.labels;
  if (named) check_shape(labels);
  if (mask.defined()) {
    targets.mean_weight = 0;
    for (const double weight : elements(targets.weights)) targets.mean_weight += weight;
    targets.mean_weight /= static_cast<double>(labels.size());
  }
  if (takes_indices(labels)) {
    check_indices(targets);
  } else if (task() == TaskType::kBinary || task() == TaskType::kClasses) {
    const double least = objective_.loss.name().ends_with("hinge") ? -1 : 0;
    const Array values = clone(labels, DType::kFloat64);
    for (const double label : elements(values)) {
      if (label >= least && label <= 1) continue;
      fail("the label {} is out of range: {} takes {} from {} to 1", label, objective_.loss.name(),
           task() == TaskType::kBinary ? "labels" : "integers for classes, or floats", least);
    }
  }
  return targets;
}

int64_t Criterion::count(const Targets& targets, int64_t rows) {
  const Array& labels = targets.labels;
  if (!labels.defined() || stored_ || labels_have_own_shape()) return rows;
  if (objective_.loss.function()) {
    const Tensor& losses = loss_graph(targets, false).losses;
    if (!losses.has_rank() || losses.rank() == 0) return rows;
    const Dims shape = dataset::with_axis_moved(labels, 0, targets.given_axis).shape;
    return product(shape.sub(0, std::min<size_t>(losses.rank(), shape.size())));
  }
  // A row of class probabilities counts as one term, as a class index does.
  const bool spreads =
      task() == TaskType::kClasses && !takes_indices(labels) && scores().has_rank();
  const int64_t classes = spreads ? scores().dim(class_axis(scores_, labels)) : 1;
  return std::max<int64_t>(labels.size() / std::max<int64_t>(classes, 1), 1);
}

const LossGraph& Criterion::loss_graph(const Targets& targets, bool trims) {
  const Array& labels = targets.labels;
  const Form form{labels.defined() ? std::optional(labels.dtype) : std::nullopt,
                  labels.rank(),
                  task() == TaskType::kClasses     ? class_axis(scores_, labels)
                  : task() == TaskType::kSequences ? class_axis(scores_)
                                                   : -1,
                  targets.given_axis,
                  targets.weights.defined(),
                  trims};
  for (const auto& entry : built_) {
    if (entry.first == form) return entry.second;
  }
  return built_.emplace_back(form, build(form)).second;
}

LossGraph Criterion::build(const Form& form) const {
  const ir::Scope owner(overlay_);
  const ir::Scope top(module_.root(), ir::Scope::kWithoutControl);
  const ir::Scope origin(ir::make_origin(
      fmt::format("the loss of {} and its labels", describe(ir::value_of(objective_.output)))));
  LossGraph graph;
  Tensor labels;
  Tensor weights;
  Tensor scores = scores_.values;
  const bool floats = is_float(scores.dtype());
  const DType dtype = floats ? compute_type(scores.dtype()) : DType::kFloat32;
  if (floats) scores = astype(scores, dtype);
  if (form.dtype) {
    labels = ir::placeholder(module_, {*form.dtype, Dims(form.rank, kUnknown)});
    graph.labels = ir::value_of(labels);
    if (is_float(labels.dtype())) labels = astype(labels, dtype);
  }
  if (form.weighted) {
    weights = ir::placeholder(module_, {DType::kFloat64, Dims(form.rank, kUnknown)});
    graph.weights = ir::value_of(weights);
    weights = astype(weights, dtype);
  }
  if (form.trims && !labels.defined())
    fail("a batch without labels must be a multiple of the model's size");
  if (stored_) {
    const bool indices = stored_classifies_ && form.dtype && !is_float(*form.dtype);
    graph.losses = stored_->build(labels, indices, form.trims);
    graph.predictions = scores;
    if (!stored_classifies_) return graph;
  }
  const Loss::Function& function = objective_.loss.function();
  if (form.trims)
    scores =
        slice(scores, 0, size_of(labels, 0), function ? static_cast<int64_t>(examples_axis_) : 0);
  // Scores that were not moved, as for a function, need the labels as they were given.
  for (Tensor* x : {&labels, &weights}) {
    if (x->defined() && form.given_axis > 0 && (function || examples_axis_ == 0))
      *x = moveaxis(*x, 0, static_cast<int64_t>(form.given_axis));
  }

  if (function) {
    graph.predictions = scores;
    graph.losses = function(scores, labels);
    const Tensor& losses = graph.losses;
    if (!losses.defined() || ir::module_of(losses) != &module_ || !is_float(losses.dtype())) {
      fail("a loss function must return floats that it computes from the graph's values");
    }
    if (weights.defined()) {
      if (losses.rank() == 0) fail("a mask needs a loss function that keeps the examples apart");
      const int64_t rank = std::min(losses.rank(), weights.rank());
      weights =
          expand_dims(mean(weights, arange(rank, weights.rank())), arange(rank, losses.rank()));
      graph.losses = losses * astype(weights, losses.dtype());
    }
    return graph;
  }

  const bool indices = task() == TaskType::kClasses && !is_float(labels.dtype());
  const auto classes_last = [&](const Tensor& x) {
    return form.axis == -1 ? x : moveaxis(x, form.axis, -1);
  };
  const Tensor shape = indices ? slice(shape_of(classes_last(scores)), 0, -1, 0) : shape_of(scores);
  const auto arranged = [&](const Tensor& x) {
    if (labels_have_own_shape())
      return reshape(x, stack({size_of(scores, 0), scalar(-1, DType::kInt64)}));
    return indices ? reshape(x, shape) : classes_last(astype(reshape(x, shape), dtype));
  };
  labels = arranged(labels);
  scores = classes_last(scores);
  graph.predictions = scores;
  const bool probabilities = scores_.form == analysis::Scores::kProbabilities;
  if (task() == TaskType::kClasses) {
    if (indices && (!scores.has_rank() || scores.dim(-1) == kUnknown)) {
      graph.checks.push_back(ir::value_of(ops::check(
          labels < size_of(scores, -1), "a label is out of range for the output's classes")));
    }
    if (probabilities) scores = log_of_probability(scores);
    // Where probabilities add up to 1 already, this keeps training from raising them all.
    if (!probabilities || scores_.axis) scores = log_softmax(scores);
    graph.predictions = exp(scores);
  } else if (task() == TaskType::kBinary) {
    if (probabilities) scores = log_of_probability(scores) - log_of_probability(1 - scores);
    graph.predictions = sigmoid(scores);
  } else if (probabilities) {
    scores = log_of_probability(scores);
  }
  graph.expected = labels;
  if (units_.defined()) {
    scores = scores / astype(units_, dtype);
    labels = labels / astype(units_, dtype);
  }
  if (!stored_) {
    graph.losses =
        loss_named(objective_.loss.name()).compute(scores, labels, objective_.loss.options());
  }
  if (weights.defined()) {
    graph.counted = arranged(weights);
    graph.losses = graph.losses * graph.counted;
  }
  return graph;
}

}  // namespace pullback::eval
