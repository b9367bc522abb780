#pragma once

#include "tasks/inputs.h"

namespace pullback::tasks {

struct MadeUpShapes {
  /// Each as "1,128" or "NAME=1,128". Other open axes are 64 long.
  std::vector<std::string> shape;
  std::optional<int64_t> batch_size = {};
};

/// The feeds that `arguments` give, and made-up data for the other inputs that `fetches` need.
std::vector<runtime::Feed> given_or_made_up(const Graph& graph,
                                            const std::vector<std::string>& arguments,
                                            const MadeUpShapes& shapes, const ir::Values& fetches,
                                            const Monitor& monitor);

}  // namespace pullback::tasks
