#pragma once

#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

#include "platform/file.h"

// File locks, and replacing several files in one atomic step.
namespace pullback::platform {

/// Puts a folder's entries on the disk, where the file system can.
void flush_folder(const std::filesystem::path& folder);

/// An empty file that one holder at a time has, among all threads and processes. The holder
/// removes it at the end; one that a killed process left is free.
class FileLock {
 public:
  /// With `wait`, it waits for the present holder.
  FileLock(std::filesystem::path path, bool wait);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

  /// Zero if the lock is held, EWOULDBLOCK if another has it, or else why it could not be made.
  [[nodiscard]] int error() const { return error_; }

 private:
  std::filesystem::path path_;
  int descriptor_ = -1;
  int error_ = 0;
};

/// The folder "TARGET.pullback-tmp", where what replaces TARGET is made ready. One writer at a time
/// has it, and removes it at the end. The next one clears away what a killed writer left.
class Staging {
 public:
  static constexpr std::string_view kSuffix = ".pullback-tmp";

  /// Errors name `label`.
  Staging(const std::filesystem::path& target, std::filesystem::path label);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  /// Where to put the new file number `index`.
  [[nodiscard]] std::filesystem::path slot(size_t index) const;

  /// Moves each slot to its place, or removes the place if the slot is empty, so that any reader
  /// finds all of the old files or all of the new ones, whenever this process dies.
  ///
  /// Each place first becomes a link to its old file, by way of one more link, "current". A single
  /// rename points that one at the new files, which then take the links' places. A file system
  /// without links has its files replaced one after the other.
  void commit(const std::vector<std::filesystem::path>& places);

  /// Clears away what a killed writer of `target` left, if anything.
  static void clear(const std::filesystem::path& target);

  /// Whether `path` is one of the links that `commit` makes.
  static bool is_link(const std::filesystem::path& path);

 private:
  bool keep_old_files(const std::vector<std::filesystem::path>& places) const;
  void replace_by_link(const std::filesystem::path& place,
                       const std::filesystem::path& target) const;
  [[nodiscard]] bool resolve_links() const;

  std::filesystem::path folder_;
  std::filesystem::path label_;
  std::optional<FileLock> lock_;
};

}  // namespace pullback::platform
