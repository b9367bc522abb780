#include "runtime/arena.h"

#include <algorithm>

#include "platform/pages.h"
#include "tensor/budget.h"
#include "tensor/device.h"
#include "tensor/fail.h"

namespace pullback::runtime {
namespace {

constexpr std::size_t kReserved = std::size_t{4} << 30;
constexpr std::size_t kGrowth = std::size_t{64} << 10;
/// Huge pages save faults and TLB misses, but would make a tiny model cost megabytes.
constexpr std::size_t kHugePagesFrom = std::size_t{4} << 20;

constexpr std::size_t kLeastOnDevice = std::size_t{2} << 20;
/// What a GPU's libraries ask of an array for their fastest kernels.
constexpr std::size_t kDeviceAlignment = 256;

std::size_t on_device(std::size_t size) {
  return (size + kDeviceAlignment - 1) / kDeviceAlignment * kDeviceAlignment;
}

std::size_t grown(std::size_t size) { return (size + kGrowth - 1) / kGrowth * kGrowth; }

}  // namespace

Arena::~Arena() {
  if (device() != nullptr) return;
  for (const auto* segments : {&small_segments_, &segments_}) {
    for (const Segment& segment : *segments)
      platform::free_pages(segment.begin, segment.end - segment.begin);
  }
}

std::optional<Arena::Segment> Arena::new_segment(std::size_t size) {
  if (device() != nullptr) {
    // A device cannot reserve addresses, so each segment adds half to the arena if it can.
    const std::size_t roomy =
        grown(std::max(kLeastOnDevice, static_cast<std::size_t>(backed_) / 2));
    BufferRef block;
    try {
      block = device()->allocate(std::max(size, roomy));
    } catch (const OutOfMemory&) {
      block = device()->allocate(size);
    }
    size = block->size;
    std::byte* begin = device_segments_.emplace_back(std::move(block))->data;
    backed_ += static_cast<std::int64_t>(size);
    return Segment{begin, begin, begin + size, begin + size};
  }
  // Where address space is limited, a segment is only as large as it must be.
  std::size_t length = std::max(kReserved, size);
  std::byte* begin = platform::reserve_pages(length);
  if (begin == nullptr) begin = platform::reserve_pages(length = std::max(kHugePagesFrom, size));
  if (begin == nullptr) return std::nullopt;
  platform::prefer_huge_pages(begin + kHugePagesFrom, length - kHugePagesFrom);
  return Segment{begin, begin, begin, begin + length};
}

std::byte* Arena::extend(std::vector<Segment>& segments, std::size_t size) {
  // The last bytes of a segment stay unused, so that no gap runs on into the next one.
  auto segment = std::ranges::find_if(segments, [&](const Segment& candidate) {
    return size < static_cast<std::size_t>(candidate.end - candidate.top);
  });
  if (segment == segments.end()) {
    if (device() == nullptr) MemoryBudget::require_room(size);
    const std::optional<Segment> added = new_segment(grown(size + 1));
    if (!added) return nullptr;
    segment = segments.insert(segment, *added);
  }
  if (segment->top + size > segment->usable) {
    const std::size_t more = grown(segment->top + size - segment->usable);
    MemoryBudget::take(more);
    if (!platform::commit_pages(segment->usable, more)) return nullptr;
    if (&segments == &segments_ && segment->usable + more <= segment->begin + kHugePagesFrom)
      platform::populate_pages(segment->usable, more);
    segment->usable += more;
    backed_ += static_cast<std::int64_t>(more);
  }
  return std::exchange(segment->top, segment->top + size);
}

Buffer* Arena::acquire(std::size_t size) {
  if (device() != nullptr) size = on_device(size);
  if (size > kLargestSmall) {
    if (spare_ == nullptr) spare_ = &large_buffers_.emplace_back();
    spare_->data = acquire_large(size);
    return spare_->data != nullptr ? std::exchange(spare_, spare_->next) : nullptr;
  }
  ListedBuffer*& first = small_[size / kAlignment];
  if (first == nullptr) {
    if (small_made_ == small_buffers_.size()) small_buffers_.emplace_back();
    std::byte* block = extend(small_segments_, size);
    if (block == nullptr) return nullptr;
    first = &small_buffers_[small_made_++];
    first->data = block;
    first->next = nullptr;
  }
  ++small_in_use_;
  return std::exchange(first, first->next);
}

void Arena::release(Buffer* buffer, std::size_t size) noexcept {
  if (device() != nullptr) size = on_device(size);
  auto* listed = static_cast<ListedBuffer*>(buffer);
  listed->next = std::exchange(size > kLargestSmall ? spare_ : small_[size / kAlignment], listed);
  if (size > kLargestSmall) return release_large(buffer->data, size);
  // A loop's tapes leave the free lists shuffled, and the next run would miss the cache at each
  // step. On a device any shuffling counts, since only work with equal addresses is replayed.
  constexpr std::size_t kMany = 1024;
  if (--small_in_use_ == 0 && (small_made_ > kMany || device() != nullptr)) {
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
