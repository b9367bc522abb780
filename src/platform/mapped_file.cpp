#include "platform/mapped_file.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <mutex>
#include <set>
#include <utility>

#include "platform/file.h"
#include "platform/mutex.h"
#include "platform/once.h"
#include "platform/red_zone.h"

namespace pullback::platform {
namespace {

/// The files that are mapped now. Dropping the pages of any other memory would erase it.
struct Mappings {
  Mutex mutex;
  std::set<const void*> files;
};

Mappings& mappings() {
  return once([] { return Mappings(); });
}

struct Descriptor {
  int number;
  ~Descriptor() {
    if (number >= 0) close(number);
  }
};

/// The bytes from the end of a mapped file to the end of a page of the smallest size.
size_t rest_of_page(std::string_view bytes) { return -bytes.size() % 4096; }

std::string_view map(int descriptor, size_t size, const std::string& path) {
  if (size == 0) return {};
  const bool anonymous = descriptor < 0;
  const void* address =
      mmap(nullptr, size, anonymous ? PROT_READ | PROT_WRITE : PROT_READ,
           anonymous ? MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE : MAP_PRIVATE, descriptor, 0);
  if (address == MAP_FAILED) fail_at(path, "cannot map it", errno);
  return {static_cast<const char*>(address), size};
}

int nameless_file(const std::filesystem::path& folder) {
  return ::open((folder / ".").c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
}

/// A nameless copy of a file on a disk, or -1 if there is no room for one. Unlike a copy in memory,
/// its pages can be given back once the weights have been packed.
int snapshot(int file, size_t size, const std::string& path) {
  // Btrfs, XFS and ZFS share the blocks, at no cost.
  Descriptor clone{nameless_file(std::filesystem::path(path).parent_path())};
  if (ioctl(clone.number, FICLONE, file) == 0) return std::exchange(clone.number, -1);
  // A write past the limit on file sizes would raise a signal.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || size > limit.rlim_cur) return -1;
  Descriptor copy{nameless_file(temporary_folder())};
  // Where the file system can, reserving the room first makes the copy a quarter faster.
  if (fallocate(copy.number, 0, 0, static_cast<off_t>(size)) != 0 && errno == ENOSPC) return -1;
  for (off_t done = 0; done < static_cast<off_t>(size);) {
    if (sendfile(copy.number, file, &done, size - done) <= 0) return -1;
  }
  return std::exchange(copy.number, -1);
}

void read_into(std::string_view memory, int file, const std::string& path) {
  for (size_t done = 0; done < memory.size();) {
    const ssize_t count = pread(file, const_cast<char*>(memory.data()) + done, memory.size() - done,
                                static_cast<off_t>(done));
    if (count == 0) fail_at(path, "it changed while it was read");
    if (count < 0 && errno != EINTR) fail_at(path, "cannot read it", errno);
    done += std::max<ssize_t>(count, 0);
  }
}

bool has_changed(int file, const struct stat& before) {
  struct stat now {};
  return fstat(file, &now) != 0 || now.st_size != before.st_size ||
         now.st_mtim.tv_sec != before.st_mtim.tv_sec ||
         now.st_mtim.tv_nsec != before.st_mtim.tv_nsec;
}

}  // namespace

std::shared_ptr<const MappedFile> MappedFile::open(const std::string& path, bool in_place) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const Descriptor file{::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
  struct stat status {};
  if (file.number < 0 || fstat(file.number, &status) != 0) {
    fail_at(path, "cannot open it", errno);
  }
  if (S_ISDIR(status.st_mode)) fail_at(path, "it is a folder, not a file");
  if (!S_ISREG(status.st_mode)) fail_at(path, "it is not a regular file");
  const auto size = static_cast<size_t>(status.st_size);
  const std::shared_ptr<MappedFile> mapped(new MappedFile(path, in_place));
  if (in_place) {
    mapped->hold(map(file.number, size, path), true);
    return mapped;
  }
  constexpr size_t kLargestInMemory = size_t{1} << 20;
  const Descriptor copy{size > kLargestInMemory ? snapshot(file.number, size, path) : -1};
  mapped->hold(map(copy.number, size, path), copy.number >= 0);
  if (copy.number < 0) read_into(mapped->bytes_, file.number, path);
  if (has_changed(file.number, status)) fail_at(path, "it changed while it was read");
  return mapped;
}

std::shared_ptr<const MappedFile> MappedFile::copy_of(std::string_view bytes,
                                                      const std::string& path) {
  const std::shared_ptr<MappedFile> mapped(new MappedFile(path, false));
  mapped->hold(map(-1, bytes.size(), path), false);
  bytes.copy(const_cast<char*>(mapped->bytes_.data()), bytes.size());
  return mapped;
}

MappedFile::MappedFile(std::string path, bool in_place)
    : path_(std::move(path)), in_place_(in_place) {}

void MappedFile::hold(std::string_view bytes, bool backed_by_file) {
  bytes_ = bytes;
  forbid(bytes_.end(), rest_of_page(bytes_));
  const std::lock_guard lock(mappings().mutex);
  if (backed_by_file) mappings().files.insert(this);
}

MappedFile::~MappedFile() {
  allow(bytes_.end(), rest_of_page(bytes_));
  if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
  const std::lock_guard lock(mappings().mutex);
  mappings().files.erase(this);
}

void MappedFile::release_pages(const void* owner, std::string_view part) {
  {
    const std::lock_guard lock(mappings().mutex);
    if (!mappings().files.contains(owner)) return;
  }
  // Reading one page maps its neighbours too, so those go as well.
  constexpr size_t kMappedTogether = size_t{64} << 10;
  const std::string_view file = static_cast<const MappedFile*>(owner)->bytes();
  const auto offset = static_cast<size_t>(part.data() - file.data());
  if (offset >= file.size() || part.size() < kMappedTogether / 16) return;
  const size_t first =
      (offset - std::min(offset, kMappedTogether)) / kMappedTogether * kMappedTogether;
  const size_t last = std::min(file.size(), offset + part.size() + kMappedTogether);
  madvise(const_cast<char*>(file.data()) + first, last - first, MADV_DONTNEED);
}

}  // namespace pullback::platform
