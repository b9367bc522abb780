#pragma once

#include <string>
#include <vector>

#include "dataset/column_roles.h"

// From columns to the numbers that an input gets, of which a list or a one-hot column gives
// several.
namespace pullback::dataset {

int64_t feature_count(const data::Table& table, const OneHotColumns& one_hot,
                      const data::Columns& columns);

/// A name for each number in these columns, where a list gives "NAME[0]" and so on.
std::vector<std::string> element_names(const data::Table& table, const data::Columns& columns);

/// Gives the features of `roles` their names, and keeps only the one-hot columns that feed an
/// input. Fails if those do not give an input its width.
void name_features(const DatasetBuilder& builder, const data::Table& table, ColumnRoles& roles);

/// The columns of `table` that the features of these names come from. A table that was encoded
/// elsewhere has a column for each feature.
std::vector<std::string> source_names(const std::vector<std::string>& features,
                                      const data::Json& remembered, const data::Table& table);

}  // namespace pullback::dataset
