// AddressSanitizer knows the ends of what malloc gives, but not of an array in an arena or of a
// mapped file. These tell it, and do nothing in other builds.
#pragma once

#include <cstddef>

#ifdef PULLBACK_RED_ZONES
#include <sanitizer/asan_interface.h>
#endif

namespace pullback::platform {

#ifdef PULLBACK_RED_ZONES
inline constexpr std::size_t kRedZone = 64;
inline void forbid(const void* begin, std::size_t size) { ASAN_POISON_MEMORY_REGION(begin, size); }
inline void allow(const void* begin, std::size_t size) { ASAN_UNPOISON_MEMORY_REGION(begin, size); }
#else
inline constexpr std::size_t kRedZone = 0;
inline void forbid(const void* /*begin*/, std::size_t /*size*/) {}
inline void allow(const void* /*begin*/, std::size_t /*size*/) {}
#endif

}  // namespace pullback::platform
