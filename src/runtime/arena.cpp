#include "runtime/arena.h"

#include <sys/mman.h>

#include <algorithm>

#include "tensor/budget.h"

namespace pullback::runtime {
namespace {

constexpr std::size_t kReserved = std::size_t{4} << 30;
constexpr std::size_t kGrowth = std::size_t{64} << 10;
/// Huge pages save faults and TLB misses, but would make a tiny model cost megabytes.
constexpr std::size_t kHugePagesFrom = std::size_t{4} << 20;

std::size_t grown(std::size_t size) { return (size + kGrowth - 1) / kGrowth * kGrowth; }

std::byte* reserve(std::size_t size) {
  void* address = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED) return nullptr;
  auto* begin = static_cast<std::byte*>(address);
#ifdef MADV_HUGEPAGE
  if (size > kHugePagesFrom) madvise(begin + kHugePagesFrom, size - kHugePagesFrom, MADV_HUGEPAGE);
#endif
  return begin;
}

}  // namespace

Arena::~Arena() {
  for (const auto* segments : {&small_segments_, &segments_}) {
    for (const Segment& segment : *segments) munmap(segment.begin, segment.end - segment.begin);
  }
}

std::byte* Arena::extend(std::vector<Segment>& segments, std::size_t size) {
  // The last bytes of a segment stay unused, so that no gap runs on into the next one.
  auto segment = std::ranges::find_if(segments, [&](const Segment& candidate) {
    return size < static_cast<std::size_t>(candidate.end - candidate.top);
  });
  if (segment == segments.end()) {
    MemoryBudget::require_room(size);
    // Where address space is limited, a segment is only as large as it must be.
    const std::size_t needed = grown(size + 1);
    std::size_t length = std::max(kReserved, needed);
    std::byte* begin = reserve(length);
    if (begin == nullptr) begin = reserve(length = std::max(kHugePagesFrom, needed));
    if (begin == nullptr) return nullptr;
    segment = segments.insert(segment, {begin, begin, begin, begin + length});
  }
  if (segment->top + size > segment->usable) {
    const std::size_t more = grown(segment->top + size - segment->usable);
    MemoryBudget::take(more);
    if (mprotect(segment->usable, more, PROT_READ | PROT_WRITE) != 0) return nullptr;
#ifdef MADV_POPULATE_WRITE
    // One call costs less than a fault for each small page.
    if (&segments == &segments_ && segment->usable + more <= segment->begin + kHugePagesFrom)
      madvise(segment->usable, more, MADV_POPULATE_WRITE);
#endif
    segment->usable += more;
    backed_ += static_cast<std::int64_t>(more);
  }
  return std::exchange(segment->top, segment->top + size);
}

void* Arena::acquire(std::size_t size) {
  if (size > kLargestSmall) return acquire_large(size);
  FreeBlock*& first = small_[size / kAlignment];
  if (first == nullptr) {
    std::byte* block = extend(small_segments_, size);
    if (block == nullptr) return nullptr;
    first = new (block) FreeBlock{nullptr};
    ++small_made_;
  }
  ++small_in_use_;
  return std::exchange(first, first->next);
}

void Arena::release(void* block, std::size_t size) noexcept {
  if (size > kLargestSmall) return release_large(static_cast<std::byte*>(block), size);
  FreeBlock*& first = small_[size / kAlignment];
  first = new (block) FreeBlock{first};
  // A loop's tapes leave the free lists shuffled, and the next run would miss the cache at each
  // step.
  constexpr std::size_t kMany = 1024;
  if (--small_in_use_ == 0 && small_made_ > kMany) {
    small_ = {};
    small_made_ = 0;
    for (Segment& segment : small_segments_) segment.top = segment.begin;
  }
}

std::byte* Arena::acquire_large(std::size_t size) {
  const auto best = gaps_by_size_.lower_bound({size, nullptr});
  if (best == gaps_by_size_.end()) return extend(segments_, size);
  const auto [length, block] = *best;
  gaps_by_size_.erase(best);
  gaps_.erase(block);
  if (length > size) {
    gaps_.emplace(block + size, length - size);
    gaps_by_size_.emplace(length - size, block + size);
  }
  return block;
}

void Arena::release_large(std::byte* block, std::size_t size) {
  const auto absorb = [&](auto gap) {
    block = std::min(block, gap->first);
    size += gap->second;
    gaps_by_size_.erase({gap->second, gap->first});
    return gaps_.erase(gap);
  };
  auto next = gaps_.lower_bound(block);
  if (next != gaps_.end() && next->first == block + size) next = absorb(next);
  if (next != gaps_.begin() && std::prev(next)->first + std::prev(next)->second == block) {
    absorb(std::prev(next));
  }
  for (Segment& segment : segments_) {
    if (segment.top != block + size) continue;
    segment.top = block;
    return;
  }
  gaps_.emplace(block, size);
  gaps_by_size_.emplace(size, block);
}

}  // namespace pullback::runtime
