#pragma once

#include "pullback/loss.h"

// Losses on the embeddings of pairs of texts. dataset/embedding_pairs.h describes their labels.
namespace pullback::eval {

/// From an output with two rows for each pair to [pairs, 2 * features]: the embeddings of both
/// texts, each of length 1.
Tensor paired_embeddings(const Tensor& output);

/// The cosine between the texts of each pair: [pairs].
Tensor cosines(const Tensor& pairs);
/// The cosine between each first text and every second one: [pairs, pairs].
Tensor all_cosines(const Tensor& pairs);

/// Whether first text i is known to belong to second text j, by some pair that has the same texts
/// or because they are one text: bool[pairs, pairs].
Tensor known_matches(const Tensor& hashes);

/// Each first text must pick its second among all of the batch, by a softmax over their cosines
/// (InfoNCE, or "multiple negatives ranking"). Its other known matches are left out.
Tensor contrastive_loss(const Tensor& pairs, const Tensor& hashes, const LossOptions& options);

/// The squared difference between each pair's cosine and its label.
Tensor cosine_similarity_loss(const Tensor& pairs, const Tensor& labels,
                              const LossOptions& options);

}  // namespace pullback::eval
