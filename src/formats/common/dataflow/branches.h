#pragma once

#include "formats/common/dataflow/structure.h"

namespace pullback::dataflow {

/// Fills in the guards, the branches and the strays of a graph whose loops are known. `order` has
/// each vertex after its inputs, and each Exit after the Enters of its loop.
void find_branches(Structure& graph, const std::vector<size_t>& order);

}  // namespace pullback::dataflow
