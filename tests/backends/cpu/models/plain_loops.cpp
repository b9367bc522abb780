#include <algorithm>
#include <cmath>
#include <cstring>

#include "backends/cpu/models/models.h"

namespace pullback::cpu {
namespace {

using std::int32_t;
using std::uint32_t;
using std::uint8_t;

uint32_t sum_at(const Int8Loops& loops, bool depthwise, const Int8Panel& panel, int64_t row,
                int64_t column) {
  uint32_t sum = panel.initial != nullptr ? panel.initial[column] : 0;
  const int32_t* filter = panel.filter + column;
  for (const Segment& segment : panel.segments) {
    const uint8_t* pixel =
        panel.image + panel.pixels[row] + segment.a + (depthwise ? 4 * column : 0);
    for (int64_t k = 0; k < panel.words; ++k, filter += round_up(panel.columns, loops.lanes)) {
      for (int part = 0; part < loops.steps; ++part, pixel += 4 / loops.steps) {
        const int32_t weight = loops.steps == 4 ? static_cast<std::int8_t>(*filter >> 8 * part)
                                                : static_cast<std::int16_t>(*filter >> 16 * part);
        sum += (*pixel - loops.shift) * weight;
      }
    }
  }
  if (depthwise) return sum;
  if (panel.filter_zeros != nullptr)
    sum -= static_cast<uint32_t>(panel.filter_zeros[column]) * panel.pixel_totals[row];
  if (panel.filter_totals != nullptr)
    sum -= static_cast<uint32_t>(panel.filter_totals[column]) * panel.pixel_zeros[row];
  return sum;
}

uint8_t scaled_level(int32_t sum, const ops::FactorTable& factor, const ops::Levels& levels) {
  using enum ops::FactorTable::Member;
  const int64_t product = sum * *factor.at(kMultiplier, 0);
  const int64_t steps =
      (product + *factor.at(product < 0 ? kBelow : kAbove, 0)) >> *factor.at(kShift, 0);
  return static_cast<uint8_t>(std::clamp(steps + levels.zero, levels.low, levels.high));
}

template <bool kDepthwise>
void multiply_as_chosen(const Int8Panel& panel) {
  multiply_plainly(mixed_kernels().bytes, kDepthwise, panel);
}

uint32_t pack_bytes(const uint8_t* from, int64_t count, uint8_t flip, void* to) {
  uint32_t total = 0;
  for (int64_t i = 0; i < count; ++i) total += static_cast<uint8_t*>(to)[i] = from[i] ^ flip;
  return total;
}

const MixedKernels* runnable_row(std::string_view name) {
  if (name == "neon_dot_model") {
    static const MixedKernels model{
        .bytes = {4, 4, 16, 6, 128, multiply_as_chosen<false>, multiply_as_chosen<true>,
                  mixed_kernel_table().back().bytes.interleave, pack_bytes}};
    return &model;
  }
  for (const MixedKernels& row : mixed_kernel_table()) {
    if (row.name == name && (row.is_supported() || (name == "amx" && emulate_amx()))) return &row;
  }
  return nullptr;
}

}  // namespace

void multiply_plainly(const Int8Loops& loops, bool depthwise, const Int8Panel& panel) {
  for (int64_t row = 0; row < std::ssize(panel.pixels); ++row) {
    uint8_t* const result = panel.result + row * panel.result_step;
    for (int64_t column = 0; column < panel.columns; ++column) {
      const auto sum = static_cast<int32_t>(sum_at(loops, depthwise, panel, row, column));
      if (panel.factors.data != nullptr) {
        result[column] = scaled_level(sum, panel.factors.from(column), panel.levels);
        continue;
      }
      if (panel.multiplier == nullptr) {
        std::memcpy(result + 4 * column, &sum, sizeof(sum));
        continue;
      }
      const double level = std::nearbyint(
          std::fma(static_cast<float>(sum), panel.multiplier[column], panel.offset[column]));
      const auto [zero, low, high] = panel.levels;
      result[column] = static_cast<uint8_t>(std::clamp<double>(level + zero, low, high));
    }
  }
}

bool use_mixed_kernels(const char* name) {
  const MixedKernels* row = name != nullptr ? runnable_row(name) : nullptr;
  set_mixed_kernels_for_test(row);
  return row != nullptr;
}

}  // namespace pullback::cpu
