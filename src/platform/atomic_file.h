#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "platform/staging.h"

// Writing that either happens whole or leaves what was there. Errors name the destination.
namespace pullback::platform {

using Permissions = std::filesystem::perms;
inline constexpr auto kReadWriteForAll = static_cast<Permissions>(0666);

/// The most that a new file may allow, if it is to have no reader that the file or folder at `path`
/// lacks.
Permissions allowed_in_copies(const std::filesystem::path& path);

/// What a write to `path` replaces: a symbolic link is written through. Fails for a folder, a
/// read-only file, and a blob of a download cache.
std::filesystem::path write_target(const std::filesystem::path& path);

/// Whether `path` is a device or a pipe, which cannot be replaced and is written directly.
bool is_stream(const std::filesystem::path& path);

/// A file that has no name until it is committed, so that a killed process leaves nothing.
class AtomicFile {
 public:
  /// It gets the permissions of the file that it replaces, or else `most` less the umask.
  explicit AtomicFile(const std::filesystem::path& path, Permissions most = kReadWriteForAll);
  /// A file for `commit_as_new`, which lies beside `sibling` and has its permissions.
  AtomicFile(const AtomicFile& sibling, const std::string& name);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::string_view bytes);
  /// The bytes written so far.
  [[nodiscard]] std::uint64_t size() const { return size_; }
  /// Hands all bytes to the system, which is when a full disk shows.
  void flush();

  /// Waits for other writers of this path, and makes later ones wait until this object is gone.
  void take_turn();
  /// Moves the file into place.
  void commit();
  /// Gives the file the name `path` in the same folder, unless that is taken.
  [[nodiscard]] bool commit_as_new(const std::filesystem::path& path);
  /// Whether `path` is a regular file with the bytes that were written.
  [[nodiscard]] bool equals(const std::filesystem::path& path);

 private:
  friend class FileSet;

  AtomicFile(std::filesystem::path label, std::filesystem::path target,
             const std::filesystem::path& replaced, Permissions most);
  /// If a file is at `like`, this one gets its owner and permissions.
  void create(Permissions most, const std::filesystem::path& like);
  void write_through(std::string_view bytes);
  /// A path by which the file can be read and linked.
  [[nodiscard]] std::string handle() const;

  std::filesystem::path label_;
  std::filesystem::path target_;  ///< Empty for a stream.
  std::optional<Staging> staging_;
  /// Whether the file lies in `staging_`, as it does at once where files cannot be nameless.
  bool staged_ = false;
  std::string buffer_;
  std::uint64_t size_ = 0;
  int descriptor_ = -1;
};

/// A main file and its companions, which are replaced in one step or not at all. The companions
/// lie in the main file's folder or below it. One that is a link is replaced, not written through.
class FileSet {
 public:
  using Writer = std::function<void(AtomicFile&)>;

  /// `most` limits the permissions of the main file, if that is new. The companions follow it.
  FileSet(std::filesystem::path main, Permissions most);

  void write(const std::filesystem::path& path, const Writer& writer);
  void remove(const std::filesystem::path& path);
  void commit();

 private:
  [[nodiscard]] std::filesystem::path place_of(const std::filesystem::path& path) const;

  std::filesystem::path main_;
  std::filesystem::path target_;
  Permissions most_;
  Staging staging_;
  std::vector<std::filesystem::path> places_;
};

/// Replaces the file at `path` by one that holds `bytes`.
void write_file(const std::filesystem::path& path, std::string_view bytes);

/// Fails as an `AtomicFile` would. It changes nothing, so it can be asked before long work.
void check_writable(const std::filesystem::path& path);

}  // namespace pullback::platform
