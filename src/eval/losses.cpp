#include "eval/losses.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "eval/pair_losses.h"
#include "ops/internal.h"
#include "pullback/ops/elementwise.h"
#include "pullback/ops/indexing.h"
#include "pullback/ops/losses.h"
#include "pullback/ops/nn.h"
#include "pullback/ops/reduce.h"
#include "pullback/ops/shape.h"
#include "tensor/fail.h"

namespace pullback {
namespace eval {
namespace {

using Options = LossOptions;

Tensor width_of(const Tensor& x) { return astype(size_of(x, -1), x.dtype()); }

/// Where a label is zero so is the product, even for a class that a mask made impossible.
Tensor weighted_by(const Tensor& labels, const Tensor& x) {
  return labels * where(not_equal(labels, 0), x, 0);
}

Tensor cross_entropy(const Tensor& log_probabilities, const Tensor& labels,
                     const Options& options) {
  Tensor scores = log_probabilities;
  if (!options.class_weights.empty()) {
    scores = scores * astype(Tensor::from(options.class_weights), scores.dtype());
  }
  const double smoothing = options.label_smoothing;
  if (is_float(labels.dtype())) {
    const Tensor losses = weighted_by(labels, scores) * -width_of(scores);
    return smoothing == 0 ? losses : losses * (1 - smoothing) - scores * smoothing;
  }
  const Tensor chosen = equal(expand_dims(labels, -1), arange(0, size_of(scores, -1)));
  const Tensor losses = -sum(where(chosen, scores, 0), -1);
  return smoothing == 0 ? losses : losses * (1 - smoothing) - mean(scores, -1) * smoothing;
}

Tensor kl_divergence(const Tensor& log_probabilities, const Tensor& labels,
                     const Options& options) {
  Tensor losses = cross_entropy(log_probabilities, labels, options);
  if (!is_float(labels.dtype())) return losses;
  return losses + weighted_by(labels, log(labels)) * width_of(labels);
}

Tensor binary_cross_entropy(const Tensor& logits, const Tensor& labels, const Options& options) {
  const double smoothing = options.label_smoothing;
  const Tensor ones = smoothing == 0 ? labels : labels * (1 - smoothing) + smoothing / 2;
  const std::vector<double>& weights = options.class_weights;
  if (weights.empty()) return softplus(logits) - logits * ones;
  return (1 - ones) * softplus(logits) * weights[0] + ones * softplus(-logits) * weights[1];
}

/// Labels are 1 for the positive class, and 0 or -1 for the other.
Tensor hinge(const Tensor& scores, const Tensor& labels, const Options& /*options*/) {
  return relu(1 - where(labels > 0, scores, -scores));
}

Tensor huber(const Tensor& output, const Tensor& labels, const Options& options) {
  const double delta = options.delta.value_or(1);
  const Tensor error = abs(output - labels);
  return where(error < delta, square(error) * 0.5, (error - delta / 2) * delta);
}

Tensor cosine_distance(const Tensor& output, const Tensor& labels, const Options& /*options*/) {
  const auto squared_length = [](const Tensor& x) { return sum(square(x), -1, true) + 1e-12; };
  const Tensor cosine =
      sum(output * labels, -1, true) * rsqrt(squared_length(output) * squared_length(labels));
  return broadcast_to(1 - cosine, shape_of(labels));
}

/// The mean over all pairs along the last axis, in time that is linear in their number.
Tensor pairwise_squared_error(const Tensor& output, const Tensor& labels, const Options&) {
  const Tensor error = output - labels;
  const Tensor count = width_of(error);
  return square(error - mean(error, -1, true)) * (2 * count / maximum(count - 1, 1));
}

/// Zhang and Zhou's (2006): the mean of exp(absent - present) over all such pairs of scores.
Tensor multi_label(const Tensor& scores, const Tensor& labels, const Options& /*options*/) {
  const auto mean_exp = [&](const Tensor& chosen, const Tensor& x) {
    return sum(chosen * exp(x * chosen), -1, true) / maximum(sum(chosen, -1, true), 1);
  };
  return broadcast_to(mean_exp(labels, -scores) * mean_exp(1 - labels, scores), shape_of(labels));
}

/// Bishop's (1994). The output holds the logits of the Gaussians, the logarithms of their
/// deviations, and then the mean of each.
Tensor mixture_density(const Tensor& output, const Tensor& labels, const Options& /*options*/) {
  const Tensor width = size_of(labels, -1);
  const Tensor count = floor_divide(size_of(output, -1), width + 2);
  const Tensor all = ops::checked(output, equal(count * (width + 2), size_of(output, -1)),
                                  "mixture_density needs (targets + 2) outputs for each Gaussian");
  const Tensor log_deviations = slice(all, count, 2 * count, 1);
  const Tensor means = reshape(slice(all, 2 * count, count * (width + 2), 1),
                               stack({size_of(all, 0), count, width}));
  const Tensor points = astype(labels, output.dtype());
  const Tensor distances = sum(square(expand_dims(points, 1) - means), -1);
  const Tensor log_densities =
      distances * exp(-2 * log_deviations) * -0.5 -
      (log_deviations + std::log(2 * std::numbers::pi) / 2) * width_of(points);
  const Tensor likelihood =
      logsumexp(log_softmax(slice(all, 0, count, 1)) + log_densities, 1, true);
  return broadcast_to(-likelihood, shape_of(labels));
}

/// Each sequence's loss is divided by its length, as in PyTorch. A label from -1 to 0, behind the
/// others, gives the share of the steps that is padding.
Tensor ctc(const Tensor& logits, const Tensor& labels, const Options& options) {
  const int64_t blank = options.ignore_index.value_or(0);
  const Tensor is_share = (labels < 0) & (labels > -1);
  const Tensor symbols = where(is_share, blank, astype(labels, DType::kInt64));
  const Tensor lengths = sum(astype(not_equal(symbols, blank), DType::kInt64), 1);
  const Tensor whole =
      ops::checked(symbols, is_share | equal(astype(symbols, labels.dtype()), labels),
                   "the labels of ctc must be integers");
  const Tensor padding = -sum(where(is_share, astype(labels, DType::kFloat64), 0), 1);
  const Tensor all = size_of(logits, 1);
  const Tensor steps = all - astype(padding * astype(all, DType::kFloat64), DType::kInt64);
  Tensor each = losses::ctc(log_softmax(logits), whole, steps, lengths, blank);
  each = ops::checked(each, ~isinf(each), "a label sequence needs more steps than the output has");
  return broadcast_to(expand_dims(each / astype(maximum(lengths, 1), each.dtype()), 1),
                      shape_of(labels));
}

// Keras's epsilon, the least argument of a logarithm and the least divisor.
constexpr double kLeast = 1e-7;

using enum TaskType;

const NamedLoss kLosses[] = {
    {"cross_entropy", kClasses, cross_entropy},
    {"binary_cross_entropy", kBinary, binary_cross_entropy},
    {"mse", kRegression,
     [](const Tensor& y, const Tensor& t, const Options&) { return square(y - t); }},
    {"mae", kRegression,
     [](const Tensor& y, const Tensor& t, const Options&) { return abs(y - t); }},
    {"huber", kRegression, huber},
    {"msle", kRegression,
     [](const Tensor& y, const Tensor& t, const Options&) {
       return square(log1p(maximum(y, kLeast)) - log1p(maximum(t, kLeast)));
     }},
    {"mape", kRegression,
     [](const Tensor& y, const Tensor& t, const Options&) {
       return abs(y - t) / maximum(abs(t), kLeast) * 100;
     }},
    {"poisson", kRegression,
     [](const Tensor& y, const Tensor& t, const Options&) { return y - t * log(y + 1e-8); }},
    {"log_poisson", kOther,
     [](const Tensor& y, const Tensor& t, const Options&) { return exp(y) - t * y; }},
    {"kl_divergence", kClasses, kl_divergence},
    {"hinge", kBinary, hinge},
    {"squared_hinge", kBinary,
     [](const Tensor& y, const Tensor& t, const Options& o) { return square(hinge(y, t, o)); }},
    {"cosine", kOther, cosine_distance},
    {"pairwise_mse", kOther, pairwise_squared_error},
    {"wasserstein", kOther, [](const Tensor& y, const Tensor& t, const Options&) { return y * t; }},
    {"multi_label", kBinary, multi_label},
    {"mixture_density", kOther, mixture_density, true},
    {"ctc", kSequences, ctc, true},
    {"contrastive", kPairs, contrastive_loss, true},
    {"cosine_similarity", kPairs, cosine_similarity_loss, true},
};

}  // namespace

const NamedLoss& loss_named(std::string_view name) {
  static const NamedLoss kStored{analysis::kStoredLoss, kOther, nullptr};
  if (name == analysis::kStoredLoss) return kStored;
  for (const NamedLoss& loss : kLosses) {
    if (loss.name == name) return loss;
  }
  std::string listed;
  for (const std::string& known : loss_names()) listed += (listed.empty() ? "" : ", ") + known;
  fail("no loss is named \"{}\"; there are {}", name, listed);
}

}  // namespace eval

Loss::Loss(std::string name, LossOptions options)
    : name_(std::move(name)), options_(std::move(options)) {
  const eval::TaskType task = eval::loss_named(name_).task;
  const auto only_if = [&](bool applies, bool given, std::string_view option) {
    if (given && !applies) fail("the loss {} takes no {}", name_, option);
  };
  const std::vector<double>& weights = options_.class_weights;
  const double smoothing = options_.label_smoothing;
  only_if(name_.ends_with("cross_entropy"), !weights.empty(), "class weights");
  only_if(name_.ends_with("cross_entropy"), smoothing != 0, "label smoothing");
  only_if(task == eval::TaskType::kClasses || task == eval::TaskType::kSequences,
          options_.ignore_index.has_value(), "ignore_index");
  only_if(name_ == "huber", options_.delta.has_value(), "delta");
  if (!(smoothing >= 0 && smoothing <= 1)) {
    fail("label smoothing must be from 0 to 1, not {}", smoothing);
  }
  if (!(options_.delta.value_or(1) > 0)) fail("delta must be above 0, not {}", *options_.delta);
  for (const double weight : weights) {
    if (!(weight >= 0) || std::isinf(weight)) fail("a class cannot have the weight {}", weight);
  }
  if (task == eval::TaskType::kBinary && !weights.empty() && weights.size() != 2) {
    fail("{} takes 2 class weights, not {}", name_, weights.size());
  }
}

std::vector<std::string> loss_names() {
  std::vector<std::string> names;
  for (const eval::NamedLoss& loss : eval::kLosses) names.emplace_back(loss.name);
  return names;
}

}  // namespace pullback
