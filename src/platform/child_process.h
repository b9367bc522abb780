#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace pullback::platform {

/// A program whose output is read as it comes. No shell is involved. It is killed if it outlasts
/// this object.
class ChildProcess {
 public:
  /// `command[0]` is looked for on the PATH, unless it has a slash.
  explicit ChildProcess(std::vector<std::string> command);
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

}  // namespace pullback::platform
