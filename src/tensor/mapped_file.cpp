#include "tensor/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <mutex>
#include <set>

#include "platform/mutex.h"
#include "platform/once.h"
#include "tensor/array.h"
#include "tensor/fail.h"
#include "tensor/red_zone.h"

namespace pullback {
namespace {

/// The files that are mapped now. Dropping the pages of any other memory would erase it.
struct Mappings {
  platform::Mutex mutex;
  std::set<const void*> files;
};

Mappings& mappings() {
  return platform::once([] { return Mappings(); });
}

struct Descriptor {
  int number;
  ~Descriptor() {
    if (number >= 0) close(number);
  }
};

/// The bytes from the end of a mapped file to the end of a page of the smallest size.
size_t rest_of_page(std::string_view bytes) { return -bytes.size() % 4096; }

std::string_view map(const Descriptor& file, size_t size, const std::string& path) {
  if (size == 0) return {};
  const void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number, 0);
  if (address == MAP_FAILED) fail("{}: cannot map it: {}", path, std::strerror(errno));
  return {static_cast<const char*>(address), size};
}

}  // namespace

std::shared_ptr<const MappedFile> MappedFile::open(const std::string& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const Descriptor file{::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
  struct stat status {};
  if (file.number < 0 || fstat(file.number, &status) != 0) {
    fail("{}: cannot open it: {}", path, std::strerror(errno));
  }
  if (S_ISDIR(status.st_mode)) fail("{}: it is a folder, not a file", path);
  if (!S_ISREG(status.st_mode)) fail("{}: it is not a regular file", path);
  const std::string_view bytes = map(file, static_cast<size_t>(status.st_size), path);
  return std::shared_ptr<const MappedFile>(new MappedFile(path, bytes));
}

std::shared_ptr<const MappedFile> MappedFile::copy_of(std::string_view bytes,
                                                      const std::string& path) {
  const Descriptor file{memfd_create("pullback", MFD_CLOEXEC)};
  for (std::string_view rest = bytes; !rest.empty();) {
    const ssize_t count = file.number < 0 ? -1 : write(file.number, rest.data(), rest.size());
    if (count < 0 && errno != EINTR) fail("{}: cannot copy it: {}", path, std::strerror(errno));
    if (count > 0) rest.remove_prefix(static_cast<size_t>(count));
  }
  return std::shared_ptr<const MappedFile>(new MappedFile(path, map(file, bytes.size(), path)));
}

MappedFile::MappedFile(std::string path, std::string_view bytes)
    : path_(std::move(path)), bytes_(bytes) {
  forbid(bytes_.end(), rest_of_page(bytes_));
  const std::lock_guard lock(mappings().mutex);
  mappings().files.insert(this);
}

MappedFile::~MappedFile() {
  allow(bytes_.end(), rest_of_page(bytes_));
  if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
  const std::lock_guard lock(mappings().mutex);
  mappings().files.erase(this);
}

void release_pages(const Array& array) {
  if (!array.defined() || array.buffer->allocator != nullptr) return;
  const void* owner = array.buffer->keep.get();
  {
    const std::lock_guard lock(mappings().mutex);
    if (!mappings().files.contains(owner)) return;
  }
  // Reading one page maps its neighbours too, so those go as well.
  constexpr size_t kMappedTogether = size_t{64} << 10;
  const std::string_view file = static_cast<const MappedFile*>(owner)->bytes();
  const auto offset = static_cast<size_t>(array.as<const char>() - file.data());
  if (offset >= file.size() || array.byte_size() < kMappedTogether / 16) return;
  const size_t first =
      (offset - std::min(offset, kMappedTogether)) / kMappedTogether * kMappedTogether;
  const size_t last = std::min(file.size(), offset + array.byte_size() + kMappedTogether);
  madvise(const_cast<char*>(file.data()) + first, last - first, MADV_DONTNEED);
}

Array aligned(const Array& array) {
  if (array.aligned()) return array;
  Array result = Array::empty(array.dtype, array.shape);
  if (!array.contiguous()) {
    copy(array, result);
    return result;
  }
  // A slice at a time, so that the mapped pages and their copy are never both whole in memory.
  constexpr int64_t kSlice = 1 << 19;
  for (int64_t start = 0; start < array.size(); start += kSlice) {
    const Dims length{std::min(kSlice, array.size() - start)};
    const Array part = array.view(length, {1}, start);
    copy(part, result.view(length, {1}, start));
    release_pages(part);
  }
  return result;
}

}  // namespace pullback
