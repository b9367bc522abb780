#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/module.h"

// The loss that a file names for an output, without holding its ops as a `StoredLoss` does.
namespace pullback::analysis {

/// The key of metadata such as {"output": {"name": "cross_entropy", "class_weights": [1, 3]}}.
inline constexpr const char* kNamedLossesKey = "pullback.named_losses";

struct DeclaredLoss {
  std::string name;  ///< One of `loss_names()`.
  std::vector<double> class_weights;
};

std::optional<DeclaredLoss> named_loss(const ir::Value* output);

/// For a graph whose outputs are going to mean something else.
void forget_named_losses(ir::Module& module);

}  // namespace pullback::analysis
