#include "pullback/ops/losses.h"

#include <limits>

#include "ops/rules.h"
#include "ops/shapes.h"
#include "pullback/control.h"
#include "pullback/ops/math.h"

namespace pullback::losses {
namespace {

using namespace ops;

/// factor * log(x), which is 0 if both are.
Tensor times_log(const Tensor& factor, const Tensor& x) {
  return factor * log(where(equal(factor, 0) & equal(x, 0), 1, x));
}

/// Each of `x` moved `count` places along its second axis, with `gap` coming in.
Tensor shifted(const Tensor& x, int64_t count, const Operand& gap) {
  return slice(pad(x, {0, count}, {0, 0}, {.value = gap}), 0, -count, 1);
}

}  // namespace

Tensor weighted(const Tensor& losses, const Operand& weights, Reduction reduction) {
  const Tensor spread = broadcast_to(ir::as_tensor(weights, losses.dtype()), shape_of(losses));
  Tensor each = losses * spread;
  if (reduction == Reduction::kNone) return each;
  if (reduction == Reduction::kSum) return sum(each);
  const Tensor total = sum(
      reduction == Reduction::kMeanByWeight ? spread : astype(not_equal(spread, 0), each.dtype()));
  const Tensor is_empty = equal(total, 0);
  return sum(each) * where(is_empty, 0, 1 / where(is_empty, 1, total));
}

Tensor absolute_difference(const Tensor& predictions, const Tensor& labels) {
  return abs(predictions - labels);
}

Tensor squared_error(const Tensor& predictions, const Tensor& labels) {
  return square(predictions - labels);
}

Tensor huber(const Tensor& predictions, const Tensor& labels, double delta) {
  const Tensor error = predictions - labels;
  return where(abs(error) < delta, 0.5 * square(error), (abs(error) - delta / 2) * delta);
}

Tensor pairwise_squared_error(const Tensor& predictions, const Tensor& labels) {
  const Tensor error = predictions - labels;
  const Tensor others = astype(maximum(size_of(error, -1) - 1, 1), error.dtype());
  return 2 * sum(square(error - mean(error, -1, true)), -1) / others;
}

Tensor cosine_distance(const Tensor& predictions, const Tensor& labels, int64_t axis) {
  return 1 - sum(predictions * labels, axis);
}

Tensor l2(const Tensor& x) { return sum(square(x)) / 2; }

Tensor hinge(const Tensor& scores, const Tensor& labels) {
  return relu(1 - (2 * labels - 1) * scores);
}

Tensor log_loss(const Tensor& probabilities, const Tensor& labels, double epsilon) {
  return -times_log(labels, probabilities + epsilon) -
         times_log(1 - labels, 1 - probabilities + epsilon);
}

Tensor log_poisson(const Tensor& log_rates, const Tensor& counts) {
  return exp(log_rates) - counts * log_rates;
}

Tensor sigmoid_cross_entropy(const Tensor& logits, const Tensor& labels, double smoothing,
                             const Operand& positive_weight) {
  const Tensor ones = smoothing == 0 ? labels : labels * (1 - smoothing) + smoothing / 2;
  return (1 - ones) * softplus(logits) + ones * positive_weight * softplus(-logits);
}

Tensor softmax_cross_entropy(const Tensor& logits, const Tensor& labels, double smoothing) {
  const Tensor scores = log_softmax(logits);
  // A class that a mask has made impossible costs nothing if its label is zero.
  const Tensor plain = -sum(labels * where(equal(labels, 0) & isinf(scores), 0, scores), -1);
  return smoothing == 0 ? plain : plain * (1 - smoothing) - mean(scores, -1) * smoothing;
}

Tensor sparse_softmax_cross_entropy(const Tensor& logits, const Tensor& labels) {
  const Tensor classes = checked(labels, labels >= 0, "a label is negative");
  return -squeeze(take_along_axis(log_softmax(logits), expand_dims(classes, -1), -1), -1);
}

// The forward pass of Graves et al. (2006), over the labels with a blank around each.
Tensor ctc(const Tensor& log_probabilities, const Tensor& labels, const Tensor& steps,
           const Tensor& lengths, int64_t blank) {
  const DType dtype = log_probabilities.dtype();
  // Sums are taken in float64, where this stands for log(0) and keeps gradients finite.
  constexpr double kImpossible = -1e100;
  const Tensor scores = ensure_shape(log_probabilities, Dims(3, kUnknown));
  const auto column = [](const Tensor& counts, const Tensor& most, const std::string& message) {
    const Tensor numbers = reshape(astype(counts, DType::kInt64), {-1, 1});
    return checked(numbers, (numbers >= 0) & (numbers <= most), message);
  };
  const Tensor step_counts = column(steps, size_of(scores, 1), "a number of steps is out of range");
  const Tensor ends = 2 * column(lengths, size_of(labels, 1), "a length is out of range");

  const Tensor positions = expand_dims(arange(0, 2 * size_of(labels, 1) + 1), 0);
  const Tensor padded = pad(astype(labels, DType::kInt64), {0, 0}, {0, 1});
  const Tensor is_label = equal(positions % 2, 1) & (positions < ends);
  const Tensor doubled = take(padded, floor_divide(ravel(positions), 2), 1);
  const Tensor symbols = checked(where(is_label, doubled, blank),
                                 ~is_label | ((doubled >= 0) & not_equal(doubled, blank)),
                                 "a label is negative or the blank");
  const Tensor may_skip = is_label & not_equal(symbols, shifted(symbols, 2, blank));
  const Tensor impossible = full(shape_of(symbols), kImpossible, DType::kFloat64);
  // Only these of the scores are read, and an alphabet may have tens of thousands.
  const Tensor columns =
      broadcast_to(expand_dims(symbols, 1),
                   stack({size_of(symbols, 0), size_of(scores, 1), size_of(symbols, 1)}));
  const Tensor emitted =
      maximum(astype(take_along_axis(scores, columns, 2), DType::kFloat64), kImpossible);

  const auto advance = [&](const Tensors& state, const Tensors& now) -> Scanned {
    const Tensor& paths = state[0];
    const Tensor skipping = where(may_skip, shifted(paths, 2, kImpossible), kImpossible);
    const Tensor arriving = logsumexp(stack({paths, shifted(paths, 1, kImpossible), skipping}), 0);
    return {{where(now[1] < step_counts, arriving + now[0], paths)}};
  };
  const Tensor paths = scan(advance, {where(equal(positions, 0), 0, impossible)},
                            {swapaxes(emitted, 0, 1), arange(0, size_of(scores, 1))})
                           .state[0];
  const Tensor is_final = equal(positions, ends) | equal(positions, ends - 1);
  const Tensor total = logsumexp(where(is_final, paths, kImpossible), 1);
  return astype(where(total > kImpossible / 2, -total, std::numeric_limits<double>::infinity()),
                dtype);
}

}  // namespace pullback::losses
