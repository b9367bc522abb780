#pragma once

#include <set>
#include <string>

#include "graph/module.h"

namespace pullback::analysis {

/// The texts that the graph compares a string input with, as a one-hot or a label encoder does.
/// Empty if it does anything else with the input on the way to `outputs`, such as splitting it.
std::set<std::string> categories_of(const ir::Value* input, const ir::Values& outputs);

/// Whether the graph replaces every NaN of a float input before it uses it, as an imputer does.
bool fills_gaps(const ir::Value* input, const ir::Values& outputs);

}  // namespace pullback::analysis
