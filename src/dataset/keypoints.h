#pragma once

#include "dataset/media_feed.h"

namespace pullback::dataset {

/// Nothing tells whether the x and y beside a width and a height are a corner or the centre.
inline constexpr std::string_view kBoxAdvice =
    "give a box as the columns xmin, ymin, xmax and ymax";

/// Labels each picture with points in it. The columns are in the order of the model's output.
std::unique_ptr<MediaLabels> keypoint_labels(DatasetBuilder& builder, data::Columns columns,
                                             LabelInfo info);

}  // namespace pullback::dataset
