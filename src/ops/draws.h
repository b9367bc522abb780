#pragma once

#include "graph/ir.h"

// In a plan, a "random_key" node's operands say where in the run it is: which of the graph's keys,
// and in which step of each loop around it. The key follows from those, the seed and the run. So
// a draw does not depend on what else the plan computes, or in what order.
namespace pullback::ops {

/// Whether the node, or one in its regions, makes a new key.
bool makes_keys(const ir::Node& node);

/// Whether the node draws with a key that is new in each run, and not with a computed one.
bool is_fresh_draw(const ir::Node& node);

}  // namespace pullback::ops
