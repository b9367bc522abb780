#include "platform/atomic_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "platform/mapped_file.h"
#include "platform/paths.h"
#include "pullback/error.h"

namespace pullback::platform {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kBufferSize = 1 << 16;

std::optional<Permissions> permissions_of(const fs::path& path) {
  std::error_code missing;
  const fs::file_status status = fs::status(path, missing);
  return missing ? std::nullopt : std::optional(status.permissions() & Permissions::all);
}

void check_replaceable(const fs::path& target, const fs::path& label) {
  struct stat old {};
  if (stat(target.c_str(), &old) != 0) {
    if (errno != ENOENT) cannot_write(label);
    return;
  }
  if (S_ISDIR(old.st_mode)) cannot_write(label, EISDIR);
  if (!S_ISREG(old.st_mode)) fail_at(label, "it is not a regular file");
  if (access(target.c_str(), W_OK) != 0) cannot_write(label);
  // The superuser may write anything, but a file that nobody else may is meant to stay.
  if ((old.st_mode & (S_IWUSR | S_IWGRP | S_IWOTH)) == 0) cannot_write(label, EACCES);
}

}  // namespace

Permissions allowed_in_copies(const fs::path& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return kReadWriteForAll;
  const mode_t readers = S_ISDIR(status.st_mode) ? status.st_mode << 2 : status.st_mode;
  // The copy's group is this process's, whose members may be strangers to the original.
  const bool group = (readers & (status.st_gid == getegid() ? S_IRGRP : S_IROTH)) != 0;
  return static_cast<Permissions>(0600 | (group ? 0060 : 0) |
                                  ((readers & S_IROTH) != 0 ? 0006 : 0));
}

fs::path write_target(const fs::path& path) {
  if (path.empty()) throw Error("cannot write to an empty path");
  if (!path.has_filename())
    fail_at(path, "the name ends in a slash, but what is written is one file and no folder");
  const std::vector<fs::path> chain = link_chain(path);
  if (chain.empty()) cannot_write(path, ELOOP);
  if (is_cached_blob(path)) {
    fail_at(path, "it lies in a download cache, where other models may share it; write elsewhere");
  }
  const auto staged = std::ranges::find_if(chain, Staging::is_link);
  fs::path target = staged == chain.end() ? chain.back() : *staged;
  check_replaceable(target, path);
  return target;
}

bool is_stream(const fs::path& path) {
  std::error_code ignored;
  return fs::is_character_file(path, ignored) || fs::is_fifo(path, ignored);
}

AtomicFile::AtomicFile(const fs::path& path, Permissions most) : label_(path) {
  if (is_stream(path)) {
    descriptor_ = open(path.c_str(), O_WRONLY | O_CLOEXEC);
    if (descriptor_ < 0) cannot_write(path);
    return;
  }
  target_ = write_target(path);
  create(most, target_);
}

AtomicFile::AtomicFile(const AtomicFile& sibling, const std::string& name)
    : AtomicFile(sibling.label_, sibling.target_.parent_path() / name, sibling.handle(),
                 kReadWriteForAll) {}

AtomicFile::AtomicFile(fs::path label, fs::path target, const fs::path& replaced, Permissions most)
    : label_(std::move(label)), target_(std::move(target)) {
  create(most, replaced);
}

void AtomicFile::create(Permissions most, const fs::path& like) {
  struct stat old {};
  const bool inherits = stat(like.c_str(), &old) == 0;
  const mode_t mode = inherits ? old.st_mode & 0777 : static_cast<mode_t>(most);
  // A nameless file can be linked only by way of /proc.
  if (access("/proc/self/fd", F_OK) == 0) {
    descriptor_ = open(target_.parent_path().c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, mode);
  }
  if (descriptor_ < 0) {
    take_turn();
    staged_ = true;
    descriptor_ = open(handle().c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode);
  }
  if (descriptor_ < 0) cannot_write(label_);
  if (!inherits) return;
  // Only the superuser can keep the owner, and only a member the group. Another group gets no more
  // than everyone does.
  const bool same_group = fchown(descriptor_, old.st_uid, old.st_gid) == 0 ||
                          fchown(descriptor_, geteuid(), old.st_gid) == 0;
  fchmod(descriptor_, same_group ? mode : (mode & 0707) | (mode & 0007) << 3);
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

std::string AtomicFile::handle() const {
  return staged_ ? staging_->slot(0).string() : "/proc/self/fd/" + std::to_string(descriptor_);
}

void AtomicFile::write(std::string_view bytes) {
  size_ += bytes.size();
  if (buffer_.size() + bytes.size() > kBufferSize) flush();
  if (bytes.size() > kBufferSize) return write_through(bytes);
  buffer_ += bytes;
}

void AtomicFile::write_through(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) cannot_write(label_);
    if (written > 0) bytes.remove_prefix(static_cast<std::size_t>(written));
  }
}

void AtomicFile::flush() {
  write_through(buffer_);
  buffer_.clear();
}

void AtomicFile::take_turn() {
  if (!staging_) staging_.emplace(target_, label_);
}

void AtomicFile::commit() {
  flush();
  if (target_.empty()) return;
  if (fsync(descriptor_) != 0) cannot_write(label_);
  if (!staged_) {
    // A link cannot replace a file, so the file needs another name first.
    const std::string nameless = handle();
    take_turn();
    staged_ = true;
    if (linkat(AT_FDCWD, nameless.c_str(), AT_FDCWD, handle().c_str(), AT_SYMLINK_FOLLOW) != 0)
      cannot_write(label_);
  }
  staging_->commit({target_});
}

bool AtomicFile::commit_as_new(const fs::path& path) {
  flush();
  if (fsync(descriptor_) != 0) cannot_write(label_);
  int status = linkat(AT_FDCWD, handle().c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW);
  if (status != 0 && errno != EEXIST && staged_) {  // The file system has no hard links.
    if (access(path.c_str(), F_OK) == 0) return false;
    status = std::rename(handle().c_str(), path.c_str());
  }
  if (status != 0 && errno != EEXIST) cannot_write(label_);
  if (status == 0) flush_folder(target_.parent_path());
  return status == 0;
}

bool AtomicFile::equals(const fs::path& path) {
  flush();
  std::error_code ignored;
  return fs::is_regular_file(fs::symlink_status(path, ignored)) &&
         fs::file_size(path, ignored) == size_ &&
         permissions_of(path) == permissions_of(handle()) &&
         MappedFile::open(path, true)->bytes() == MappedFile::open(handle(), true)->bytes();
}

FileSet::FileSet(fs::path main, Permissions most)
    : main_(std::move(main)),
      target_(write_target(main_)),
      most_(permissions_of(target_).value_or(most)),
      staging_(target_, main_) {}

fs::path FileSet::place_of(const fs::path& path) const {
  if (path == main_) return target_;
  fs::path place = link_chain(companion(main_, path)).front();
  if (!lies_in(place, target_.parent_path())) {
    fail_at(main_, "it is a link to another folder, but " + path.filename().string() +
                       " must lie beside it; write elsewhere");
  }
  check_replaceable(place, path);
  if (access(place.parent_path().c_str(), W_OK) != 0 && errno != ENOENT) cannot_write(path);
  return place;
}

void FileSet::write(const fs::path& path, const Writer& writer) {
  const fs::path place = place_of(path);
  const fs::path slot = staging_.slot(places_.size());
  AtomicFile file(path, slot, place, most_);
  writer(file);
  if (!file.commit_as_new(slot)) cannot_write(path, EEXIST);
  places_.push_back(place);
}

void FileSet::remove(const fs::path& path) {
  std::error_code ignored;
  if (fs::exists(path, ignored)) places_.push_back(place_of(path));
}

void FileSet::commit() {
  for (const fs::path& place : places_) {
    std::error_code error;
    fs::create_directories(place.parent_path(), error);
    if (error) cannot_write(place.parent_path(), error.value());
  }
  staging_.commit(places_);
}

void write_file(const fs::path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

void check_writable(const fs::path& path) {
  // Opening a pipe and closing it would end its reader.
  if (!is_stream(path)) const AtomicFile trial(path);
}

}  // namespace pullback::platform
