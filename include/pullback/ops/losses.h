#pragma once

#include <cstdint>

#include "pullback/tensor.h"

// Losses as functions of tensors. Each gives a loss for each element or example, and `weighted`
// makes those one number. For a trainer's losses by name, see `pullback::Loss`.
namespace pullback::losses {

enum class Reduction : std::uint8_t {
  kNone,
  kSum,
  kMeanByWeight,         ///< The sum over that of the weights.
  kMeanByNonzeroWeight,  ///< The sum over the number of weights that are not zero.
};

/// `losses` times `weights`, which broadcast to them, and then reduced. A mean of nothing is 0.
Tensor weighted(const Tensor& losses, const Operand& weights = 1,
                Reduction reduction = Reduction::kMeanByNonzeroWeight);

/// |predictions - labels|.
Tensor absolute_difference(const Tensor& predictions, const Tensor& labels);
/// (predictions - labels)^2.
Tensor squared_error(const Tensor& predictions, const Tensor& labels);
/// Half the squared error up to `delta`, and a line beyond it.
Tensor huber(const Tensor& predictions, const Tensor& labels, double delta = 1);
/// The mean squared difference between the errors of two elements along the last axis.
Tensor pairwise_squared_error(const Tensor& predictions, const Tensor& labels);
/// 1 - sum(predictions * labels) along `axis`, along which both must have length 1.
Tensor cosine_distance(const Tensor& predictions, const Tensor& labels, std::int64_t axis = -1);
/// sum(x^2) / 2.
Tensor l2(const Tensor& x);

/// How far each score falls short of 1 for the label 1, or of -1 for the label 0.
Tensor hinge(const Tensor& scores, const Tensor& labels);
/// The binary cross-entropy of probabilities, with `epsilon` added inside each logarithm.
Tensor log_loss(const Tensor& probabilities, const Tensor& labels, double epsilon = 0);
/// The negative log-likelihood of Poisson `counts`, without its constant, lgamma(counts + 1).
Tensor log_poisson(const Tensor& log_rates, const Tensor& counts);

/// The binary cross-entropy of sigmoid(logits). The share `smoothing` of each label becomes one
/// half, and `positive_weight` scales the term of the label 1.
Tensor sigmoid_cross_entropy(const Tensor& logits, const Tensor& labels, double smoothing = 0,
                             const Operand& positive_weight = 1);
/// The cross-entropy of softmax(logits) with distributions, along the last axis. The share
/// `smoothing` of each is spread evenly.
Tensor softmax_cross_entropy(const Tensor& logits, const Tensor& labels, double smoothing = 0);
/// The same with the index of a class for each example.
Tensor sparse_softmax_cross_entropy(const Tensor& logits, const Tensor& labels);

/// Connectionist temporal classification: for each sequence, the negative logarithm of the
/// probability of all paths that spell its labels, or infinity if there is none.
/// `log_probabilities` is [batch, steps, classes] and `labels` is [batch, length], of which the
/// first `steps[b]` and `lengths[b]` count.
Tensor ctc(const Tensor& log_probabilities, const Tensor& labels, const Tensor& steps,
           const Tensor& lengths, std::int64_t blank = 0);

}  // namespace pullback::losses
