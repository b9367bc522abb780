// Pools and their transposes, on channels-last images with any number of spatial axes.
#include "backends/cpu/pool.h"

#include <algorithm>

#include "backends/cpu/kernels.h"
#include "ops/window.h"
#include "tensor/layout.h"
#include "tensor/parallel.h"

namespace pullback::cpu {
namespace {

using ir::Call;

/// The first position that a window reads on its axis, and how many it reads.
Windows::Taps taps_inside(const ops::WindowAxis& axis, int64_t window) {
  const int64_t start = window * axis.stride - axis.before;
  const auto taps_before = [&](int64_t position) {
    return std::min(divide_up(std::max<int64_t>(position - start, 0), axis.dilation), axis.kernel);
  };
  const int64_t count = taps_before(axis.input) - taps_before(0);
  return {count > 0 ? start + taps_before(0) * axis.dilation : 0, count};
}

Windows locate_windows(const ir::Attributes& attributes, const Dims& image) {
  const ops::Geometry geometry =
      ops::resolve_window(attributes, image.sub(2), attributes.get<Dims>("kernel"));
  const ops::WindowAxis& last = geometry.back();
  const int64_t channels = image[1];
  Windows windows{channels, product(image.sub(1)), channels * last.input, channels * last.dilation};
  for (int64_t column = 0; column < last.output; ++column) {
    const Windows::Taps taps = taps_inside(last, column);
    windows.columns.push_back({taps.first * channels, taps.count});
  }
  const Dims outer = ops::output_lengths(geometry).sub(0, geometry.size() - 1);
  const Dims rows_per_step = row_major_strides(outer);
  for (int64_t row = 0; row < product(outer); ++row) {
    Dims covered{0};
    for (size_t i = 0; i < outer.size(); ++i) {
      const ops::WindowAxis& axis = geometry[i];
      const Windows::Taps taps = taps_inside(axis, row / rows_per_step[i] % outer[i]);
      Dims refined;
      for (const int64_t index : covered) {
        for (int64_t tap = 0; tap < taps.count; ++tap) {
          refined.push_back(index * axis.input + taps.first + tap * axis.dilation);
        }
      }
      covered = std::move(refined);
    }
    windows.rows.push_back({std::ssize(windows.row_offsets), std::ssize(covered)});
    for (const int64_t index : covered) windows.row_offsets.push_back(index * windows.row_size);
  }
  return windows;
}

Dims channels_last_strides(const Dims& shape) {
  return strides_in_order(shape, channels_last_order(shape.size()));
}

const std::byte* channels_last_input(Call& call, size_t i) {
  const Array& x = call.input(i);
  const Dims strides = channels_last_strides(x.shape);
  if (!same_layout(x.shape, x.strides, strides)) {
    const Array moved = Array::empty(x.dtype, x.shape, strides, *call.environment.scratch);
    copy(x, moved);
    call.inputs[i] = moved;
  }
  return call.input(i).data;
}

template <Pool kPool>
void pool_kernel(Call& call) {
  constexpr bool kSpreads = kPool == Pool::kMaxUnpool || kPool == Pool::kSumUnpool;
  constexpr bool kKeyed = kPool == Pool::kMaxSelect || kPool == Pool::kMaxUnpool;
  const Array& result = call.allocate(0, channels_last_strides(call.shape()));
  if (result.size() == 0) return;
  const Windows& windows = call.cached([&] {
    return locate_windows(call.attributes, kSpreads ? result.shape : call.input().shape);
  });
  const std::byte* first = channels_last_input(call, 0);
  const std::byte* from = kKeyed ? channels_last_input(call, 1) : first;
  const int64_t batch = result.shape[0];
  const int64_t rows = std::ssize(windows.rows);
  const int64_t columns = std::ssize(windows.columns);
  if (rows * columns == 0) {
    std::memset(result.data, 0, result.byte_size());
    return;
  }
  const int64_t cycles = (std::ssize(windows.row_offsets) + rows) * columns *
                         (windows.columns[columns / 2].count + 1) * divide_up(windows.channels, 8);
  const auto run = [&](int64_t first_row, int64_t last_row, int64_t first_channel,
                       int64_t last_channel) {
    run_pool(kPool, result.dtype,
             {windows, first, from, result.data, first_row, last_row, first_channel, last_channel});
  };
  const int workers =
      workers_for(batch * windows.channels * rows, cycles / (windows.channels * rows) + 1);
  // Windows overlap, so threads that spread values must not share both an image and a channel.
  const int64_t per_image = kSpreads ? 1 : rows;
  if (batch * per_image >= workers) {
    const int64_t rows_each = rows / per_image;
    parallel(workers, batch * per_image, [&](const Share& share) {
      run(share.begin * rows_each, share.end * rows_each, 0, windows.channels);
    });
    return;
  }
  constexpr int64_t kChannelBlock = 32;
  parallel(workers, divide_up(windows.channels, kChannelBlock), [&](const Share& share) {
    run(0, batch * rows, share.begin * kChannelBlock,
        std::min(share.end * kChannelBlock, windows.channels));
  });
}

}  // namespace

ir::Kernels pool_kernels() {
  return {
      {ops::kMaxPool, pool_kernel<Pool::kMax>, ir::kComputes},
      {ops::kMaxPoolInt8, pool_kernel<Pool::kMax>},
      {ops::kMaxSelect, pool_kernel<Pool::kMaxSelect>, ir::kComputes},
      {ops::kMaxUnpool, pool_kernel<Pool::kMaxUnpool>, ir::kComputes},
      {ops::kSumPool, pool_kernel<Pool::kSum>, ir::kComputes},
      {ops::kSumUnpool, pool_kernel<Pool::kSumUnpool>, ir::kComputes},
  };
}

}  // namespace pullback::cpu
