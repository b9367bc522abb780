#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/table.h"
#include "dataset/column_reader.h"
#include "dataset/one_hot.h"

namespace pullback::dataset {

/// What the columns of a table are for, by the options, the model's memory and the table itself.
struct ColumnRoles {
  struct Feature {
    const ir::Value* input;
    data::Columns columns;
    /// One for each number that the input gets: the table's names, or the model's where those
    /// stand for the same columns. A list gives "NAME[0]" and so on.
    std::vector<std::string> names;
  };
  struct Label {
    /// The output's name, if one was given.
    std::string output;
    data::Columns columns;
    /// The evidence, unless the user named them.
    std::string source = {};
    /// Whether their values chose them, rather than a name.
    bool inferred = false;
    std::vector<std::string> names = {};
  };

  std::vector<Feature> features;
  OneHotColumns one_hot;
  std::vector<Label> labels;
  std::optional<size_t> mask;
  std::vector<std::unique_ptr<ColumnReader>> readers;
  /// Those that the model does not read, such as an id.
  data::Columns others;
};

ColumnRoles choose_column_roles(DatasetBuilder& builder, data::Table& table);

}  // namespace pullback::dataset
