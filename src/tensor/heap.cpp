#include "tensor/heap.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <mutex>
#include <span>

#include "platform/once.h"
#include "tensor/budget.h"

namespace pullback {
namespace {

/// One `malloc` serves for the buffer and its data. Aligning by hand keeps small blocks on malloc's
/// fast path, which `aligned_alloc` leaves.
Buffer* allocate_aligned(std::size_t size) {
  std::size_t room = size + kAlignment;
  auto* raw = static_cast<std::byte*>(std::malloc(sizeof(Buffer) + room));
  if (raw == nullptr) return nullptr;
  void* data = raw + sizeof(Buffer);
  return new (raw)
      Buffer{.data = static_cast<std::byte*>(std::align(kAlignment, size, data, room))};
}

void free_aligned(Buffer* buffer) {
  buffer->~Buffer();
  std::free(buffer);
}

class Heap final : public Allocator {
  Buffer* acquire(std::size_t size) override {
    MemoryBudget::take(size);
    return allocate_aligned(size);
  }

  void release(Buffer* block, std::size_t size) noexcept override {
    MemoryBudget::give_back(size);
    free_aligned(block);
  }
};

/// Its lock is only ever tried, since a forked child may find it held for ever.
class RecyclingHeap final : public Allocator {
  static constexpr std::size_t kSmallest = std::size_t{128} << 10;
  static constexpr std::size_t kMostBytes = std::size_t{256} << 20;

  struct Spare {
    Buffer* block;
    std::size_t capacity;
  };

  /// There are eight capacities to each doubling, so a result that grows slowly finds its block.
  static std::size_t capacity_for(std::size_t size) {
    const std::size_t step = std::bit_floor(size) / 8;
    return (size + step - 1) / step * step;
  }

  static bool is_kept(std::size_t size) { return size >= kSmallest && size <= kMostBytes; }

  Buffer* acquire(std::size_t size) override {
    MemoryBudget::take(size);
    if (!is_kept(size)) return allocate_aligned(size);
    const std::size_t capacity = capacity_for(size);
    if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) {
      for (std::size_t i = count_; i-- > 0;) {
        if (spares_[i].capacity == capacity) return take(i);
      }
      // Spares make way for a new block, so they never raise the peak of what results hold.
      trim_to(bytes_ - std::min(bytes_, capacity));
    }
    return allocate_aligned(capacity);
  }

  void release(Buffer* block, std::size_t size) noexcept override {
    MemoryBudget::give_back(size);
    std::unique_lock lock(mutex_, std::defer_lock);
    if (!is_kept(size) || !lock.try_lock()) return free_aligned(block);
    const std::size_t capacity = capacity_for(size);
    trim_to(kMostBytes - capacity);
    spares_[count_++] = {block, capacity};
    bytes_ += capacity;
  }

  Buffer* take(std::size_t i) {
    const Spare spare = spares_[i];
    const std::span later = std::span(spares_).first(count_--).subspan(i);
    std::shift_left(later.begin(), later.end(), 1);
    bytes_ -= spare.capacity;
    return spare.block;
  }

  void trim_to(std::size_t bytes) {
    while (bytes_ > bytes) free_aligned(take(0));
  }

  std::mutex mutex_;
  std::array<Spare, kMostBytes / kSmallest> spares_;  ///< The oldest comes first.
  std::size_t count_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace

Allocator& heap() {
  return platform::once([] { return Heap(); });
}

Allocator& recycling_heap() {
  return platform::once([] { return RecyclingHeap(); });
}

}  // namespace pullback
