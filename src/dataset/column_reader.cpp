#include "dataset/column_reader.h"

#include <algorithm>

#include "analysis/label_column.h"
#include "tensor/fail.h"

namespace pullback::dataset {

size_t label_column_for(const DatasetBuilder& builder, const data::Table& table,
                        const data::Columns& free, std::initializer_list<std::string_view> usual) {
  const std::vector<std::string>& given = builder.options.labels;
  if (given.size() > 1) fail("{}: this task takes one {}", table.path(), option("label"));
  if (!given.empty())
    return table.at(table.find(given[0]) ? given[0] : split_assignment(given[0]).second);
  std::vector<std::string> names;
  for (const LabelInfo& known : stored_labels(builder.remembered))
    names.insert(names.end(), known.columns.begin(), known.columns.end());
  names.insert(names.end(), usual.begin(), usual.end());
  for (const std::string& name : names) {
    const std::optional<size_t> column = table.find(name);
    if (column && std::ranges::count(free, *column) > 0) return *column;
  }
  if (const std::optional<size_t> column = analysis::usual_label_column(table, free))
    return *column;
  if (free.size() == 1) return free[0];
  if (free.empty()) fail("{}: no column is left for the labels", table.path());
  fail("{}: the labels may be any of {}; name them with {}", table.path(),
       data::quoted_list(table.names_of(free)), option("label"));
}

}  // namespace pullback::dataset
