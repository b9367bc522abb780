#include "backends/cpu/dense/int8_filter.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/dense/layer.h"
#include "tensor/layout.h"
#include "tensor/parallel.h"

namespace pullback::cpu {
namespace {

using std::int32_t;
using std::uint8_t;

constexpr int32_t kMiddle = 128;

/// One output's weights in the order of the sum, and what packing does to them.
struct FilterColumn {
  const uint8_t* weights;
  uint8_t flip;  ///< Makes them signed.
  int32_t zero;  ///< Is then taken off.
};

/// Writes a column of a panel, whose words are `step` apart. Returns the sum of what it wrote.
template <class Part>
int32_t pack_column(const Int8FilterLayout& layout, FilterColumn from, int32_t* to, int64_t step) {
  // A segment of a depthwise filter is one word, so a column of taps makes several.
  const int64_t words = divide_up(layout.length, layout.loops.steps);
  std::vector<Part> parts(words * layout.loops.steps);
  int32_t total = 0;
  for (int64_t word = 0; word < layout.depth(); word += words, from.weights += layout.length) {
#pragma omp simd reduction(+ : total)
    for (int64_t i = 0; i < layout.length; ++i) {
      parts[i] =
          static_cast<Part>(static_cast<std::int8_t>(from.weights[i] ^ from.flip) - from.zero);
      total += parts[i];
    }
    for (int64_t i = 0; i < words; ++i)
      std::memcpy(to + (word + i) * step, &parts[i * (sizeof(*to) / sizeof(Part))], sizeof(*to));
  }
  return total;
}

}  // namespace

Int8FilterLayout::Int8FilterLayout(const Dims& filter, const ir::Attributes& conv, bool asymmetric)
    : depthwise(ops::is_depthwise_int8(filter, conv.integer("groups"))),
      loops(int8_loops(depthwise && asymmetric ? 2 : 4)),
      keeps_zeros(asymmetric && loops.steps == 4),
      groups(depthwise ? 1 : conv.integer("groups")),
      columns(filter[0] / groups) {
  if (depthwise) {
    length = filter.size() == 4 ? filter[2] : 1;
    segments = filter.back() * divide_up(length, loops.steps);
    words = 1;
  } else {
    const auto& dilations = conv.get<Dims>("dilations");
    if (groups == 1 && (dilations.empty() || dilations.back() == 1)) taps = filter.back();
    length = taps * filter[1];
    segments = product(filter.sub(2)) / taps;
    words = divide_up(length, loops.steps);
  }
  totals = loops.lanes;
  zeros = totals + round_up(filter[0], loops.lanes);
  ones = zeros + round_up(filter[0], loops.lanes);
  panels = ones + (keeps_zeros ? depth() * loops.lanes : 0);
}

void pack_filter_int8(ir::Call& call) {
  const Array& filter = call.input();
  const std::span given(call.contiguous_input(1).as<const int32_t>(), filter.shape[0]);
  const int32_t middle = filter.dtype == DType::kUInt8 ? kMiddle : 0;
  const bool asymmetric = std::ranges::any_of(given, [&](int32_t zero) { return zero != middle; });
  const Int8FilterLayout layout(filter.shape, call.attributes, asymmetric);
  const Array storage =
      Array::zeros(DType::kInt32, {layout.panel(layout.groups, 0)}, allocator_for_packing(call));
  auto* const packed = storage.as<int32_t>();
  packed[0] = asymmetric ? 1 : 0;

  const Int8Loops& loops = layout.loops;
  const auto pack = loops.steps == 4 ? pack_column<std::int8_t> : pack_column<std::int16_t>;
  const int64_t size = product(filter.shape.sub(1));
  if (layout.keeps_zeros) {
    const std::vector<uint8_t> ones(size, 1);
    pack(layout, {ones.data(), 0, 0}, packed + layout.ones, loops.lanes);
  }
  const Array ordered = filter.transposed(layout.depthwise && filter.rank() == 4
                                              ? Dims{0, 1, 3, 2}
                                              : channels_last_order(filter.rank()));
  const int64_t across = divide_up(layout.columns, loops.width);
  parallel_for(layout.groups * across, size * loops.width, [&](const Share& share) {
    for (int64_t i = share.begin; i < share.end; ++i) {
      const int64_t column = i % across * loops.width;
      const int64_t count = std::min(loops.width, layout.columns - column);
      const int64_t first = i / across * layout.columns + column;
      const Array rows = contiguous(ordered.narrowed(0, first, count));
      for (int64_t j = 0; j < count; ++j) {
        const int32_t zero = given[first + j] - middle;
        const int32_t kept = layout.keeps_zeros ? zero : 0;
        const int32_t total =
            pack(layout, {rows.as<uint8_t>() + j * size, static_cast<uint8_t>(middle), zero - kept},
                 packed + layout.panel(i / across, column) + j, round_up(count, loops.lanes));
        packed[layout.totals + first + j] = total - kept * static_cast<int32_t>(size);
        packed[layout.zeros + first + j] = kept;
      }
    }
  });
  set_packed_output(call, storage);
}

}  // namespace pullback::cpu
