// Losses, with their weights and reductions.
#include "pullback/ops/losses.h"

#include <cmath>

#include "formats/samediff/node.h"
#include "ops/rules.h"
#include "ops/shapes.h"

namespace pullback::samediff {
namespace {

// Most losses take predictions, weights and labels, and how to reduce as their first argument.

Tensor labels(const SdNode& node) { return node.input_like_first(2); }

Tensor weighted(const SdNode& node, const Tensor& each, const Tensor& weights) {
  using enum losses::Reduction;
  constexpr losses::Reduction kReductions[] = {kNone, kSum, kMeanByWeight, kMeanByNonzeroWeight};
  return losses::weighted(each, weights, choose(kReductions, node.integer(0), "reduction"));
}

Tensor weighted(const SdNode& node, const Tensor& each) {
  return weighted(node, each, node.input_like_first(1));
}

template <Tensor (*kLoss)(const Tensor&, const Tensor&)>
OpOutputs Loss(const SdNode& node) {
  return weighted(node, kLoss(node.input(), labels(node)));
}

template <Tensor (*kLoss)(const Tensor&, const Tensor&, double)>
OpOutputs LossWithReal(const SdNode& node) {
  return weighted(node, kLoss(node.input(), labels(node), node.real(0)));
}

OpOutputs CosineLoss(const SdNode& node) {
  const int64_t axis = node.integer(1);
  return weighted(node,
                  expand_dims(losses::cosine_distance(node.input(), labels(node), axis), axis));
}

/// Unlike ours, this adds Stirling's term for small counts too.
OpOutputs LogPoisson(const SdNode& node) {
  const Tensor counts = labels(node);
  const Tensor each = losses::log_poisson(node.input(), counts);
  if (node.integer(1, 0) == 0) return weighted(node, each);
  return weighted(node, each + counts * log(counts) - counts + 0.5 * log(2 * M_PI * counts));
}

/// ND4J counts each pair twice.
OpOutputs Pairwise(const SdNode& node) {
  const Tensor& x = node.input();
  if (x.rank() != 2) fail("its predictions have {} axes, not 2", x.rank());
  return weighted(node, expand_dims(2 * losses::pairwise_squared_error(x, labels(node)), 1));
}

OpOutputs SigmoidLoss(const SdNode& node) {
  return weighted(node, losses::sigmoid_cross_entropy(node.input(), labels(node), node.real(0)));
}

/// An axis of length 1 takes the place of the classes. In older files the weights lack it.
OpOutputs SoftmaxLoss(const SdNode& node) {
  const Tensor each = losses::softmax_cross_entropy(node.input(), labels(node), node.real(0));
  const Tensor weights = node.input_like_first(1);
  const bool is_older = weights.has_rank() && weights.rank() == 1;
  return weighted(node, is_older ? each : expand_dims(each, -1), weights);
}

OpOutputs PlainSoftmaxLoss(const SdNode& node) {
  const int64_t axis = node.integer(0, -1);
  return losses::softmax_cross_entropy(moveaxis(node.input(), axis, -1),
                                       moveaxis(node.input_like_first(1), axis, -1));
}

OpOutputs SparseSoftmaxLoss(const SdNode& node) {
  return losses::sparse_softmax_cross_entropy(node.input(1), astype(node.input(0), DType::kInt64));
}

OpOutputs WeightedSigmoidLoss(const SdNode& node) {
  return losses::sigmoid_cross_entropy(node.input(1), node.input(0), 0, node.input(2));
}

OpOutputs Ctc(const SdNode& node) {
  return losses::ctc(node.input(1), node.input(0), node.input(3), node.input(2),
                     node.integer(0, 0));
}

}  // namespace

void add_losses_importers(Importers& table) {
  table.add({
      {"absolute_difference_loss", Loss<losses::absolute_difference>},
      {"mean_sqerr_loss", Loss<losses::squared_error>},
      {"hinge_loss", Loss<losses::hinge>},
      {"huber_loss", LossWithReal<losses::huber>},
      {"log_loss", LossWithReal<losses::log_loss>},
      {"cosine_distance_loss", CosineLoss},
      {"log_poisson_loss", LogPoisson},
      {"mean_pairwssqerr_loss", Pairwise},
      {"sigm_cross_entropy_loss", SigmoidLoss},
      {"softmax_cross_entropy_loss", SoftmaxLoss},
      {"softmax_cross_entropy_loss_with_logits", PlainSoftmaxLoss},
      {"sparse_softmax_cross_entropy_loss_with_logits", SparseSoftmaxLoss},
      {"weighted_cross_entropy_with_logits", WeightedSigmoidLoss},
      {"l2_loss", Unary<losses::l2>},
      {"ctc_loss", Ctc},
  });
}

}  // namespace pullback::samediff
