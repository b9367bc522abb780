#pragma once

#include <cstdint>
#include <vector>

#include "platform/file.h"

namespace pullback::eval {

/// Takes scores in any order, and gives them back from the largest down. They need not fit in
/// memory: each spill writes a sorted run, and the runs are merged as they are read.
class SortedScores {
 public:
  void add(double score) { recent_.push_back(score); }
  /// Appends the scores that are in memory to `file`, which holds `count` and must outlive this.
  void spill(const platform::OpenFile& file, int64_t& count);

  /// Follows the last `add`.
  void start_reading();
  /// Minus infinity if none is left.
  [[nodiscard]] double largest() const;
  /// Removes the largest scores if they equal `score`, and counts them.
  int64_t take(double score);

 private:
  struct Run {
    /// The scores of the file that have not been read, in ascending order.
    int64_t first = 0;
    int64_t end = 0;
    /// The largest of those that are left, in ascending order.
    std::vector<double> block;
  };

  static bool is_below(const Run& a, const Run& b) { return a.block.back() < b.block.back(); }
  void read_block(Run& run) const;

  std::vector<double> recent_;
  const platform::OpenFile* file_ = nullptr;
  /// A heap, once reading has started.
  std::vector<Run> runs_;
};

}  // namespace pullback::eval
