#pragma once

#include "data/alphabet.h"
#include "dataset/media_feed.h"

// Text that labels a picture or a sound, for the loss of CTC.
namespace pullback::dataset {

std::unique_ptr<MediaLabels> transcript_labels(DatasetBuilder& builder, size_t column,
                                               Medium medium, LabelInfo info);

/// Whether the user, the model or a file beside it lists characters.
bool has_alphabet(const DatasetBuilder& builder);

/// Fills in `info` for a recogniser that was not trained here.
void describe_transcripts(DatasetBuilder& builder, const ir::Value* output, LabelInfo& info);

/// That of labels which have been described.
data::Alphabet alphabet_of(const LabelInfo& info);

}  // namespace pullback::dataset
