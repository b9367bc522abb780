#include "eval/pair_losses.h"

#include "analysis/embeddings.h"
#include "pullback/ops/elementwise.h"
#include "pullback/ops/indexing.h"
#include "pullback/ops/matrix.h"
#include "pullback/ops/nn.h"
#include "pullback/ops/reduce.h"
#include "pullback/ops/shape.h"

namespace pullback::eval {
namespace {

/// The embeddings of the first texts, or of the second ones.
Tensor side(const Tensor& pairs, int64_t which) {
  const Tensor width = floor_divide(size_of(pairs, 1), 2);
  return slice(pairs, width * which, width * (which + 1), 1);
}

}  // namespace

Tensor paired_embeddings(const Tensor& output) {
  const Tensor vectors = analysis::unit_embeddings(output);
  return reshape(vectors, stack({scalar(-1, DType::kInt64), size_of(vectors, 1) * 2}));
}

Tensor cosines(const Tensor& pairs) { return sum(side(pairs, 0) * side(pairs, 1), 1); }

Tensor all_cosines(const Tensor& pairs) {
  return matmul(side(pairs, 0), transpose(side(pairs, 1)));
}

Tensor known_matches(const Tensor& hashes) {
  const auto same = [&](int64_t rows, int64_t columns) {
    return astype(equal(expand_dims(take(hashes, rows, 1), 1), take(hashes, columns, 1)),
                  DType::kFloat32);
  };
  return matmul(same(0, 0), same(1, 1)) + same(0, 1) > 0;
}

Tensor contrastive_loss(const Tensor& pairs, const Tensor& hashes, const LossOptions& /*options*/) {
  // That of sentence-transformers, with which most embedding models were trained.
  constexpr double kScale = 20;
  constexpr double kImpossible = -1e4;
  const Tensor rows = arange(0, size_of(pairs, 0));
  const Tensor own = equal(expand_dims(rows, 1), rows);
  const Tensor logits =
      where(known_matches(hashes) & ~own, kImpossible, all_cosines(pairs) * kScale);
  return broadcast_to(-sum(where(own, log_softmax(logits), 0), 1, true), shape_of(hashes));
}

Tensor cosine_similarity_loss(const Tensor& pairs, const Tensor& labels,
                              const LossOptions& /*options*/) {
  return square(expand_dims(cosines(pairs), 1) - astype(labels, pairs.dtype()));
}

}  // namespace pullback::eval
