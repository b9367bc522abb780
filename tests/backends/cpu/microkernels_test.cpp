// Each microkernel beside plain loops, on odd shapes. Operands end at a page that may not be
// touched. This file needs only the microkernels' own sources, and so is quick to cross-compile.
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <random>

#include "backends/cpu/models/models.h"
#include "backends/cpu/targets.h"
// After the choice of targets.
#include <hwy/targets.h>

namespace pullback::cpu {
namespace {

using std::int32_t;
using std::uint8_t;

/// Draws sizes and arrays. The numbers are small integers, whose sums are exact in any order.
class Draws {
 public:
  ~Draws() {
    for (const auto& [start, bytes] : mappings_) munmap(start, bytes);
  }

  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % (high - low + 1));
  }
  int64_t one_of(std::initializer_list<int64_t> values) {
    return values.begin()[between(0, std::ssize(values) - 1)];
  }
  bool coin() { return between(0, 1) == 1; }

  template <class T>
  std::span<T> array(int64_t count, int64_t low, int64_t high) {
    const int64_t page = sysconf(_SC_PAGESIZE);
    const int64_t room = round_up(count * sizeof(T), page);
    auto* start = static_cast<std::byte*>(
        mmap(nullptr, room + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mappings_.emplace_back(start, room + page);
    mprotect(start + room, page, PROT_NONE);
    const std::span values(reinterpret_cast<T*>(start + room) - count, count);
    for (T& value : values) value = static_cast<T>(between(low, high));
    return values;
  }

  /// Offsets that rise by `step`, and now and then by more.
  std::vector<int64_t> starts(int64_t count, int64_t step) {
    const int64_t line = one_of({7, 20, 1000});
    std::vector<int64_t> offsets;
    for (int64_t i = 0; i < count; ++i) offsets.push_back((i + i / line * 2) * step);
    return offsets;
  }

 private:
  std::minstd_rand engine_;
  std::vector<std::pair<void*, size_t>> mappings_;
};

void check_bytes(const Int8Loops& loops, bool depthwise, Draws& draw) {
  const int64_t rows = draw.one_of({1, 2, 5, 7, 16, 17, 33, 48, 77});
  const int64_t columns = draw.coin() ? loops.width : draw.between(1, loops.width);
  const int64_t width = round_up(columns, loops.lanes);
  const int64_t words = depthwise ? 1 : draw.one_of({1, 3, 16, 19, 32, 45});
  const int64_t reach = 4 * (depthwise ? width : words);
  const std::vector<int64_t> pixels = draw.starts(rows, loops.steps == 4 ? draw.between(1, 99) : 6);
  std::vector<Segment> segments;
  for (int64_t i = 0, count = draw.between(1, 4); i < count; ++i)
    segments.push_back({i * 202, i * words});
  const auto image = draw.array<uint8_t>(pixels.back() + segments.back().a + reach, 0, 255);
  for (size_t i = 1; loops.steps == 2 && i < image.size(); i += 2) image[i] = 0;
  const int64_t parts = std::ssize(segments) * words * width * loops.steps;
  const void* filter = loops.steps == 4
                           ? draw.array<std::int8_t>(parts, -128, 127).data()
                           : static_cast<void*>(draw.array<std::int16_t>(parts, -255, 255).data());
  const auto maybe = [&](int64_t count) {
    return draw.coin() ? draw.array<int32_t>(count, -200, 200).data() : nullptr;
  };
  Int8Panel panel{.image = image.data(),
                  .pixels = pixels,
                  .segments = segments,
                  .words = words,
                  .filter = static_cast<const int32_t*>(filter),
                  .columns = columns,
                  .initial = maybe(columns),
                  .filter_zeros = maybe(columns),
                  .pixel_totals = draw.array<int32_t>(rows, -200, 200).data(),
                  .filter_totals = maybe(columns),
                  .pixel_zeros = draw.array<int32_t>(rows, -200, 200).data(),
                  .levels = {100, 3, 250}};
  if (draw.coin()) {
    const auto multiplier = draw.array<float>(columns, 1, 2);
    for (float& factor : multiplier) factor /= 4096;
    panel.multiplier = multiplier.data();
    panel.offset = draw.array<float>(columns, -9, 9).data();
  }
  const int64_t item = panel.multiplier != nullptr ? 1 : 4;
  panel.result_step = (columns + 3) * item;
  const auto got = draw.array<uint8_t>(rows * panel.result_step - 3 * item, 0, 255);
  std::vector<uint8_t> expected(got.begin(), got.end());
  panel.result = got.data();
  (depthwise ? loops.depthwise : loops.dense)(panel);
  panel.result = expected.data();
  multiply_plainly(loops, depthwise, panel);
  ASSERT_TRUE(std::ranges::equal(got, expected))
      << rows << " x " << columns << " x " << segments.size() << " x " << words;
}

/// The steps of a sum that a word holds.
std::array<float, 2> steps_of(float word, bool paired) {
  if (!paired) return {word, 0};
  const auto bits = std::bit_cast<std::uint32_t>(word);
  return {std::bit_cast<float>(bits << 16), std::bit_cast<float>(bits & 0xFFFF0000U)};
}

void multiply_plainly(const GemmBlock<float>& block) {
  const bool paired = block.b.data.dtype() == kPairs;
  const Epilogue<float>& epilogue = block.epilogue;
  for (int64_t column = 0; column < block.columns; ++column) {
    const int64_t panel = block.b.step != 0 ? 0 : column - column % tiles<float>().width;
    const int64_t step =
        block.b.step != 0 ? block.b.step : tiles<float>().width_at(panel, block.columns);
    const float* b = block.b.data.as<float>() + panel * block.b.height + column - panel;
    for (int64_t row = 0; row < block.rows; ++row) {
      const int64_t at = block.c_rows[row] + column;
      float sum = epilogue.bias != nullptr ? epilogue.bias[column] : 0;
      if (epilogue.addend != nullptr) sum += epilogue.addend[at];
      for (const Segment& segment : block.segments) {
        for (int64_t k = 0; k < block.depth; ++k) {
          const auto x =
              steps_of(block.a[block.a_rows[row] + segment.a + k * block.a_step], paired);
          const auto y = steps_of(b[(segment.b + k) * step], paired);
          sum += x[0] * y[0] + x[1] * y[1];
        }
      }
      if (epilogue.gate == nullptr) {
        block.c[at] = std::clamp(sum, epilogue.low, epilogue.high);
      } else {
        block.c[at] =
            epilogue.gate[at] > epilogue.low && epilogue.gate[at] < epilogue.high ? sum : 0;
      }
    }
  }
}

void check_block(bool paired, Draws& draw) {
  const int64_t rows = draw.one_of({1, 2, 5, 7, 16, 17, 33, 48});
  const int64_t columns = draw.one_of({1, 16, 23, 47, 64, 81, 131});
  const int64_t depth = draw.one_of({0, 1, 7, 16, 19, 32, 45});
  const auto words = [&](int64_t count) {
    const auto values = draw.array<float>(count, -9, 9);
    for (float& value : paired ? values : std::span<float>()) {
      const auto low = std::bit_cast<std::uint32_t>(static_cast<float>(draw.between(-9, 9))) >> 16;
      value = std::bit_cast<float>(std::bit_cast<std::uint32_t>(value) | low);
    }
    return values.data();
  };
  const int64_t a_step = draw.one_of({1, 1, 53});
  const std::vector<int64_t> a_rows = draw.starts(rows, draw.one_of({1, 37}));
  std::vector<Segment> segments;
  for (int64_t i = 0, count = draw.between(1, 3), gap = draw.between(0, 1); i < count; ++i)
    segments.push_back({i * 50, i * (depth + gap)});
  const int64_t height = segments.back().b + depth;
  const int64_t width = round_up(columns, tiles<float>().lanes);
  const std::vector<int64_t> c_rows = draw.starts(rows, columns + 3);
  const auto got = draw.array<float>(c_rows.back() + columns, -9, 9);
  std::vector<float> expected(got.begin(), got.end());
  const auto maybe = [&](int64_t count) {
    return draw.coin() ? draw.array<float>(count, -300, 300).data() : nullptr;
  };
  GemmBlock<float> block{
      .rows = rows,
      .columns = columns,
      .depth = depth,
      .segments = segments,
      .a = words(a_rows.back() + segments.back().a + std::max<int64_t>(depth - 1, 0) * a_step + 1),
      .a_rows = {.offsets = a_rows.data()},
      .a_step = a_step,
      .b = {{words(height * width), paired ? kPairs : DType::kFloat32},
            height,
            draw.coin() ? width : 0},
      .c = got.data(),
      .c_rows = {.offsets = c_rows.data()},
      .epilogue = {maybe(columns), maybe(std::ssize(got)), maybe(std::ssize(got)), -250, 280}};
  multiply_block(block);
  block.c = expected.data();
  multiply_plainly(block);
  ASSERT_TRUE(std::ranges::equal(got, expected))
      << rows << " x " << columns << " x " << segments.size() << " x " << depth;
}

void for_each_target(const std::function<void()>& check) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    check();
  }
  hwy::SetSupportedTargetsForTest(0);
}

/// Prints the names of the rows, so that a log shows which were run.
void for_each_row(const std::function<void(const MixedKernels&)>& check) {
  for_each_target([&] {
    for (const MixedKernels& row : mixed_kernel_table()) {
      const std::string name(row.name);
      if (!use_mixed_kernels(name.c_str())) continue;
      SCOPED_TRACE(name);
      std::cout << name << (row.is_supported() ? " " : " (emulated) ");
      check(row);
      EXPECT_FALSE(holds_emulated_tiles());
    }
  });
  std::cout << "\n";
  use_mixed_kernels(nullptr);
}

constexpr int kCases = 60;

TEST(Microkernels, Floats) {
  for_each_target([] {
    Draws draw;
    for (int i = 0; i < kCases; ++i) check_block(false, draw);
  });
}

TEST(Microkernels, Pairs) {
  for_each_row([](const MixedKernels& row) {
    Draws draw;
    const int64_t before = emulated_tile_products();
    for (int i = 0; row.pairs.multiply != nullptr && i < 3 * kCases; ++i) check_block(true, draw);
    EXPECT_EQ(emulated_tile_products() > before, row.name == "amx" && before >= 0);
  });
}

TEST(Microkernels, Bytes) {
  for_each_row([](const MixedKernels& row) {
    Draws draw;
    const int64_t before = emulated_tile_products();
    const int cases = row.name == "amx" ? 5 * kCases : kCases;
    for (int i = 0; i < cases; ++i) check_bytes(row.bytes, i % 4 == 0, draw);
    EXPECT_EQ(emulated_tile_products() > before, row.name == "amx" && before >= 0);
  });
}

}  // namespace
}  // namespace pullback::cpu
