// The pooling loops, with channels in the lanes of a vector.
#include <algorithm>
#include <limits>

#include "backends/cpu/pool.h"
#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/pool_loops.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// The taps of one window: the same run of pixels in each of some rows.
struct WindowTaps {
  const int64_t* rows;
  int64_t row_count;
  int64_t length;
  int64_t step;
};

/// `kVectors` whole vectors of adjacent channels, or for 0, the first `count` lanes of one.
template <class T, int kVectors>
struct Channels {
  using Tag = hn::ScalableTag<T>;
  using Vector = hn::Vec<Tag>;
  static constexpr int kSize = std::max(kVectors, 1);
  static constexpr int64_t kLanes = hn::MaxLanes(Tag());

  HWY_INLINE Vector load(const T* from, int i) const {
    if constexpr (kVectors == 0) return math::load_first(Tag(), from, count);
    return hn::LoadU(Tag(), from + i * kLanes);
  }
  HWY_INLINE void store(Vector value, T* to, int i) const {
    if constexpr (kVectors == 0) return math::store_first(value, Tag(), to, count);
    hn::StoreU(value, Tag(), to + i * kLanes);
  }

  /// Calls `visit(i)` for each vector, unrolled so that arrays of them stay in registers.
  template <class Visit>
  static HWY_INLINE void each(Visit visit) {
#pragma GCC unroll 4
    for (int i = 0; i < kSize; ++i) visit(i);
  }

  /// Calls `visit(offset, i)` for each tap, in row-major order, and each vector.
  template <class Visit>
  static HWY_INLINE void each_tap(const WindowTaps& window, Visit visit) {
    for (int64_t row = 0; row < window.row_count; ++row) {
      int64_t offset = window.rows[row];
      for (int64_t tap = 0; tap < window.length; ++tap, offset += window.step) {
#pragma GCC unroll 4
        for (int i = 0; i < kSize; ++i) visit(offset, i);
      }
    }
  }

  int64_t count;
};

template <Pool kPool, class T, int kVectors>
HWY_INLINE void pool_channels(Channels<T, kVectors> channels, const WindowTaps& window,
                              const T* keys, const T* from, T* to) {
  using Block = Channels<T, kVectors>;
  using Vector = typename Block::Vector;
  constexpr typename Block::Tag kTag;
  constexpr bool kSpreads = kPool == Pool::kMaxUnpool || kPool == Pool::kSumUnpool;
  Vector values[Block::kSize];
  Block::each([&](int i)
                  HWY_ATTR { values[i] = kSpreads ? channels.load(from, i) : hn::Zero(kTag); });

  if constexpr (kPool == Pool::kSum) {
    Block::each_tap(window,
                    [&](int64_t at, int i) HWY_ATTR { values[i] += channels.load(from + at, i); });
  } else if constexpr (kPool == Pool::kSumUnpool) {
    Block::each_tap(window, [&](int64_t at, int i) HWY_ATTR {
      channels.store(channels.load(to + at, i) + values[i], to + at, i);
    });
  } else {
    // NaN counts as the largest. It is tracked apart, which keeps the chain of maxima short.
    Vector largest[Block::kSize];
    hn::Mask<typename Block::Tag> open[Block::kSize];
    const auto all = hn::Zero(kTag) == hn::Zero(kTag);
    Block::each([&](int i) HWY_ATTR {
      largest[i] = hn::Set(kTag, -std::numeric_limits<T>::infinity());
      open[i] = all;
    });
    Block::each_tap(window, [&](int64_t at, int i) HWY_ATTR {
      const Vector key = channels.load(keys + at, i);
      largest[i] = hn::Max(largest[i], key);
      open[i] = hn::AndNot(hn::IsNaN(key), open[i]);
    });
    Block::each([&](int i) HWY_ATTR {
      largest[i] =
          hn::IfThenElse(open[i], largest[i], hn::Set(kTag, std::numeric_limits<T>::quiet_NaN()));
      open[i] = all;
      if constexpr (kPool == Pool::kMax) values[i] = largest[i];
    });
    if constexpr (kPool != Pool::kMax) {
      Block::each_tap(window, [&](int64_t at, int i) HWY_ATTR {
        const Vector key = channels.load(keys + at, i);
        const auto is_largest = hn::Or(key == largest[i], hn::IsNaN(key));
        const auto chosen = hn::And(is_largest, open[i]);
        open[i] = hn::AndNot(is_largest, open[i]);
        if constexpr (kSpreads) {
          channels.store(channels.load(to + at, i) + hn::IfThenElseZero(chosen, values[i]), to + at,
                         i);
        } else {
          values[i] = hn::IfThenElse(chosen, channels.load(from + at, i), values[i]);
        }
      });
    }
  }
  if constexpr (!kSpreads) Block::each([&](int i) HWY_ATTR { channels.store(values[i], to, i); });
}

/// Takes the maxima of the channels from `first` that fill vectors. Returns the next channel.
template <size_t kMostLanes>
HWY_INLINE int64_t pool_bytes(const WindowTaps& window, const std::uint8_t* from, std::uint8_t* to,
                              int64_t first, int64_t last) {
  constexpr hn::CappedTag<std::uint8_t, kMostLanes> kTag;
  constexpr int64_t kLanes = hn::MaxLanes(kTag);
  for (; first + kLanes <= last; first += kLanes) {
    auto largest = hn::Zero(kTag);
    Channels<std::uint8_t, 1>::each_tap(window, [&](int64_t at, int) HWY_ATTR {
      largest = hn::Max(largest, hn::LoadU(kTag, from + first + at));
    });
    hn::StoreU(largest, kTag, to + first);
  }
  return first;
}

/// Clears the task's channels in the pixels from offset `start` up to `stop`.
template <class T>
void clear_pixels(const PoolTask& task, int64_t start, int64_t stop) {
  T* to = reinterpret_cast<T*>(task.to);
  const int64_t channels = task.windows.channels;
  const int64_t count = task.last_channel - task.first_channel;
  const int64_t run = count == channels ? stop - start : count;
  for (int64_t at = start; at < stop; at += std::max(run, channels)) {
    std::memset(to + at + task.first_channel, 0, run * sizeof(T));
  }
}

template <Pool kPool, class T>
void pool_rows(const PoolTask& task) {
  constexpr bool kSpreads = kPool == Pool::kMaxUnpool || kPool == Pool::kSumUnpool;
  constexpr int64_t kLanes = Channels<T, 1>::kLanes;
  const Windows& windows = task.windows;
  const int64_t rows = std::ssize(windows.rows);
  const int64_t last_channel = task.last_channel;
  int64_t cleared = task.first_row / rows * windows.image_size;
  for (int64_t row = task.first_row; row < task.last_row; ++row) {
    const Windows::Taps covered = windows.rows[row % rows];
    const int64_t* offsets = windows.row_offsets.data() + covered.first;
    const int64_t image = row / rows * windows.image_size;
    if (kSpreads && covered.count > 0) {
      // Each row is cleared just before its first use, and so is then in the cache.
      const int64_t reach =
          std::max(cleared, image + offsets[covered.count - 1] + windows.row_size);
      clear_pixels<T>(task, std::exchange(cleared, reach), reach);
    }
    int64_t pooled = row * std::ssize(windows.columns) * windows.channels;
    for (const Windows::Taps column : windows.columns) {
      const WindowTaps window{offsets, covered.count, column.count, windows.tap_step};
      const int64_t pixel = image + column.first;
      [[maybe_unused]] const T* keys =
          reinterpret_cast<const T*>(task.keys) + (kPool == Pool::kSumUnpool ? 0 : pixel);
      const T* from = reinterpret_cast<const T*>(task.from) + (kSpreads ? pooled : pixel);
      T* to = reinterpret_cast<T*>(task.to) + (kSpreads ? pixel : pooled);
      int64_t c = task.first_channel;
      if constexpr (std::is_same_v<T, float>) {
        for (; c + 4 * kLanes <= last_channel; c += 4 * kLanes) {
          pool_channels<kPool>(Channels<T, 4>(), window, keys + c, from + c, to + c);
        }
      }
      if constexpr (std::is_same_v<T, std::uint8_t>) {
        c = pool_bytes<kLanes>(window, from, to, c, last_channel);
        c = pool_bytes<8>(window, from, to, c, last_channel);
        pool_bytes<1>(window, from, to, c, last_channel);
      } else {
        for (; c + kLanes <= last_channel; c += kLanes) {
          pool_channels<kPool>(Channels<T, 1>(), window, keys + c, from + c, to + c);
        }
        if (c < last_channel) {
          pool_channels<kPool>(Channels<T, 0>{last_channel - c}, window, keys + c, from + c,
                               to + c);
        }
      }
      pooled += windows.channels;
    }
  }
  if (kSpreads) clear_pixels<T>(task, cleared, task.last_row / rows * windows.image_size);
}

template <class T>
void pool_typed(Pool pool, const PoolTask& task) {
  switch (pool) {
    case Pool::kMax:
      return pool_rows<Pool::kMax, T>(task);
    case Pool::kMaxSelect:
      return pool_rows<Pool::kMaxSelect, T>(task);
    case Pool::kMaxUnpool:
      return pool_rows<Pool::kMaxUnpool, T>(task);
    case Pool::kSum:
      return pool_rows<Pool::kSum, T>(task);
    case Pool::kSumUnpool:
      return pool_rows<Pool::kSumUnpool, T>(task);
  }
}

}  // namespace

void pool_task(Pool pool, DType dtype, const PoolTask& task) {
  if (dtype == DType::kUInt8) return pool_rows<Pool::kMax, std::uint8_t>(task);
  if (dtype == DType::kFloat64) return pool_typed<double>(pool, task);
  pool_typed<float>(pool, task);
}

}  // namespace pullback::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::cpu {

HWY_EXPORT(pool_task);

void run_pool(Pool pool, DType dtype, const PoolTask& task) {
  HWY_DYNAMIC_DISPATCH(pool_task)(pool, dtype, task);
}

}  // namespace pullback::cpu
#endif
