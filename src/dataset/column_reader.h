#pragma once

#include <initializer_list>
#include <memory>
#include <string_view>

#include "data/table.h"
#include "dataset/builder.h"

namespace pullback::dataset {

/// Reads columns whose cells are neither numbers nor names of classes: text, or names of files.
/// Making one registers its inputs with the builder, so that no other column is given to them.
class ColumnReader {
 public:
  virtual ~ColumnReader() = default;

  /// Takes its cells from the table's current row.
  virtual void read(data::Table& table) = 0;
  /// Follows the last row, when the builder knows the number of examples.
  virtual void finish() = 0;
  /// Follows the table's features and labels, so that it may run the model.
  virtual void complete() {}

  data::Columns columns;
  /// Whether it adds the labels too, so that no other column is taken for them.
  bool gives_labels = false;
};

/// Makes a reader for some of the `free` columns, or returns null if the options, the model and
/// the table give it no work.
using ColumnReaderMaker = std::unique_ptr<ColumnReader> (*)(DatasetBuilder& builder,
                                                            data::Table& table,
                                                            const data::Columns& free);

/// The column of labels for a reader that adds them itself: the one that the user names, or that
/// the model remembers, or the first of the `free` ones with one of the `usual` names or with one
/// such as "label", or the only one that is free. With several candidates left it fails.
size_t label_column_for(const DatasetBuilder& builder, const data::Table& table,
                        const data::Columns& free, std::initializer_list<std::string_view> usual);

}  // namespace pullback::dataset
