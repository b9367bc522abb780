#pragma once

#include "dataset/column_reader.h"

namespace pullback::dataset {

/// Turns text into the inputs of an encoder: a text, a pair of texts, or words that have tags.
std::unique_ptr<ColumnReader> text_reader(DatasetBuilder& builder, data::Table& table,
                                          const data::Columns& free);

}  // namespace pullback::dataset
