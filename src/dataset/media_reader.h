#pragma once

#include "dataset/column_reader.h"
#include "dataset/file_list.h"

namespace pullback::dataset {

// Each reads a column that names files, with any masks, keypoints or transcripts that label them.
std::unique_ptr<ColumnReader> picture_reader(DatasetBuilder& builder, data::Table& table,
                                             const data::Columns& free);
std::unique_ptr<ColumnReader> sound_reader(DatasetBuilder& builder, data::Table& table,
                                           const data::Columns& free);

/// Takes files that no table names. If the data is labelled, `add_labels` is called to add the
/// labels.
void add_files(DatasetBuilder& builder, Medium medium, FileList files,
               FunctionRef<void()> add_labels);

}  // namespace pullback::dataset
