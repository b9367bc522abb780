#pragma once

#include <cstdint>
#include <span>

namespace pullback::eval {

/// How the next token follows from the scores.
struct Sampling {
  /// Zero takes the best token.
  double temperature = 0;
  /// Only so many of the best tokens are drawn from; 0 means all.
  std::int64_t top_k = 0;
  /// Of those, only the fewest best ones that together have this probability.
  double top_p = 1;
  std::uint64_t seed = 0;
};

/// The token for step number `step`. At least one of `logits` must be finite, and none NaN.
std::int64_t choose_token(std::span<const float> logits, const Sampling& sampling,
                          std::int64_t step);

}  // namespace pullback::eval
