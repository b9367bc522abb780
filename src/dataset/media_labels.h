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

}  // namespace pullback::dataset
