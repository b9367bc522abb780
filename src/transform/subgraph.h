#pragma once

#include "graph/edited_source.h"
#include "graph/rewrite.h"

namespace pullback::transform {

/// A part of a graph as a graph of its own, whose weights change independently.
class Subgraph {
 public:
  Subgraph(ir::Module& source, const ir::Values& roots, const ir::Rewriter::Rule& rule = {});

  /// Gives the copies their old names, or similar ones where those have been taken since. Returns
  /// what the copies of the file's values are now called.
  std::shared_ptr<const ir::KeptNames> keep_names();

  const std::shared_ptr<ir::Module> module = std::make_shared<ir::Module>();
  ir::Rewriter copies;

 private:
  ir::Module& source_;
};

/// Adds a named weight. Pass `variable` if the graph's other trainable weights are variables.
Tensor add_weight(ir::Module& module, Array value, const std::string& name, bool variable);

}  // namespace pullback::transform
