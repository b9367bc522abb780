#pragma once

#include <vector>

#include "tensor/array.h"

// What the pooling kernels hand to the loops that are compiled for each instruction set.
namespace pullback::cpu {

enum class Pool : std::uint8_t { kMax, kMaxSelect, kMaxUnpool, kSum, kSumUnpool };

/// Where the windows lie in one channels-last image. A row runs along the last spatial axis, and
/// offsets count elements. Taps in the padding are left out.
struct Windows {
  struct Taps {
    int64_t first;
    int64_t count;
  };

  int64_t channels = 0;
  int64_t image_size = 0;
  int64_t row_size = 0;
  int64_t tap_step = 0;
  /// For each window of a row: its first tap's offset in an image row.
  std::vector<Taps> columns;
  /// For each row of windows: which of `row_offsets` it covers.
  std::vector<Taps> rows;
  std::vector<int64_t> row_offsets;
};

/// A share of the work: some channels of some rows of windows, counted through the whole batch.
struct PoolTask {
  const Windows& windows;
  /// The image whose maxima choose the taps.
  const std::byte* keys;
  /// Pools read an image and write a number for each window; unpools do the reverse.
  const std::byte* from;
  std::byte* to;
  int64_t first_row;
  int64_t last_row;
  int64_t first_channel;
  int64_t last_channel;
};

/// For f32 and f64, and `kMax` for u8 too. An unpool also clears its channels, and so must be given
/// whole images.
void run_pool(Pool pool, DType dtype, const PoolTask& task);

}  // namespace pullback::cpu
