#pragma once

#include "graph/ir.h"
#include "pullback/error.h"

namespace pullback::ir {

/// Throws an `Error` with the origin in front.
[[noreturn]] inline void fail_at(const Origin& origin, const std::string& message) {
  try {
    throw Error(message);
  } catch (const Error&) {
    rethrow_from(origin);
  }
}

}  // namespace pullback::ir
