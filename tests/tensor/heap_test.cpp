#include "tensor/heap.h"

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <cstring>
#include <vector>

namespace pullback {
namespace {

constexpr size_t kMebibyte = size_t{1} << 20;

/// The page faults that it takes to fill so many new blocks, which are then freed.
long faults_to_fill(int count, size_t size) {
  rusage before{};
  rusage after{};
  std::vector<BufferRef> blocks(count);
  getrusage(RUSAGE_THREAD, &before);
  for (BufferRef& block : blocks) {
    block = recycling_heap().allocate(size);
    std::memset(block->data, 1, size);
  }
  getrusage(RUSAGE_THREAD, &after);
  return after.ru_minflt - before.ru_minflt;
}

TEST(RecyclingHeap, ResultsThatGrowSlowlyReuseTheirPages) {
  faults_to_fill(12, 4 * kMebibyte);
  EXPECT_LT(faults_to_fill(12, 4 * kMebibyte + 4096), 12 * 1024 / 2);
}

TEST(RecyclingHeap, NeverGivesOutABlockThatIsInUse) {
  std::vector<BufferRef> blocks(7);
  for (size_t i = 0; i < 200; ++i) {
    BufferRef& block = blocks[i % blocks.size()];
    if (i >= blocks.size()) {
      EXPECT_EQ(block->data[0], static_cast<std::byte>(i - blocks.size()));
      EXPECT_EQ(block->data[block->size - 1], block->data[0]);
    }
    block = recycling_heap().allocate(kMebibyte / 16 + i * 37 % 11 * 30'000);
    std::memset(block->data, static_cast<int>(i), block->size);
  }
}

}  // namespace
}  // namespace pullback
