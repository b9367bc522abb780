#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace pullback {

struct Array;

/// A whole file, mapped read-only. Arrays borrow from it with the `shared_ptr` as their owner.
class MappedFile {
 public:
  /// Fails with the path and the cause.
  static std::shared_ptr<const MappedFile> open(const std::string& path);
  /// A file in memory that holds a copy of `bytes`, and goes by `path`.
  static std::shared_ptr<const MappedFile> copy_of(std::string_view bytes, const std::string& path);

  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  [[nodiscard]] std::string_view bytes() const { return bytes_; }
  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  MappedFile(std::string path, std::string_view bytes);

  std::string path_;
  std::string_view bytes_;
};

/// If `array` lies in a mapped file, gives its pages back to the system. They return when read.
void release_pages(const Array& array);

/// `array` itself, or if it is misaligned, a row-major copy.
Array aligned(const Array& array);

}  // namespace pullback
