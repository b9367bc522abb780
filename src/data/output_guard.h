#pragma once

#include <filesystem>
#include <vector>

namespace pullback::data {

/// Checks, before the work of a run starts, that each of its outputs can be written, and that none
/// would replace what the run reads or what it writes besides. Links of either kind are seen
/// through.
class OutputGuard {
 public:
  /// Adds files or folders of data. Paths that are empty or lead nowhere count for nothing.
  void protect(const std::vector<std::filesystem::path>& inputs);

  /// For an output that is one file. An empty path stands for no output.
  void claim(const std::filesystem::path& output);
  /// For an output that may be a folder, and that may replace `files`. The caller checks that it
  /// can be written.
  void claim(const std::filesystem::path& output, const std::vector<std::filesystem::path>& files);

 private:
  std::vector<std::filesystem::path> inputs_;
  std::vector<std::filesystem::path> outputs_;
};

}  // namespace pullback::data
