#pragma once

#include "dataset/media_feed.h"

namespace pullback::dataset {

/// Labels each picture with points in it. The columns are in the order of the model's output.
std::unique_ptr<MediaLabels> keypoint_labels(DatasetBuilder& builder, data::Columns columns,
                                             LabelInfo info);

}  // namespace pullback::dataset
