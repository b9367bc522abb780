#pragma once

#include <cstdint>

#include "tensor/fail.h"

// A template comes with a model, so it may be anyone's. docs/reliability.md states these limits.
namespace pullback::data::jinja {

constexpr int64_t kMostSourceBytes = 1 << 20;
/// Brackets and blocks within each other.
constexpr int kMostNesting = 64;
/// The depth of a syntax tree, of a value, and of an evaluation with its calls of macros.
constexpr int kMostDepth = 512;
/// The operations of one rendering. Reading 64 bytes of text counts as one.
constexpr int64_t kMostSteps = 10'000'000;
/// All that one rendering makes, its output included.
constexpr int64_t kMostBytes = 256 << 20;

/// Counts one level of a recursion for as long as it lives.
class DepthGuard {
 public:
  DepthGuard(int& depth, int most) : depth_(depth) {
    if (depth >= most) fail("the nesting is deeper than the limit of {}", most);
    ++depth;
  }
  DepthGuard(const DepthGuard&) = delete;
  DepthGuard& operator=(const DepthGuard&) = delete;
  ~DepthGuard() { --depth_; }

 private:
  int& depth_;
};

}  // namespace pullback::data::jinja
