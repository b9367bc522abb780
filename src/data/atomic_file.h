#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

// Writing that either happens whole or leaves what was there. The old file is unlinked and never
// truncated, so a graph that has it mapped goes on working. Errors name the destination.
namespace pullback::data {

/// A file that takes the place of `path` on `commit`, and vanishes without one. It keeps the
/// permissions of the file that it replaces, and is written through a symbolic link. A device or a
/// pipe cannot be replaced, and is written directly.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::string_view bytes);
  /// The bytes written so far.
  [[nodiscard]] std::uint64_t size() const { return size_; }

  /// Puts the bytes on the disk. Of files that belong together, finish all before committing any,
  /// since only this part fails when the disk is full.
  void finish();
  /// Finishes the file and moves it into place.
  void commit();

 private:
  void write_through(std::string_view bytes);

  std::filesystem::path path_;
  std::filesystem::path target_;
  std::filesystem::path temporary_;
  std::string buffer_;
  std::uint64_t size_ = 0;
  int descriptor_ = -1;
};

/// A folder that takes the place of `path`, and of all that is in it, on `commit`.
class AtomicFolder {
 public:
  explicit AtomicFolder(std::filesystem::path path);
  AtomicFolder(const AtomicFolder&) = delete;
  AtomicFolder& operator=(const AtomicFolder&) = delete;
  ~AtomicFolder();

  /// The empty folder to fill.
  [[nodiscard]] const std::filesystem::path& staging() const { return temporary_; }
  void commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path target_;
  std::filesystem::path temporary_;
};

/// Replaces the file at `path` by one that holds `bytes`.
void write_file(const std::filesystem::path& path, std::string_view bytes);

/// Fails as an `AtomicFile`, or with `folder` an `AtomicFolder`, would. It changes nothing, so it
/// can be asked before long work.
void check_writable(const std::filesystem::path& path, bool folder = false);

}  // namespace pullback::data
