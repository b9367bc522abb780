// Memory straight from the system, for allocators. All ranges must lie in one reservation.
#pragma once

#include <cstddef>

namespace pullback::platform {

/// Addresses that cannot be used until they are committed; null if there are none left.
std::byte* reserve_pages(std::size_t size);
/// Makes reserved pages usable. False if the system refuses.
[[nodiscard]] bool commit_pages(std::byte* begin, std::size_t size);
/// Gives a whole reservation back.
void free_pages(std::byte* begin, std::size_t size);

// These three are hints.
void prefer_huge_pages(std::byte* begin, std::size_t size);
/// Backs committed pages now, which costs less than a fault for each.
void populate_pages(std::byte* begin, std::size_t size);
/// The whole pages inside the range may lose their contents.
void discard_pages(std::byte* begin, std::size_t size);

}  // namespace pullback::platform
