#pragma once

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace pullback::platform {

/// Throws an `Error` that says "PATH: CAUSE", followed by the text of `error` unless that is 0.
[[noreturn]] void fail_at(const std::filesystem::path& path, std::string_view cause, int error = 0);
[[noreturn]] void cannot_write(const std::filesystem::path& path, int error = errno);

/// A file that is read at any offset, by any number of threads.
class OpenFile {
 public:
  explicit OpenFile(const std::string& path);
  /// A new temporary file that has no name, so that it is gone when the process is.
  OpenFile();
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile();

  void read(std::byte* buffer, std::int64_t size, std::int64_t offset) const;
  /// Only for a temporary file.
  void append(std::string_view bytes) const;

 private:
  std::string name_;
  int descriptor_;
};

/// Where large temporary files go: $TMPDIR, or else /var/tmp, since /tmp is often kept in memory.
std::string temporary_folder();

/// Makes a private folder with a new name in `temporary_folder`, if that can be done.
std::optional<std::filesystem::path> make_temporary_folder();

/// Makes a folder with `permissions` less the umask. Errors name `label`.
void make_folder(const std::filesystem::path& path, std::filesystem::perms permissions,
                 const std::filesystem::path& label);

}  // namespace pullback::platform
