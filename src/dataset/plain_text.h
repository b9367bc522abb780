#pragma once

#include "dataset/builder.h"

namespace pullback::dataset {

/// Reads a file of plain text for a language model: as one long text to learn, or without labels as
/// a prompt on each line. Returns false, having read nothing, for any other file or model.
bool read_plain_text(DatasetBuilder& builder, data::InputFile& input);

}  // namespace pullback::dataset
