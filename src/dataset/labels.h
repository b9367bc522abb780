#pragma once

#include <vector>

#include "dataset/builder.h"

namespace pullback::dataset {

/// What the labels of each objective were in training; or else the classes that the model names.
std::vector<LabelInfo> known_labels(ir::Module& module);

/// The value that the labels of objective `index` are for, which `name` names unless it is empty.
/// Null if that is in doubt.
const ir::Value* objective_output(const DatasetBuilder& builder, size_t index,
                                  const std::string& name);

/// Whether one column of labels holds classes for a new head, rather than values. It fails for
/// whole numbers that could as well be either.
bool are_new_classes(const DatasetBuilder& builder, const data::RowReader& rows);

}  // namespace pullback::dataset
