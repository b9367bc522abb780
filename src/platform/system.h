#pragma once

#include <cstdint>
#include <string>

// What the library asks of the operating system, besides files and locks.
namespace pullback::platform {

/// The bytes of memory that the machine has, or fewer if a cgroup limits this process.
std::int64_t usable_memory();

/// The bytes in one core's level 2 cache; 0 or less if the system does not say.
std::int64_t level2_cache_size();

/// A seed that differs from call to call.
std::uint64_t random_seed();

/// Has `handler` called before each fork. The result is there to initialise a static with.
bool call_before_forks(void (*handler)());

/// How many forks lie between the first call of this function and the calling process.
int fork_depth();

/// Whether `text` fits a shell's pattern, in which `*` stands for any characters.
bool matches_glob(const std::string& pattern, const std::string& text);

}  // namespace pullback::platform
