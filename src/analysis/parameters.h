#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "graph/module.h"

namespace pullback::analysis {

/// A stored float, and what the graph uses it for.
struct Weight {
  const ir::Value* value;
  std::string_view role;  ///< Such as "weight", "bias" or "statistic".
  bool trainable;
  std::string_view reason;  ///< The evidence, such as "it follows the last layer".
};

/// Arrays on the host, by `Slot::key`.
using ValuesByKey = std::map<std::string, Array>;

/// The stored floats that `outputs` read, in the file's order. The trainable ones are the trainable
/// variables if there are any, and otherwise those that the evidence shows to be learned.
/// `assumed` takes the place of the values that some of them have now.
std::vector<Weight> classify_weights(ir::Module& module, const ir::Values& outputs,
                                     const ValuesByKey& assumed = {});

/// The trainable ones among them.
ir::Values parameters_of(ir::Module& module, const ir::Values& outputs);

}  // namespace pullback::analysis
