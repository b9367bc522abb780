#pragma once

#include "dataset/column_reader.h"

namespace pullback::dataset {

/// The `free` column that is called "tokens" or "words" and holds lists of words, if there is one
/// and the model has a tokeniser.
data::Columns usual_words_column(const DatasetBuilder& builder, const data::Table& table,
                                 const data::Columns& free);

/// Reads the words in `column`, and a tag for each. Null unless the model and the table show that
/// to be the task.
///
/// A word's tag labels its first token, and the mask leaves the other tokens out. Data without
/// labels has as many rows for an example as its words need, and two other arrays as its labels:
/// at each first token the word's number in the whole table, and elsewhere -1; and the number of
/// words in each example.
std::unique_ptr<ColumnReader> tag_reader(DatasetBuilder& builder, data::Table& table, size_t column,
                                         const data::Columns& free);

}  // namespace pullback::dataset
