#include "platform/staging.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdio>

#include "platform/paths.h"

namespace pullback::platform {
namespace {

namespace fs = std::filesystem;

fs::path staging_folder(const fs::path& target) {
  const std::string name = target.filename().string().substr(0, NAME_MAX - Staging::kSuffix.size());
  return target.parent_path() / (name + std::string(Staging::kSuffix));
}

bool is_real_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(fs::symlink_status(path, ignored));
}

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::error_code ignored;
  return {fs::directory_iterator(folder, ignored), fs::directory_iterator()};
}

/// Renames `file` to `place`, or removes `place` if there is no `file`. Returns whether it worked.
bool move(const fs::path& file, const fs::path& place) {
  if (access(file.c_str(), F_OK) == 0) return std::rename(file.c_str(), place.c_str()) == 0;
  return errno == ENOENT && (unlink(place.c_str()) == 0 || errno == ENOENT);
}

}  // namespace

void flush_folder(const fs::path& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}

FileLock::FileLock(fs::path path, bool wait) : path_(std::move(path)) {
  while (descriptor_ < 0 && error_ == 0) {
    const int file = open(path_.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (file < 0) {
      error_ = errno;
      return;
    }
    // Any other failure means a file system without locks, where writers cannot take turns.
    const int refusal = flock(file, wait ? LOCK_EX : LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
    if (refusal == EWOULDBLOCK) error_ = refusal;
    // The holder before may have removed the file that was opened here.
    struct stat held {};
    struct stat named {};
    if (error_ == 0 && refusal != EINTR && fstat(file, &held) == 0 &&
        stat(path_.c_str(), &named) == 0 && held.st_ino == named.st_ino) {
      descriptor_ = file;
    } else {
      close(file);
    }
  }
}

FileLock::~FileLock() {
  if (descriptor_ < 0) return;
  unlink(path_.c_str());
  flock(descriptor_, LOCK_UN);  // Closing is not enough while a forked child has the descriptor.
  close(descriptor_);
}

Staging::Staging(const fs::path& target, fs::path label)
    : folder_(staging_folder(target)), label_(std::move(label)) {
  do {  // Retry if the previous holder removes the folder before the lock is made.
    if (mkdir(folder_.c_str(), 0777) != 0 && errno != EEXIST) cannot_write(label_);
    std::error_code ignored;
    if (fs::is_symlink(folder_, ignored)) cannot_write(folder_, ENOTDIR);
    lock_.emplace(folder_ / "lock", true);
  } while (lock_->error() == ENOENT);
  if (lock_->error() != 0) cannot_write(label_, lock_->error());
  if (!resolve_links() || mkdir((folder_ / "new").c_str(), 0777) != 0) cannot_write(label_);
}

Staging::~Staging() {
  if (!resolve_links()) return;  // Links still lead here.
  lock_.reset();
  rmdir(folder_.c_str());
}

fs::path Staging::slot(size_t index) const { return folder_ / "new" / std::to_string(index); }

void Staging::clear(const fs::path& target) {
  if (is_real_folder(staging_folder(target))) const Staging cleared(target, target);
}

bool Staging::is_link(const fs::path& path) {
  std::error_code ignored;
  const fs::path folder = fs::read_symlink(path, ignored).parent_path();
  return folder.filename() == "current" && folder.parent_path().native().ends_with(kSuffix);
}

void Staging::commit(const std::vector<fs::path>& places) {
  if (places.size() > 1 && keep_old_files(places)) {
    for (size_t i = 0; i < places.size(); ++i) {
      replace_by_link(places[i], folder_ / "current" / std::to_string(i));
    }
    replace_by_link(folder_ / "current", folder_ / "new");
    if (!resolve_links()) cannot_write(label_);
    return;
  }
  for (size_t i = 0; i < places.size(); ++i) {
    if (!move(slot(i), places[i])) cannot_write(label_);
    flush_folder(places[i].parent_path());
  }
}

/// Links to each place from "places", so that a later process finds it, and to its file from "old".
bool Staging::keep_old_files(const std::vector<fs::path>& places) const {
  const fs::path old = folder_ / "old";
  const fs::path list = folder_ / "places";
  // A full disk must not pass for a file system without links.
  const auto done = [&](int status) {
    if (status != 0 && errno != EPERM && errno != EOPNOTSUPP && errno != EXDEV)
      cannot_write(label_);
    return status == 0;
  };
  if (!done(mkdir(old.c_str(), 0777)) || !done(mkdir(list.c_str(), 0777))) return false;
  for (size_t i = 0; i < places.size(); ++i) {
    const std::string name = std::to_string(i);
    const fs::path kept = old / name;
    if (!done(symlink(places[i].lexically_relative(list).c_str(), (list / name).c_str())))
      return false;
    const int status =
        linkat(AT_FDCWD, places[i].c_str(), AT_FDCWD, kept.c_str(), AT_SYMLINK_FOLLOW);
    if (status != 0 && errno != ENOENT && !done(status)) return false;
  }
  for (const fs::path& part : {old, list, folder_ / "new"}) flush_folder(part);
  replace_by_link(folder_ / "current", old);
  return true;
}

void Staging::replace_by_link(const fs::path& place, const fs::path& target) const {
  const fs::path link = folder_ / "link";
  if (symlink(target.lexically_relative(place.parent_path()).c_str(), link.c_str()) != 0 ||
      std::rename(link.c_str(), place.c_str()) != 0) {
    cannot_write(label_);
  }
  flush_folder(place.parent_path());
}

/// Replaces each link by the file that it leads to, old or new, and then removes what a save put
/// here.
bool Staging::resolve_links() const {
  std::error_code ignored;
  const fs::path current = fs::read_symlink(folder_ / "current", ignored);
  if ((current == "old" || current == "new") && is_real_folder(folder_ / current)) {
    for (const fs::path& entry : entries_of(folder_ / "places")) {
      const fs::path place =
          (entry.parent_path() / fs::read_symlink(entry, ignored)).lexically_normal();
      const fs::path file = folder_ / current / entry.filename();
      if (!is_link(place) || real_path(place) != file) continue;
      if (!move(file, place)) return false;
      flush_folder(place.parent_path());
    }
  }
  for (const char* ours : {"link", "current", "places", "old", "new"})
    fs::remove_all(folder_ / ours, ignored);
  return true;
}

}  // namespace pullback::platform
