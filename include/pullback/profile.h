#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "pullback/session.h"

namespace pullback {

/// The cost of one step of a plan, summed over its executions.
struct StepProfile {
  std::string op;
  std::string origin;  ///< The file's node that it comes from.
  std::string types;   ///< Such as "f32[8,3], f32[3,4] -> f32[8,4]".
  std::int64_t calls = 0;
  double seconds = 0;
  double flops = 0;
  double bytes = 0;
  /// Where it ran. Views and arithmetic on shapes always say "cpu", and move nothing.
  std::string device = "cpu";
  /// The bytes that it moved to and from a GPU. Feeds and results move outside any step.
  std::int64_t uploaded = 0;
  std::int64_t downloaded = 0;
};

/// Runs `session` once to warm it up and once more to time it, and gives the steps of that second
/// run, slowest first. Without `fetches` it computes the outputs.
std::vector<StepProfile> profile(const Session& session, const Feeds& feeds,
                                 const std::vector<Key>& fetches = {});

}  // namespace pullback
