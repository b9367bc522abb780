#pragma once

#include "dataset/column_reader.h"

namespace pullback::dataset {

/// Whether the two texts of a pair go through the model apart, and their embeddings are compared.
inline bool compares_embeddings(LabelKind kind) {
  return kind == LabelKind::kMatches || kind == LabelKind::kSimilarities;
}

/// Feeds the two `texts` of each pair as two rows, one after the other. Null if the model is a
/// cross-encoder instead, which reads them together.
///
/// The labels are f32[pairs, 1] for `kSimilarities`: the cosines to aim for. For `kMatches` they
/// are i64[pairs, 2]: a hash of each text, which shows those that a batch holds twice.
std::unique_ptr<ColumnReader> embedding_pair_reader(DatasetBuilder& builder, data::Table& table,
                                                    const data::Columns& texts,
                                                    const data::Columns& free);

}  // namespace pullback::dataset
