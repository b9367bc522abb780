#pragma once

#include "dataset/column_reader.h"

namespace pullback::dataset {

/// Turns a column of text into the inputs of a transformer: ids, a mask, types and positions.
std::unique_ptr<ColumnReader> text_reader(DatasetBuilder& builder, data::Table& table,
                                          const data::Columns& free);

}  // namespace pullback::dataset
