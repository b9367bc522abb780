#pragma once

#include <string>
#include <vector>

#include "graph/module.h"
#include "pullback/predict.h"

namespace pullback::tasks {

/// Gives results the classes, column names and units that the model was trained with.
void interpret(Results& results, ir::Module& module, const std::vector<std::string>& classes,
               bool unscale);

}  // namespace pullback::tasks
