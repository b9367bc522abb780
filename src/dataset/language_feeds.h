#pragma once

#include "dataset/column_reader.h"

namespace pullback::dataset {

/// Reads the text, the prompts and answers or the conversations of a table for a language model.
/// For an encoder-decoder model it follows the reader of the encoder's sound or pictures.
std::unique_ptr<ColumnReader> language_reader(DatasetBuilder& builder, data::Table& table,
                                              const data::Columns& free);

/// For files without a table: starts a transcript for each, if the model has a decoder.
void add_decoder_prompts(DatasetBuilder& builder);

/// Whether the options leave it open that the labels are the next tokens.
bool may_generate(const DatasetBuilder& builder);

}  // namespace pullback::dataset
