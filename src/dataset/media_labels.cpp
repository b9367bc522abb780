#include "dataset/media_labels.h"

namespace pullback::dataset {

std::unique_ptr<MediaLabels> media_labels(DatasetBuilder& /*builder*/, data::Table& /*table*/,
                                          const data::Columns& /*free*/, Medium /*medium*/) {
  return nullptr;
}

LabelKind kind_without_columns(const DatasetBuilder& builder) {
  return builder.module.find("decoder_input_ids") != nullptr ? LabelKind::kNextTokens
                                                             : LabelKind::kPlain;
}

void describe_predictions(DatasetBuilder& /*builder*/, LabelKind /*kind*/,
                          const Framing& /*framing*/) {}

}  // namespace pullback::dataset
