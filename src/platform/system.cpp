#include "platform/system.h"

#include <fnmatch.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>

#include "platform/cgroup.h"
#include "platform/once.h"
#include "pullback/error.h"

namespace pullback::platform {

std::int64_t usable_memory() {
  const std::int64_t bytes = std::int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  return std::min(bytes, cgroup_limits().memory.value_or(bytes));
}

std::int64_t level2_cache_size() { return sysconf(_SC_LEVEL2_CACHE_SIZE); }

std::uint64_t random_seed() {
  // `std::random_device` asks the processor what it is, which is slow in a virtual machine.
  std::uint64_t seed = 0;
  if (getentropy(&seed, sizeof(seed)) != 0) throw Error("the system has no random seed to give");
  return seed;
}

bool call_before_forks(void (*handler)()) { return pthread_atfork(handler, nullptr, nullptr) == 0; }

int fork_depth() {
  static int depth = 0;
  once([] { return pthread_atfork(nullptr, nullptr, [] { ++depth; }); });
  return depth;
}

bool matches_glob(const std::string& pattern, const std::string& text) {
  return fnmatch(pattern.c_str(), text.c_str(), 0) == 0;
}

}  // namespace pullback::platform
