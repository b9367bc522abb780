#include "tensor/lasting.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "platform/mutex.h"
#include "platform/once.h"
#include "tensor/budget.h"

namespace pullback {
namespace {

constexpr std::size_t kHugePage = std::size_t{2} << 20;
constexpr std::size_t kSlab = std::size_t{64} << 20;
/// Anything smaller could make a tiny model cost a whole huge page.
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

  void* acquire(std::size_t size) override {
    MemoryBudget::take(size);
    const std::lock_guard lock(mutex_);
    if (open_ == slabs_.end() || size > room_in(*open_)) {
      const std::size_t length = std::max(kSlab, size) + kHugePage;
      void* mapped =
          mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      if (mapped == MAP_FAILED) return nullptr;
#ifdef MADV_HUGEPAGE
      madvise(mapped, length, MADV_HUGEPAGE);
#endif
      auto* begin = static_cast<std::byte*>(mapped);
      open_ = slabs_.emplace(begin, Slab{length, aligned_up(begin, kHugePage)}).first;
    }
    Slab& slab = open_->second;
    ++slab.blocks;
    return std::exchange(slab.top, slab.top + size);
  }

  void release(void* block, std::size_t size) noexcept override {
    MemoryBudget::give_back(size);
    const std::lock_guard lock(mutex_);
    auto* begin = static_cast<std::byte*>(block);
    const auto slab = std::prev(slabs_.upper_bound(begin));
    if (--slab->second.blocks == 0) {
      munmap(slab->first, slab->second.size);
      if (slab == open_) open_ = slabs_.end();
      slabs_.erase(slab);
      return;
    }
    const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
    std::byte* first = aligned_up(begin, page);
    if (first < begin + size) madvise(first, (begin + size - first) / page * page, MADV_DONTNEED);
  }

  static std::size_t room_in(const Slabs::value_type& slab) {
    return slab.first + slab.second.size - slab.second.top;
  }

  platform::Mutex mutex_;
  Slabs slabs_;
  Slabs::iterator open_ = slabs_.end();
};

}  // namespace

Allocator& lasting(std::size_t size) {
  return size < kSmallest ? heap() : platform::once([] { return HugePages(); });
}

}  // namespace pullback
