#pragma once

#include <algorithm>
#include <array>

#include "backends/cpu/dense/microkernel.h"

namespace pullback::cpu {

/// Images up to this size are likely to be in some cache still.
inline constexpr int64_t kCachedBytes = 8 << 20;

/// Fetches some ranges of memory into the cache, in step with the work that comes before their use.
/// A loop that jumps between rows and channels defeats the hardware prefetcher.
class ReadAhead {
 public:
  ReadAhead(const std::array<Upcoming, 3>& ranges, int64_t work) {
    for (size_t i = 0; i < ranges.size(); ++i)
      streams_[i] = {ranges[i], ranges[i].bytes * kUnit / (work + 1)};
  }

  void advance(int64_t work) {
    for (Stream& stream : streams_) {
      stream.due += work * stream.rate;
      const int64_t end = std::min(stream.range.bytes, stream.due / kUnit);
      for (; stream.done < end; stream.done += kLineBytes) {
        __builtin_prefetch(static_cast<const char*>(stream.range.data) + stream.done, 0, 2);
      }
    }
  }

 private:
  static constexpr int64_t kUnit = 1024;  ///< Rates are in bytes for so much work.

  struct Stream {
    Upcoming range;
    int64_t rate;
    int64_t due = 0;
    int64_t done = 0;
  };

  std::array<Stream, 3> streams_;
};

}  // namespace pullback::cpu
