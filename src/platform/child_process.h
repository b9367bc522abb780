#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace pullback::platform {

/// A program whose output is read as it comes. No shell is involved. It is killed if it outlasts
/// this object.
class ChildProcess {
 public:
  /// `command[0]` is looked for on the PATH, unless it has a slash. Its standard input is this
  /// process's, or else a file in memory that holds `input`.
  explicit ChildProcess(std::vector<std::string> command,
                        std::optional<std::string_view> input = {});
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  [[nodiscard]] bool started() const { return started_; }
  /// Appends some of its standard output to `text`, and returns how many bytes: 0 at the end.
  size_t read(std::string& text);
  /// Waits for its end, and says whether it succeeded. `errors` gets the end of its standard error.
  bool wait(std::string& errors);

 private:
  int id_ = 0;
  bool started_ = false;
  int output_ = -1;
  /// A file in memory, which unlike a pipe never makes the program wait.
  int errors_ = -1;
};

/// The folder that this library was loaded from.
std::filesystem::path library_folder();

/// A program that was built or installed with this library; empty if there is none.
std::filesystem::path helper_program(const std::string& name);

}  // namespace pullback::platform
