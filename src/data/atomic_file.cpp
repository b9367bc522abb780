#include "data/atomic_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <system_error>
#include <utility>

#include "data/companion.h"
#include "tensor/fail.h"

namespace pullback::data {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kBufferSize = 1 << 16;
constexpr mode_t kPermissionBits = 0777;

[[noreturn]] void cannot_write(const fs::path& path, int error = errno) {
  fail("{}: cannot write: {}", path.string(), std::generic_category().message(error));
}

/// What a write to `path` changes.
fs::path resolve(const fs::path& path) {
  if (path.empty()) fail("cannot write to an empty path");
  std::error_code error;
  fs::path target = destination(path, error);
  if (error) cannot_write(path, error.value());
  return target;
}

/// A new name beside `target`: a rename cannot cross file systems.
fs::path temporary_beside(const fs::path& target) {
  static std::atomic<unsigned> count = 0;
  return target.parent_path() / fmt::format(".pullback-{}-{}.tmp", getpid(), count++);
}

/// Some file systems cannot flush a folder, and what was renamed is in place either way.
void flush(const fs::path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}

bool is_stream(const fs::path& path) {
  std::error_code ignored;
  return fs::is_character_file(path, ignored) || fs::is_fifo(path, ignored);
}

}  // namespace

AtomicFile::AtomicFile(fs::path path) : path_(std::move(path)) {
  if (is_stream(path_)) {
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CLOEXEC);
    if (descriptor_ < 0) cannot_write(path_);
    return;
  }
  target_ = resolve(path_);
  struct stat old {};
  const bool exists = stat(target_.c_str(), &old) == 0;
  if (!exists && errno != ENOENT) cannot_write(path_);
  if (!path_.has_filename() || (exists && S_ISDIR(old.st_mode))) cannot_write(path_, EISDIR);
  if (exists && access(target_.c_str(), W_OK) != 0) cannot_write(path_);
  do {
    temporary_ = temporary_beside(target_);
    descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  } while (descriptor_ < 0 && errno == EEXIST);
  if (descriptor_ < 0) cannot_write(path_);
  if (exists) fchmod(descriptor_, old.st_mode & kPermissionBits);
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::write(std::string_view bytes) {
  size_ += bytes.size();
  if (buffer_.size() + bytes.size() <= kBufferSize) {
    buffer_ += bytes;
    return;
  }
  write_through(std::exchange(buffer_, {}));
  write_through(bytes);
}

void AtomicFile::write_through(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) cannot_write(path_);
    if (written > 0) bytes.remove_prefix(static_cast<std::size_t>(written));
  }
}

void AtomicFile::finish() {
  if (descriptor_ < 0) return;
  write_through(std::exchange(buffer_, {}));
  if (!temporary_.empty() && fsync(descriptor_) != 0) cannot_write(path_);
  if (close(std::exchange(descriptor_, -1)) != 0) cannot_write(path_);
}

void AtomicFile::commit() {
  finish();
  if (temporary_.empty()) return;
  if (std::rename(temporary_.c_str(), target_.c_str()) != 0) cannot_write(path_);
  temporary_.clear();
  flush(target_.parent_path());
}

AtomicFolder::AtomicFolder(fs::path path) : path_(std::move(path)), target_(resolve(path_)) {
  struct stat old {};
  const bool exists = stat(target_.c_str(), &old) == 0;
  if (!exists && errno != ENOENT) cannot_write(path_);
  if (exists && !S_ISDIR(old.st_mode)) cannot_write(path_, ENOTDIR);
  if (exists && access(target_.c_str(), W_OK) != 0) cannot_write(path_);
  int status = 0;
  do {
    temporary_ = temporary_beside(target_);
    status = mkdir(temporary_.c_str(), kPermissionBits);
  } while (status != 0 && errno == EEXIST);
  if (status != 0) cannot_write(path_);
  if (exists) chmod(temporary_.c_str(), old.st_mode & kPermissionBits);
}

AtomicFolder::~AtomicFolder() {
  std::error_code ignored;
  fs::remove_all(temporary_, ignored);
}

void AtomicFolder::commit() {
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(temporary_)) {
    flush(entry.path());
  }
  flush(temporary_);
  // Each way leaves the old folder, if there is one, at `temporary_` for the destructor to remove.
  if (!fs::exists(target_)) {
    if (std::rename(temporary_.c_str(), target_.c_str()) != 0) cannot_write(path_);
  } else if (renameat2(AT_FDCWD, temporary_.c_str(), AT_FDCWD, target_.c_str(), RENAME_EXCHANGE) !=
             0) {
    // Network file systems cannot exchange two names.
    const fs::path aside = temporary_beside(target_);
    if (std::rename(target_.c_str(), aside.c_str()) != 0) cannot_write(path_);
    if (std::rename(temporary_.c_str(), target_.c_str()) != 0) {
      const int error = errno;
      if (std::rename(aside.c_str(), target_.c_str()) != 0) {
        fail("{}: cannot write, and the old folder is now {}", path_.string(), aside.string());
      }
      cannot_write(path_, error);
    }
    temporary_ = aside;
  }
  flush(target_.parent_path());
}

void write_file(const fs::path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

void check_writable(const fs::path& path, bool folder) {
  if (folder) {
    const AtomicFolder trial(path);
  } else if (!is_stream(path)) {  // Opening a pipe and closing it would end its reader.
    const AtomicFile trial(path);
  }
}

}  // namespace pullback::data
