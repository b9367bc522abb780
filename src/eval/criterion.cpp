#include "eval/criterion.h"

#include <algorithm>
#include <cmath>

#include "dataset/preprocessing.h"
#include "eval/losses.h"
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
Tensor log_of_probability(const Tensor& p) { return log(p + 1e-12); }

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
  scores_ = output;
  const bool binary = task() == TaskType::kBinary;
  if (!binary && task() != TaskType::kClasses && task() != TaskType::kSequences) {
    if (objective_.from_logits) fail("from_logits is only for losses that take logits");
  } else if (objective_.from_logits != true && output.kind() == Kind::kArray) {
    const analysis::Head head = analysis::head_of(output);
    const bool normalised =
        head.kind == analysis::Head::kSoftmax || head.kind == analysis::Head::kLogSoftmax;
    scores_ = head.logits;
    axis_ = head.axis;
    probabilities_ = head.kind == analysis::Head::kNone && objective_.from_logits == false;
    if (binary && normalised) {
      // A softmax's logits are not those of each class against the rest.
      scores_ = softmax(head.logits, *head.axis);
      probabilities_ = true;
    }
  }
  if (!objective_.loss.function() && !ir::type_of(scores_).differentiable()) {
    fail("the loss {} needs floats, but the output {} is {}", objective_.loss.name(),
         describe(ir::value_of(output)), to_string(ir::type_of(output)));
  }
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
  return stored_ ? stored_->parts() : ir::Values{ir::value_of(scores_)};
}

bool Criterion::labels_have_own_shape() const {
  return !objective_.loss.function() && loss_named(objective_.loss.name()).own_shape;
}

bool Criterion::takes_indices(const Array& labels) const {
  return !is_float(labels.dtype) && task() == TaskType::kClasses;
}

int64_t Criterion::class_axis(const Array& labels) const {
  const std::optional<Dims>& shape = ir::value_of(scores_)->type.shape;
  if (axis_ || !shape || shape->size() < 3) return axis_.value_or(-1);
  // A segmentation map has its classes on axis 1.
  const bool known = (*shape)[1] > 1;
  if (known && (shape->back() == 1 || shape->back() == kUnknown)) return 1;
  if (!known || !labels.defined() || is_float(labels.dtype)) return -1;
  const Dims rest = labels.shape.sub(std::min<size_t>(1, labels.rank()));
  const bool last_fits = ir::compatible(rest, shape->sub(1, shape->size() - 1));
  return !last_fits && ir::compatible(rest, shape->sub(2)) ? 1 : -1;
}

void Criterion::check_shape(const Array& labels) const {
  const ir::Type& type = ir::value_of(scores_)->type;
  if (!type.shape) return;
  const auto output = [&] {
    return fmt::format("the output {} is {}", describe(ir::value_of(objective_.output)),
                       to_string(type));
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
    const size_t axis = wanted.empty() ? 0 : normalize_axis(class_axis(labels), wanted.size());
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
  int64_t classes = scores_.has_rank() ? scores_.dim(class_axis(targets.labels)) : kUnknown;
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
      fail("the label {} is out of range: the output {} has {}", label,
           describe(ir::value_of(objective_.output)),
           classes == kUnknown ? "classes from 0"
                               : fmt::format("{} classes, 0 to {}", classes, classes - 1));
    }
    if (!weighs) continue;
    const double weight = options.class_weights.empty() ? 1 : options.class_weights[label];
    total += weight * targets.weights.as<double>()[i];
  }
  if (weighs) targets.mean_weight = total / static_cast<double>(count);
}

Targets Criterion::prepare(const Array& labels, const Array& mask) const {
  Targets targets{labels};
  const bool named = !objective_.loss.function() && (!stored_ || stored_classifies_);
  if (stored_ && mask.defined()) fail("the model's own loss takes no mask");
  if (!labels.defined()) {
    if (stored_ ? stored_->labels() != nullptr : named)
      fail("the loss {} needs labels", objective_.loss.name());
    if (mask.defined()) fail("a mask needs labels");
    return targets;
  }
  if (labels.dtype == DType::kString) fail("labels must be numbers, not strings");
  if (labels.size() == 0) fail("the batch is empty");
  if (named) check_shape(labels);
  if (mask.defined()) {
    targets.weights = spread(mask, labels.shape);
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
    return product(labels.shape.sub(0, std::min<size_t>(losses.rank(), labels.rank())));
  }
  // A row of class probabilities counts as one term, as a class index does.
  const bool spreads = task() == TaskType::kClasses && !takes_indices(labels) && scores_.has_rank();
  const int64_t classes = spreads ? scores_.dim(class_axis(labels)) : 1;
  return std::max<int64_t>(labels.size() / std::max<int64_t>(classes, 1), 1);
}

const LossGraph& Criterion::loss_graph(const Targets& targets, bool trims) {
  const Array& labels = targets.labels;
  const Form form{labels.defined() ? std::optional(labels.dtype) : std::nullopt, labels.rank(),
                  task() == TaskType::kClasses ? class_axis(labels) : -1, targets.weights.defined(),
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
  Tensor scores = scores_;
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
  if (form.trims) scores = slice(scores, 0, size_of(labels, 0), 0);

  if (const Loss::Function& function = objective_.loss.function()) {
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
  if (task() == TaskType::kClasses) {
    if (indices && (!scores.has_rank() || scores.dim(-1) == kUnknown)) {
      graph.checks.push_back(ir::value_of(ops::check(
          labels < size_of(scores, -1), "a label is out of range for the output's classes")));
    }
    scores = probabilities_ ? log_of_probability(scores) : log_softmax(scores);
    graph.predictions = exp(scores);
  } else if (task() == TaskType::kBinary) {
    if (probabilities_) scores = log_of_probability(scores) - log_of_probability(1 - scores);
    graph.predictions = sigmoid(scores);
  } else if (probabilities_) {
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
