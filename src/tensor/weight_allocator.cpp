#include "tensor/weight_allocator.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "platform/mutex.h"
#include "platform/once.h"
#include "platform/pages.h"
#include "tensor/budget.h"

namespace pullback {
namespace {

constexpr std::size_t kHugePage = std::size_t{2} << 20;
constexpr std::size_t kSlab = std::size_t{64} << 20;
/// Smaller blocks come from the heap, or a tiny model would cost a whole huge page.
constexpr std::size_t kSmallest = std::size_t{192} << 10;

std::byte* aligned_up(std::byte* address, std::size_t unit) {
  return address + (unit - reinterpret_cast<std::uintptr_t>(address) % unit) % unit;
}

/// Hands out addresses in order and never again. A block's pages go back to the system when it is
/// released, and a slab's addresses with its last block.
class HugePages final : public Allocator {
  struct Slab {
    std::size_t size;
    std::byte* top;
    std::size_t blocks = 0;
  };
  using Slabs = std::map<std::byte*, Slab>;

  Buffer* acquire(std::size_t size) override {
    MemoryBudget::take(size);
    const std::lock_guard lock(mutex_);
    if (open_ == slabs_.end() || size > room_in(*open_)) {
      const std::size_t length = std::max(kSlab, size) + kHugePage;
      std::byte* begin = platform::reserve_pages(length);
      if (begin == nullptr) return nullptr;
      if (!platform::commit_pages(begin, length)) {
        platform::free_pages(begin, length);
        return nullptr;
      }
      platform::prefer_huge_pages(begin, length);
      open_ = slabs_.emplace(begin, Slab{length, aligned_up(begin, kHugePage)}).first;
    }
    Slab& slab = open_->second;
    ++slab.blocks;
    return new Buffer{.data = std::exchange(slab.top, slab.top + size)};
  }

  void release(Buffer* buffer, std::size_t size) noexcept override {
    MemoryBudget::give_back(size);
    const std::lock_guard lock(mutex_);
    std::byte* begin = buffer->data;
    delete buffer;
    const auto slab = std::prev(slabs_.upper_bound(begin));
    if (--slab->second.blocks == 0) {
      platform::free_pages(slab->first, slab->second.size);
      if (slab == open_) open_ = slabs_.end();
      slabs_.erase(slab);
      return;
    }
    platform::discard_pages(begin, size);
  }

  static std::size_t room_in(const Slabs::value_type& slab) {
    return slab.first + slab.second.size - slab.second.top;
  }

  platform::Mutex mutex_;
  Slabs slabs_;
  Slabs::iterator open_ = slabs_.end();
};

}  // namespace

Allocator& weight_allocator(std::size_t size) {
  return size < kSmallest ? heap() : platform::once([] { return HugePages(); });
}

}  // namespace pullback
