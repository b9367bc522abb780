// Holding work to the limits of `pullback/limits.h`.
#pragma once

#include <cstddef>
#include <cstdint>

namespace pullback {

enum class Limit : std::uint8_t { kNesting, kRank, kNodes, kMemory, kUnpacked };

/// Fails if `amount` is past the limit.
void require_within(Limit limit, std::int64_t amount);

/// While this lasts, its thread may take `limit` bytes from the system, less those already `held`.
/// A limit of 0 means that of the process.
class MemoryBudget {
 public:
  MemoryBudget(std::int64_t limit, std::int64_t held);
  MemoryBudget(const MemoryBudget&) = delete;
  MemoryBudget& operator=(const MemoryBudget&) = delete;
  ~MemoryBudget();

  /// Fails unless there is room for `size` more bytes.
  static void require_room(std::size_t size);
  /// An allocator calls these before it takes memory from the system, and when it gives some back.
  static void take(std::size_t size);
  static void give_back(std::size_t size) noexcept;

 private:
  std::int64_t limit_;
  std::int64_t held_;
  MemoryBudget* outer_;
};

}  // namespace pullback
