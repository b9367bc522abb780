#include "platform/cgroup.h"

#include <algorithm>
#include <climits>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

namespace pullback::platform {
namespace {

namespace fs = std::filesystem;
using std::int64_t;

bool lists(const std::string& names, const std::string& name) {
  return (',' + names + ',').find(',' + name + ',') != std::string::npos;
}

/// A path of `mountinfo`, which writes spaces and backslashes as three octal digits.
fs::path unescaped(std::string text) {
  for (size_t at = 0; (at = text.find('\\', at)) != std::string::npos; ++at) {
    text.replace(at, 4, 1, static_cast<char>(std::strtol(text.substr(at + 1, 3).c_str(), {}, 8)));
  }
  return text;
}

/// This process's cgroup in the hierarchy that has `controller`. That of version 2 names none.
fs::path own_cgroup(const fs::path& root, const std::string& controller) {
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string number, controllers, path; std::getline(file, number, ':') &&
                                              std::getline(file, controllers, ':') &&
                                              std::getline(file, path);) {
    if (lists(controllers, controller)) return path;
  }
  return {};
}

/// The folders that may limit this process by `controller`: its cgroup's, and those above it.
std::vector<fs::path> folders_for(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    // ID PARENT DEVICE SUBTREE MOUNT_POINT OPTIONS [TAG...] - TYPE SOURCE CONTROLLERS
    std::istringstream fields(line);
    std::string skipped, subtree, mount_point, type, controllers;
    fields >> skipped >> skipped >> skipped >> subtree >> mount_point;
    while (fields >> skipped && skipped != "-") {
    }
    fields >> type >> skipped >> controllers;
    const bool unified = type == "cgroup2";
    if (!unified && !(type == "cgroup" && lists(controllers, controller))) continue;
    folders.push_back(root / unescaped(mount_point).relative_path());
    // A container mounts only its own part of the hierarchy.
    const fs::path below =
        own_cgroup(root, unified ? "" : controller).lexically_relative(unescaped(subtree));
    for (const fs::path& name : below) {
      if (name == "..") break;
      folders.push_back(folders.back() / name);
    }
  }
  return folders;
}

template <class T>
void tighten(std::optional<T>& limit, T found) {
  limit = std::min(limit.value_or(found), found);
}

}  // namespace

CgroupLimits cgroup_limits(const fs::path& root) {
  // Version 2 writes "max" for no limit. Version 1 writes a quota of -1, and a huge size.
  CgroupLimits limits;
  for (const fs::path& folder : folders_for(root, "cpu")) {
    int64_t quota = 0;
    int64_t period = 0;
    if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
      std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
      std::ifstream(folder / "cpu.cfs_period_us") >> period;
    }
    if (quota <= 0 || period <= 0) continue;
    tighten(limits.cores, static_cast<int>(std::min<int64_t>((quota - 1) / period + 1, INT_MAX)));
  }
  for (const fs::path& folder : folders_for(root, "memory")) {
    for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
      if (int64_t bytes = 0; std::ifstream(folder / name) >> bytes) tighten(limits.memory, bytes);
    }
  }
  return limits;
}

}  // namespace pullback::platform
