#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "platform/staging.h"

namespace pullback::train {

/// Where one run keeps its checkpoints.
class CheckpointFolder {
 public:
  /// A `writer` makes the folder, and has it to itself until it is destroyed or its process dies.
  CheckpointFolder(std::filesystem::path path, bool writer);

  /// Fails as a run that starts now would: if the folder cannot be written or is in use, or
  /// without `resume`, if it holds checkpoints.
  static void check(const std::filesystem::path& path, bool resume);

  /// Oldest first.
  [[nodiscard]] std::vector<std::filesystem::path> files() const;
  /// Fails if the folder holds the checkpoints of an earlier run.
  void expect_none() const;
  [[nodiscard]] std::filesystem::path path_for(int64_t epoch, int64_t step) const;
  /// Removes what is older than `newest`, but for enough to leave `kept`, unless that is 0.
  void prune(const std::filesystem::path& newest, size_t kept) const;

 private:
  std::filesystem::path path_;
  std::optional<platform::FileLock> lock_;
};

}  // namespace pullback::train
