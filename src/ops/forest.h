#pragma once

#include <vector>

#include "graph/attributes.h"

namespace pullback::ops {

/// Decision trees, whose leaves give weights to targets.
struct Forest {
  enum class Test : std::uint8_t {
    kLessEqual,
    kLess,
    kGreaterEqual,
    kGreater,
    kEqual,
    kNotEqual,
    kMember,
    kLeaf
  };
  enum class Aggregate : std::uint8_t { kAverage, kSum, kMin, kMax };

  struct Node {
    Test test = Test::kLeaf;
    bool nan_passes = false;
    int64_t feature = 0;
    double threshold = 0;
    /// The next node, if the test fails and if it passes.
    int64_t children[2] = {};
    /// Its range of `members`, or for a leaf of `votes`.
    size_t begin = 0;
    size_t end = 0;
  };

  struct Vote {
    int64_t target;
    double weight;
  };

  std::vector<Node> nodes;
  std::vector<int64_t> roots;
  std::vector<double> members;
  std::vector<Vote> votes;
  int64_t target_count = 0;
  Aggregate aggregate = Aggregate::kSum;
};

/// The joint votes of the trees for each row of the floats `x`: [rows, targets]. Fails at once if
/// an index of the forest is out of range or a path of it never ends.
Tensor run_forest(const Tensor& x, const Forest& forest);

/// The forest that the attributes of the op describe, checked in the same way.
Forest forest_of(const ir::Attributes& attributes);

}  // namespace pullback::ops
