#pragma once

#include "graph/ir.h"
#include "pullback/error.h"

namespace pullback::ir {

/// Throws an `Error` with the node's origin in front.
[[noreturn]] inline void fail_at(const Node& node, const std::string& message) {
  try {
    throw Error(message);
  } catch (const Error&) {
    rethrow_from(node.origin);
  }
}

}  // namespace pullback::ir
