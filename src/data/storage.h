#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "platform/file.h"
#include "tensor/array.h"
#include "tensor/function_ref.h"

struct gzFile_s;

// Reading data of any size with little memory.
namespace pullback::data {

/// Calls `work`, and puts `place` in front of the message of any error that does not start so.
void located(const std::string& place, FunctionRef<void()> work);

/// The bytes of a file or pipe, unpacked if they are gzipped.
class InputFile {
 public:
  explicit InputFile(std::string path);
  /// Bytes in memory, which go by `path`.
  InputFile(std::string path, std::string bytes);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  [[nodiscard]] const std::string& path() const { return path_; }
  /// Whether the bytes lie in a regular file as they are.
  [[nodiscard]] bool plain() const { return plain_; }
  /// The first few hundred bytes, or more.
  [[nodiscard]] std::string_view start() const { return start_; }
  /// Reads `size` bytes, or fewer at the end.
  size_t read(void* buffer, size_t size);

  /// If the bytes are text: the encoding that the user named, or nothing for UTF-8.
  std::string encoding;

 private:
  size_t read_on(char* buffer, size_t size);

  std::string path_;
  gzFile_s* file_ = nullptr;
  bool plain_ = false;
  std::string start_;
  size_t taken_ = 0;
};

/// Reads rows of an array that lies in memory or in a file.
class RowReader {
 public:
  RowReader() = default;
  explicit RowReader(const Array& array);
  /// Row-major elements that start at `offset` in a file.
  RowReader(std::shared_ptr<platform::OpenFile> file, int64_t offset, DType dtype, Dims shape);
  static RowReader in_file(const std::string& path, int64_t offset, DType dtype, Dims shape);
  /// Another array in the same file.
  [[nodiscard]] RowReader at(int64_t offset, DType type, Dims lengths) const {
    return {file_, offset, type, std::move(lengths)};
  }

  [[nodiscard]] Array gather(std::span<const int64_t> rows) const;
  /// `count` rows from `first` on.
  [[nodiscard]] Array range(int64_t first, int64_t count) const;
  [[nodiscard]] Array all() const;
  /// Visits all rows in order, a megabyte or so at a time.
  void scan(FunctionRef<void(const Array& block, int64_t first)> visit) const;

  DType dtype = DType::kFloat32;
  Dims shape;

 private:
  [[nodiscard]] int64_t row_count() const;
  [[nodiscard]] int64_t row_bytes() const;

  Array array_;
  std::shared_ptr<platform::OpenFile> file_;
  int64_t offset_ = 0;
};

/// Collects bytes in memory, and beyond half a megabyte in a temporary file.
class RowWriter {
 public:
  void append(const void* data, size_t size);
  /// Appends `size` bytes from `read`, and fails if it has fewer or more.
  void append_all(FunctionRef<size_t(void*, size_t)> read, int64_t size);
  RowReader finish(DType dtype, Dims shape);

 private:
  void spill();

  std::string buffer_;
  std::shared_ptr<platform::OpenFile> file_;
};

/// The bytes in an array. Fails if that overflows, or if the array has too many axes.
int64_t byte_count(DType dtype, const Dims& shape);

/// Fails unless the `found` bytes of data are the `declared` ones.
void check_length(int64_t found, int64_t declared);

}  // namespace pullback::data
