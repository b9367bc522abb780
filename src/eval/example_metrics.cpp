#include "eval/example_metrics.h"

#include "eval/media_metrics.h"
#include "eval/text_metrics.h"

namespace pullback::eval {

std::unique_ptr<ExampleMetrics> ExampleMetrics::make(const dataset::Examples& examples,
                                                     size_t index) {
  if (index >= examples.labels.size()) return nullptr;
  const dataset::LabelInfo& info = examples.labels[index];
  switch (info.kind) {
    case dataset::LabelKind::kTags:
      return entity_metrics(info.classes);
    case dataset::LabelKind::kMatches:
      return retrieval_metrics();
    case dataset::LabelKind::kSimilarities:
      return similarity_metrics();
    case dataset::LabelKind::kMasks:
      return mask_metrics(info);
    case dataset::LabelKind::kKeypoints:
      return keypoint_metrics(info, examples);
    case dataset::LabelKind::kTranscripts:
      return transcript_metrics(info);
    default:
      return nullptr;
  }
}

}  // namespace pullback::eval
