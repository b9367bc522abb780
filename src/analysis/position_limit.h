#pragma once

#include "graph/module.h"
#include "tensor/array.h"
#include "tensor/function_ref.h"

namespace pullback::analysis {

/// The most tokens, up to `wanted`, that an encoder's table of positions has rows for. Models count
/// their positions from 0, 1 or 2, so the lookups are tried. `row_for` gives an input's values for
/// one text of so many tokens, or an undefined array for an input that text does not feed.
int64_t position_limit(const ir::Values& outputs, int64_t wanted,
                       FunctionRef<Array(const ir::Value* input, int64_t tokens)> row_for);

}  // namespace pullback::analysis
