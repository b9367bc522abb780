#pragma once

#include "dataset/builder.h"

namespace pullback::dataset {

/// Reads a file of plain text for a language model: as one long text to learn, or without labels as
/// a prompt on each line. Returns false, having read nothing, for any other file or model.
bool read_plain_text(DatasetBuilder& builder, data::InputFile& input);

/// The same for a folder, each of whose text files is a text of its own.
bool read_text_folder(DatasetBuilder& builder);

}  // namespace pullback::dataset
