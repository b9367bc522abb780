#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analysis/answer.h"
#include "graph/module.h"

// Which score of an output is for which class.
namespace pullback::analysis {

inline constexpr const char* kClassesKey = "pullback.classes";

using ClassNames = Answer<std::vector<std::string>>;

/// The length of the axis of an output's classes; 1 for a lone score, or `kUnknown`.
int64_t class_count(const ir::Value* output);

/// Whether `output` has a score for each of so many classes, or one for the second of two.
bool has_scores_for(const ir::Value* output, size_t classes);

/// The names of an output's classes: those stored with the model, or else the labels that its graph
/// looks up, or else a list in its metadata.
std::optional<ClassNames> class_names(ir::Module& module, const ir::Value* output);

void store_classes(ir::Module& module, const ClassNames& names);

/// Makes a model with a new head disown its old names, wherever those are written.
inline void forget_classes(ir::Module& module) { store_classes(module, {}); }

}  // namespace pullback::analysis
