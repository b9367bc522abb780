#pragma once

#include "dataset/media_feed.h"

namespace pullback::dataset {

/// Labels each pixel with a class, from the pictures that a column names.
std::unique_ptr<MediaLabels> mask_labels(DatasetBuilder& builder, const data::Table& table,
                                         size_t column, LabelInfo info);

/// Fills in `info` for a segmenter that was not trained here.
void describe_masks(const DatasetBuilder& builder, const ir::Value* output, const Framing& framing,
                    LabelInfo& info);

}  // namespace pullback::dataset
