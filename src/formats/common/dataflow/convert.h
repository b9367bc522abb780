#pragma once

#include <unordered_map>

#include "formats/common/dataflow/item.h"
#include "formats/common/dataflow/structure.h"

namespace pullback::dataflow {

/// Adds the ops of a vertex to the current region, and gives its result. The context holds its
/// origin and its control dependencies. An Enter, Exit, NextIteration, LoopCond or Switch comes
/// with its one value, which it should pass on as an Identity does; a Merge never comes.
using Translate = FunctionRef<Result(size_t vertex, const Items& inputs)>;

using VertexResults = std::unordered_map<size_t, Result>;

/// Adds what the top-level vertices `roots` need to the current region of `module`, with frames as
/// `while` and Merges as `if`. Returns `given` and the results of the top-level vertices reached.
VertexResults convert(ir::Module& module, const Structure& graph, const std::vector<size_t>& roots,
                      VertexResults given, Translate translate);

}  // namespace pullback::dataflow
