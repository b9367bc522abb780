#pragma once

#include "dataset/media_feed.h"

// Which kind of labels pictures or sounds have.
namespace pullback::dataset {

/// The reader of some of the `free` columns, if the labels are masks, keypoints or transcripts.
/// Null for those that the table's other readers add.
std::unique_ptr<MediaLabels> media_labels(DatasetBuilder& builder, data::Table& table,
                                          const data::Columns& free, Medium medium);

/// The kind of labels, or of predictions, for which `media_labels` has no reader.
LabelKind kind_without_columns(const DatasetBuilder& builder);

/// For data without labels: adds to the examples what it takes to show predictions of this kind.
void describe_predictions(DatasetBuilder& builder, LabelKind kind, const Framing& framing);

/// What the model remembers of its labels, if they were of this kind and its head stays.
std::optional<LabelInfo> trained_labels(const DatasetBuilder& builder, LabelKind kind);

/// The output that these labels are for; null for a new head.
const ir::Value* output_of_labels(const DatasetBuilder& builder, const LabelInfo& info);

}  // namespace pullback::dataset
