#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace pullback::platform {

/// What a container, systemd or Slurm allows this process.
struct CgroupLimits {
  std::optional<int> cores;            ///< The CPU quota, rounded up.
  std::optional<std::int64_t> memory;  ///< In bytes.
};

/// The tightest limits of this process's cgroups and of all above them, in version 1 or 2. `root`
/// is the folder that holds `proc` and the mounts.
CgroupLimits cgroup_limits(const std::filesystem::path& root = "/");

}  // namespace pullback::platform
