#include "platform/file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "platform/file_error.h"

namespace pullback::platform {

namespace fs = std::filesystem;

void fail_at(const fs::path& path, std::string_view cause, int error) {
  const std::string detail = error == 0 ? "" : ": " + std::generic_category().message(error);
  throw FileError(path, std::string(cause) + detail);
}

void cannot_write(const fs::path& path, int error) { fail_at(path, "cannot write", error); }

OpenFile::OpenFile(const std::string& path)
    : name_(path), descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (descriptor_ < 0) fail_at(name_, "cannot open it", errno);
}

OpenFile::OpenFile() : name_("a temporary file in " + temporary_folder()) {
  std::string path = temporary_folder() + "/pullback-XXXXXX";
  descriptor_ = mkostemp(path.data(), O_CLOEXEC);
  if (descriptor_ < 0) fail_at(name_, "cannot open it", errno);
  unlink(path.c_str());
}

OpenFile::~OpenFile() { close(descriptor_); }

void OpenFile::read(std::byte* buffer, std::int64_t size, std::int64_t offset) const {
  for (std::int64_t done = 0; done < size;) {
    const ssize_t count = pread(descriptor_, buffer + done, size - done, offset + done);
    if (count == 0) fail_at(name_, "cannot read it: it has shrunk");
    if (count < 0 && errno != EINTR) fail_at(name_, "cannot read it", errno);
    if (count > 0) done += count;
  }
}

void OpenFile::append(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) {
      throw Error(fmt::format("cannot write {}: {}; TMPDIR chooses its folder", name_,
                              std::strerror(errno)));
    }
    if (count > 0) bytes.remove_prefix(count);
  }
}

std::string temporary_folder() {
  const char* chosen = std::getenv("TMPDIR");
  if (chosen != nullptr && *chosen != 0) return chosen;
  return access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

std::optional<fs::path> make_temporary_folder() {
  std::string folder = temporary_folder() + "/pullback-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return std::nullopt;
  return folder;
}

void make_folder(const fs::path& path, fs::perms permissions, const fs::path& label) {
  if (mkdir(path.c_str(), static_cast<mode_t>(permissions)) != 0) cannot_write(label);
}

}  // namespace pullback::platform
