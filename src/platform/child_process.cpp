#include "platform/child_process.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <utility>

#include "pullback/error.h"

namespace pullback::platform {
namespace {

/// A file in memory that holds `bytes` and is read from its start, or -1.
int memory_file(std::string_view bytes) {
  const int file = memfd_create("input", MFD_CLOEXEC);
  for (size_t done = 0; file >= 0 && done < bytes.size();) {
    const ssize_t count =
        pwrite(file, bytes.data() + done, bytes.size() - done, static_cast<off_t>(done));
    if (count < 0 && errno != EINTR) {
      close(file);
      return -1;
    }
    done += std::max<ssize_t>(count, 0);
  }
  return file;
}

}  // namespace

ChildProcess::ChildProcess(std::vector<std::string> command, std::optional<std::string_view> input)
    : errors_(memfd_create("errors", MFD_CLOEXEC)) {
  int ends[2];
  if (errors_ < 0 || pipe2(ends, O_CLOEXEC) != 0) return;
  output_ = ends[0];
  std::vector<char*> arguments(command.size() + 1);
  std::ranges::transform(command, arguments.begin(), [](std::string& one) { return one.data(); });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, errors_, STDERR_FILENO);
  const int given = input ? memory_file(*input) : -1;
  if (given >= 0) posix_spawn_file_actions_adddup2(&actions, given, STDIN_FILENO);
  started_ = (given >= 0 || !input) &&
             posix_spawnp(&id_, arguments[0], &actions, nullptr, arguments.data(), environ) == 0;
  if (given >= 0) close(given);
  if (!started_) id_ = 0;
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
}

ChildProcess::~ChildProcess() {
  if (id_ != 0) {
    kill(id_, SIGKILL);
    while (waitpid(id_, nullptr, 0) < 0 && errno == EINTR) {
    }
  }
  if (output_ >= 0) close(output_);
  if (errors_ >= 0) close(errors_);
}

size_t ChildProcess::read(std::string& text) {  // NOLINT(readability-make-member-function-const)
  constexpr size_t kPipeSize = 1 << 16;
  const size_t before = text.size();
  text.resize(before + kPipeSize);
  ssize_t count = 0;
  while ((count = ::read(output_, text.data() + before, kPipeSize)) < 0) {
    if (errno != EINTR) throw Error("cannot read a program's output");
  }
  text.resize(before + count);
  return count;
}

bool ChildProcess::wait(std::string& errors) {
  int status = 0;
  const int id = std::exchange(id_, 0);
  int waited = 0;
  while ((waited = waitpid(id, &status, 0)) < 0 && errno == EINTR) {
  }
  constexpr off_t kMostKept = 1 << 14;
  const off_t size = lseek(errors_, 0, SEEK_END);
  errors.resize(std::clamp<off_t>(size, 0, kMostKept));
  if (pread(errors_, errors.data(), errors.size(), size - std::ssize(errors)) < 0) errors.clear();
  // A process that ignores SIGCHLD is not told the status, and only the messages show it.
  if (waited < 0) return errors.empty() || errors.starts_with("note: ");
  if (WIFSIGNALED(status)) {
    if (WTERMSIG(status) == SIGINT) throw Interrupted("interrupted");
    errors += fmt::format("\nits reader was ended by signal {}", WTERMSIG(status));
  } else if (status != 0 && errors.empty()) {
    errors = fmt::format("its reader ended with status {}", WEXITSTATUS(status));
  }
  return status == 0;
}

std::filesystem::path library_folder() {
  Dl_info info{};
  if (dladdr(reinterpret_cast<void*>(&library_folder), &info) == 0) return {};
  return std::filesystem::path(info.dli_fname).parent_path();
}

std::filesystem::path helper_program(const std::string& name) {
  const std::filesystem::path folder = library_folder();
  // The last is for the installed command, which has the library's code inside.
  std::error_code ignored;
  const std::filesystem::path own = std::filesystem::read_symlink("/proc/self/exe", ignored);
  for (const std::filesystem::path& place :
       {folder, folder / "pullback", own.parent_path() / PULLBACK_HELPERS_FROM_COMMAND}) {
    if (!folder.empty() && access((place / name).c_str(), X_OK) == 0) return place / name;
  }
  return {};
}

}  // namespace pullback::platform
