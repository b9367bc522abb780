#pragma once

#include <algorithm>

#include "cpu/dense/tiles.h"

namespace pullback::cpu {

/// Images up to this size are likely to be in some cache still.
inline constexpr int64_t kCachedBytes = 8 << 20;

/// Fetches two ranges of memory into the cache, in step with the work that comes before their use.
/// A loop that jumps between rows and channels hides its way from the processor's own prefetcher.
class ReadAhead {
 public:
  ReadAhead(Upcoming first, Upcoming second, int64_t work)
      : streams_{{first, first.bytes * kUnit / (work + 1)},
                 {second, second.bytes * kUnit / (work + 1)}} {}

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

  Stream streams_[2];
};

}  // namespace pullback::cpu
