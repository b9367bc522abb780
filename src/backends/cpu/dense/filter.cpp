#include "backends/cpu/dense/filter.h"

#include <algorithm>

#include "backends/cpu/dense/gemm.h"
#include "tensor/parallel.h"

namespace pullback::cpu {
namespace {

/// Every chunk but the last is a multiple of so many channels.
constexpr int64_t kBand = 8;

/// One group of a filter, and where it is packed.
template <class T>
struct Packer {
  const FilterLayout& layout;
  const T* data;
  int64_t source_step;
  int64_t result_step;
  int64_t tap_step;
  T* packed;

  /// A panel's rows from that of `channel` and `tap`.
  [[nodiscard]] T* rows(int64_t column, int64_t channel, int64_t tap) const {
    return packed + column * layout.height +
           layout.row(channel, tap) * tiles<T>().width_at(column, layout.results);
  }

  /// Writes one tap of at most `count` channels, which lie in one chunk.
  void pack_tap(int64_t column, int64_t first, int64_t count, int64_t tap) const {
    const int64_t width = tiles<T>().width_at(column, layout.results);
    const int64_t columns = std::min(width, layout.results - column);
    count = std::min(count, layout.sources - first);
    T* const to = rows(column, first, tap);
    if (columns < width) std::fill_n(to, count * width, T{0});
    const StridedMatrix<T> from{data + tap * tap_step, source_step, result_step};
    tiles<T>().gather(from.at(first, column), count, columns, to, width);
  }

  /// Writes every tap of a chunk, from a weight in which they lie together.
  void pack_chunk(int64_t column, int64_t first) const {
    constexpr int64_t kStaged = 4096;
    const auto gather = tiles<T>().gather;
    const int64_t taps = layout.taps;
    const int64_t width = tiles<T>().width_at(column, layout.results);
    const int64_t columns = std::min(width, layout.results - column);
    const int64_t count = std::min(layout.chunk, layout.sources - first);
    const T* from = data + first * source_step + column * result_step;
    T* const to = rows(column, first, 0);
    const int64_t tap_rows = layout.chunk * width;
    if (columns < width) std::fill_n(to, (taps - 1) * tap_rows + count * width, T{0});
    if (source_step != taps || taps * width > kStaged) {
      for (int64_t i = 0; i < count; ++i)
        gather({from + i * source_step, 1, result_step}, taps, columns, to + i * width, tap_rows);
      return;
    }
    // A row-major weight is transposed in long pieces, whose rows are then dealt out.
    alignas(kAlignment) T staged[kStaged];
    const int64_t most = kStaged / (taps * width);
    for (int64_t done = 0; done < count; done += most) {
      const int64_t piece = std::min(most, count - done);
      gather({from + done * taps, 1, result_step}, piece * taps, columns, staged, width);
      for (int64_t tap = 0; tap < taps; ++tap) {
        gather({staged + tap * width, taps * width}, piece, columns,
               to + tap * tap_rows + done * width, width);
      }
    }
  }
};

}  // namespace

template <class T>
FilterLayout filter_layout(const Dims& shape, int64_t groups, ConvDirection direction) {
  FilterLayout layout{groups, shape[1], shape[0] / groups, product(shape.sub(2))};
  if (direction == ConvDirection::kBackward) std::swap(layout.sources, layout.results);
  const int64_t channel_bytes =
      bytes_of<T>(layout.taps * tiles<T>().width_at(0, std::max<int64_t>(layout.results, 1)));
  layout.chunk =
      std::max<int64_t>(1, even_part(layout.sources, block_bytes() / channel_bytes, kBand));
  layout.height = layout.sources == 0 ? 0 : layout.row(layout.sources - 1, layout.taps - 1) + 1;
  layout.group_size = packed_size<T>(layout.height, layout.results);
  return layout;
}

Array flat_filter(const Array& weight, Allocator& scratch) {
  return weight.reshaped({weight.shape[0], weight.shape[1], product(weight.shape.sub(2))}, scratch);
}

template <class T>
void pack_filter(const Array& flat, const FilterLayout& layout, ConvDirection direction,
                 T* packed) {
  const int64_t width = tiles<T>().width;
  const bool forward = direction == ConvDirection::kForward;
  const int64_t source_step = flat.strides[forward ? 1 : 0];
  const int64_t result_step = flat.strides[forward ? 0 : 1];
  // The weight is read in the order in which it lies: by its taps, its results or its sources.
  const bool by_taps = layout.taps > 1 && flat.strides[2] == 1;
  const bool by_results = !by_taps && result_step == 1;
  const int64_t outer = by_taps ? divide_up(layout.sources, layout.chunk) : layout.taps;
  const int64_t inner =
      by_results ? divide_up(layout.sources, kBand) : divide_up(layout.results, width);
  const int64_t count = layout.groups * outer * inner;
  parallel_for(count, layout.size() / 2 / (count + 1), [&](const Share& share) {
    for (int64_t i = share.begin; i < share.end; ++i) {
      const int64_t group = i / outer / inner;
      const Packer<T> packer{
          layout,          flat.as<T>() + group * (flat.shape[0] / layout.groups) * flat.strides[0],
          source_step,     result_step,
          flat.strides[2], packed + group * layout.group_size};
      if (by_taps) {
        packer.pack_chunk(i / outer % inner * width, i % outer * layout.chunk);
      } else if (by_results) {
        for (int64_t column = 0; column < layout.results; column += width) {
          packer.pack_tap(column, i % inner * kBand, kBand, i / inner % outer);
        }
      } else {
        for (int64_t first = 0; first < layout.sources; first += layout.chunk) {
          packer.pack_tap(i % inner * width, first, layout.chunk, i / inner % outer);
        }
      }
    }
  });
}

template FilterLayout filter_layout<float>(const Dims&, int64_t, ConvDirection);
template FilterLayout filter_layout<double>(const Dims&, int64_t, ConvDirection);
template void pack_filter(const Array&, const FilterLayout&, ConvDirection, float*);
template void pack_filter(const Array&, const FilterLayout&, ConvDirection, double*);

}  // namespace pullback::cpu
