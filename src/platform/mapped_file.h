#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace pullback::platform {

/// A whole file, read-only in memory. Arrays borrow from it with the `shared_ptr` as their owner.
class MappedFile {
 public:
  /// Maps a private snapshot, which no later change to the file reaches. With `in_place` it maps
  /// the file itself, and a process that truncates the file kills this one.
  /// Fails with the path and the cause.
  static std::shared_ptr<const MappedFile> open(const std::string& path, bool in_place = false);
  /// A file in memory that holds a copy of `bytes`, and goes by `path`.
  static std::shared_ptr<const MappedFile> copy_of(std::string_view bytes, const std::string& path);
  /// If `owner` is a `MappedFile` that has a file behind it, gives the pages of `part` back to the
  /// system. They return when they are read.
  static void release_pages(const void* owner, std::string_view part);

  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  [[nodiscard]] std::string_view bytes() const { return bytes_; }
  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] bool in_place() const { return in_place_; }

 private:
  MappedFile(std::string path, bool in_place);
  void hold(std::string_view bytes, bool backed_by_file);

  std::string path_;
  std::string_view bytes_;
  bool in_place_;
};

}  // namespace pullback::platform
