#include "platform/system.h"

#include <fmt/core.h>
#include <fnmatch.h>
#include <iconv.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "platform/cgroup.h"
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

bool matches_glob(const std::string& pattern, const std::string& text) {
  return fnmatch(pattern.c_str(), text.c_str(), 0) == 0;
}

void transcode(const char* encoding, std::string& bytes, std::string& text) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<std::intptr_t>(converter) == -1)
    throw Error(fmt::format("this system cannot read {}", encoding));
  size_t left = bytes.size();
  size_t room = 3 * left;
  text.resize(text.size() + room);
  char* from = bytes.data();
  char* to = text.data() + text.size() - room;
  const bool invalid = iconv(converter, &from, &left, &to, &room) == SIZE_MAX && errno == EILSEQ;
  iconv_close(converter);
  if (invalid)
    throw Error(fmt::format("the text is neither UTF-8 nor {}; save it as UTF-8", encoding));
  text.resize(text.size() - room);
  bytes.erase(0, bytes.size() - left);
}

}  // namespace pullback::platform
