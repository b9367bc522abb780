#pragma once

#include <cstdint>

namespace pullback {

/// How much a file may ask of the process. Past a limit comes an `Error` that names it.
///
/// The environment variable PULLBACK_LIMITS changes the defaults, as in "memory=2G,nodes=100000".
struct Limits {
  /// Loops and branches within each other. The stack has room for a few hundred.
  std::int64_t nesting = 64;
  /// The axes of a value.
  std::int64_t rank = 64;
  /// The nodes of a graph, with functions inlined and gradients expanded.
  std::int64_t nodes = 2'000'000;
  /// The bytes of any array, and of all that a session holds, unless it has a limit of its own. 0
  /// means what the machine or the cgroup has.
  std::int64_t memory = 0;
  /// The bytes that one compressed array or picture may unpack to.
  std::int64_t unpacked = std::int64_t{64} << 30;
};

/// The limits of this process.
Limits limits();
/// Changes them, for all threads.
void set_limits(const Limits& limits);

}  // namespace pullback
