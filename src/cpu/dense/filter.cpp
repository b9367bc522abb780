#include "cpu/dense/filter.h"

#include <algorithm>

#include "cpu/dense/gemm.h"
#include "tensor/parallel.h"

namespace pullback::cpu {
namespace {

/// One panel's part of a filter, with the steps along its three axes.
template <class T>
struct Slab {
  const T* data;
  int64_t columns;
  int64_t source_step;
  int64_t result_step;
  int64_t tap_step;
};

/// Writes the channels from `first` to `last`, which lie in one chunk.
template <class T>
void pack_chunk(const Slab<T>& slab, const FilterLayout& layout, int64_t first, int64_t last,
                int64_t width, T* panel) {
  constexpr int64_t kStaged = 4096;
  const auto gather = tiles<T>().gather;
  const int64_t taps = layout.taps;
  const T* from = slab.data + first * slab.source_step;
  T* to = panel + layout.row(first, 0) * width;
  const int64_t tap_step = layout.chunk * width;
  if (slab.columns < width)
    std::fill(to, panel + (layout.row(last - 1, taps - 1) + 1) * width, T{0});
  if (taps > 1 && slab.tap_step == 1 && slab.source_step == taps && taps * width <= kStaged) {
    // A row-major weight is transposed in long pieces, whose rows are then dealt out.
    alignas(kAlignment) T staged[kStaged];
    const int64_t most = kStaged / (taps * width);
    for (int64_t done = 0; done < last - first; done += most) {
      const int64_t count = std::min(most, last - first - done);
      gather({from + done * taps, 1, slab.result_step}, count * taps, slab.columns, staged, width);
      for (int64_t tap = 0; tap < taps; ++tap) {
        gather({staged + tap * width, taps * width}, count, slab.columns,
               to + tap * tap_step + done * width, width);
      }
    }
  } else if (taps > 1 && slab.tap_step == 1) {
    for (int64_t i = 0; i < last - first; ++i) {
      gather({from + i * slab.source_step, 1, slab.result_step}, taps, slab.columns, to + i * width,
             tap_step);
    }
  } else {
    for (int64_t tap = 0; tap < taps; ++tap) {
      gather({from + tap * slab.tap_step, slab.source_step, slab.result_step}, last - first,
             slab.columns, to + tap * tap_step, width);
    }
  }
}

}  // namespace

template <class T>
FilterLayout filter_layout(const Dims& shape, int64_t groups, Direction direction) {
  FilterLayout layout{groups, shape[1], shape[0] / groups, product(shape.sub(2))};
  if (direction == Direction::kBackward) std::swap(layout.sources, layout.results);
  const int64_t channel_bytes =
      bytes_of<T>(layout.taps * tiles<T>().width_at(0, std::max<int64_t>(layout.results, 1)));
  layout.chunk = std::max<int64_t>(1, even_part(layout.sources, block_bytes() / channel_bytes, 8));
  layout.height = layout.sources == 0 ? 0 : layout.row(layout.sources - 1, layout.taps - 1) + 1;
  layout.group_size = packed_size<T>(layout.height, layout.results);
  return layout;
}

Array flat_filter(const Array& weight, Allocator& scratch) {
  return weight.reshaped({weight.shape[0], weight.shape[1], product(weight.shape.sub(2))}, scratch);
}

template <class T>
void pack_filter(const Array& flat, const FilterLayout& layout, Direction direction, T* packed) {
  const Tiles<T>& kernels = tiles<T>();
  const bool forward = direction == Direction::kForward;
  const int64_t source_step = flat.strides[forward ? 1 : 0];
  const int64_t result_step = flat.strides[forward ? 0 : 1];
  const int64_t panels = divide_up(layout.results, kernels.width);
  const int64_t chunks = divide_up(layout.sources, layout.chunk);
  const int64_t cycles = layout.chunk * layout.taps * kernels.width / 2;
  parallel_for(layout.groups * panels * chunks, cycles, [&](const Share& share) {
    for (int64_t i = share.begin; i < share.end; ++i) {
      const int64_t group = i / chunks / panels;
      const int64_t column = i / chunks % panels * kernels.width;
      const int64_t first = i % chunks * layout.chunk;
      const T* data = flat.as<T>() + group * (flat.shape[0] / layout.groups) * flat.strides[0];
      const Slab<T> slab{data + column * result_step,
                         std::min(kernels.width, layout.results - column), source_step, result_step,
                         flat.strides[2]};
      pack_chunk(slab, layout, first, std::min(layout.sources, first + layout.chunk),
                 kernels.width_at(column, layout.results),
                 packed + group * layout.group_size + column * layout.height);
    }
  });
}

template FilterLayout filter_layout<float>(const Dims&, int64_t, Direction);
template FilterLayout filter_layout<double>(const Dims&, int64_t, Direction);
template void pack_filter(const Array&, const FilterLayout&, Direction, float*);
template void pack_filter(const Array&, const FilterLayout&, Direction, double*);

}  // namespace pullback::cpu
