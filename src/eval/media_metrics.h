#pragma once

#include "eval/example_metrics.h"

// The metrics of what labels pictures and sounds. `examples` must outlive them.
namespace pullback::eval {

std::unique_ptr<ExampleMetrics> mask_metrics(const dataset::LabelInfo& info);
std::unique_ptr<ExampleMetrics> keypoint_metrics(const dataset::LabelInfo& info,
                                                 const dataset::Examples& examples);
std::unique_ptr<ExampleMetrics> transcript_metrics(const dataset::LabelInfo& info);

}  // namespace pullback::eval
