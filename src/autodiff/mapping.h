// Running part of a graph for many values of its inputs at once.
#pragma once

#include "graph/ir.h"

namespace pullback::autodiff {

/// What `results` are when each of `seeds` takes, in turn, the rows of its entry in `rows`;
/// stacked. The nodes between lie in the current region, and are copied with one more leading axis.
/// Each row gets its own numbers from a draw that is younger than the seeds, and shares an older
/// one.
Tensors map_rows(const ir::Values& results, const ir::Values& seeds, const Tensors& rows);

}  // namespace pullback::autodiff
