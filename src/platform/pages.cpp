#include "platform/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <memory>

namespace pullback::platform {

std::byte* reserve_pages(std::size_t size) {
  void* address = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return address != MAP_FAILED ? static_cast<std::byte*>(address) : nullptr;
}

bool commit_pages(std::byte* begin, std::size_t size) {
  return mprotect(begin, size, PROT_READ | PROT_WRITE) == 0;
}

void free_pages(std::byte* begin, std::size_t size) { munmap(begin, size); }

void prefer_huge_pages(std::byte* begin, std::size_t size) { madvise(begin, size, MADV_HUGEPAGE); }

void populate_pages([[maybe_unused]] std::byte* begin, [[maybe_unused]] std::size_t size) {
#ifdef MADV_POPULATE_WRITE
  madvise(begin, size, MADV_POPULATE_WRITE);
#endif
}

void discard_pages(std::byte* begin, std::size_t size) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  void* first = begin;
  if (std::align(page, page, first, size) != nullptr)
    madvise(first, size / page * page, MADV_DONTNEED);
}

}  // namespace pullback::platform
