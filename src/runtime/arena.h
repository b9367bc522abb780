#pragma once

#include <array>
#include <deque>
#include <map>
#include <memory_resource>
#include <optional>
#include <set>
#include <vector>

#include "tensor/buffer.h"

namespace pullback::runtime {

/// The memory of one caller's runs, for one thread at a time.
///
/// Blocks are placed as the run asks for them, not ahead of it, because loops and data decide some
/// sizes. A run that asks for the same sizes in the same order gets the same addresses, so only the
/// first one takes memory from the system.
class Arena final : public Allocator {
 public:
  /// Null means the host. The arena never reads or writes the memory that it hands out.
  explicit Arena(Device* device = nullptr) : Allocator(device) {}
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena() override;

  /// The bytes that it has taken from the system.
  [[nodiscard]] std::int64_t backed() const { return backed_; }

 private:
  /// Reserved addresses. Those from `top` on are free, and those before `usable` are backed.
  struct Segment {
    std::byte* begin;
    std::byte* top;
    std::byte* usable;
    std::byte* end;
  };
  struct ListedBuffer : Buffer {
    ListedBuffer* next = nullptr;  ///< In a free list.
  };
  static constexpr std::size_t kLargestSmall = 4096;

  Buffer* acquire(std::size_t size) override;
  void release(Buffer* buffer, std::size_t size) noexcept override;
  std::byte* acquire_large(std::size_t size);
  void release_large(std::byte* block, std::size_t size);
  std::optional<Segment> new_segment(std::size_t size);
  std::byte* extend(std::vector<Segment>& segments, std::size_t size);

  /// Free lists by size. Small blocks have their own segments, so as not to fragment the large.
  std::array<ListedBuffer*, kLargestSmall / kAlignment + 1> small_{};
  std::vector<Segment> small_segments_;
  std::size_t small_in_use_ = 0;
  std::deque<ListedBuffer> small_buffers_;
  std::size_t small_made_ = 0;  ///< How many of `small_buffers_` have a block.
  std::deque<ListedBuffer> large_buffers_;
  ListedBuffer* spare_ = nullptr;  ///< The free list of `large_buffers_`, which have no block.
  std::vector<BufferRef> device_segments_;
  std::vector<Segment> segments_;
  std::int64_t backed_ = 0;
  std::pmr::unsynchronized_pool_resource nodes_;
  std::pmr::map<std::byte*, std::size_t> gaps_{&nodes_};
  std::pmr::set<std::pair<std::size_t, std::byte*>> gaps_by_size_{&nodes_};
};

}  // namespace pullback::runtime
