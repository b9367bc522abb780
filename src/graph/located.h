#pragma once

#include "graph/builder.h"
#include "pullback/error.h"

namespace pullback::ir {

/// A node that was built in code may have no name, and then goes by its op.
inline Origin origin_of(const Node& node) {
  return node.origin ? node.origin
                     : make_origin("unnamed node (" + std::string(node.op->name) + ")");
}

/// Throws an `Error` with the origin in front.
[[noreturn]] inline void fail_at(const Origin& origin, const std::string& message) {
  try {
    throw Error(message);
  } catch (const Error&) {
    rethrow_from(origin);
  }
}

}  // namespace pullback::ir
