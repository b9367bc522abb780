#include "platform/cgroup.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <map>

namespace pullback::platform {
namespace {

namespace fs = std::filesystem;

struct Machine {
  std::string name;
  std::map<std::string, std::string> files;
  std::optional<int> cores;
  std::optional<std::int64_t> memory;
};

const std::string kOthers = "22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n";
const std::string kUnified =
    kOthers + "30 22 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 none rw\n";
const std::string kSeparate =
    kOthers +
    "31 22 0:27 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
    "32 22 0:28 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
    "33 22 0:29 / /sys/fs/cgroup/cpu,cpuacct rw shared:9 master:2 - cgroup cgroup rw,cpu,cpuacct\n"
    "34 22 0:30 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n";

const Machine kMachines[] = {
    {"without proc", {}, {}, {}},
    {"a service, with the tightest limits at different levels",
     {{"proc/self/mountinfo", kUnified},
      {"proc/self/cgroup", "0::/system.slice/a:b.service/main\n"},
      {"sys/fs/cgroup/system.slice/cpu.max", "250000 100000\n"},
      {"sys/fs/cgroup/system.slice/memory.max", "9000\n"},
      {"sys/fs/cgroup/system.slice/a:b.service/cpu.max", "800000 100000\n"},
      {"sys/fs/cgroup/system.slice/a:b.service/memory.max", "5000\n"},
      {"sys/fs/cgroup/system.slice/a:b.service/main/cpu.max", "max 100000\n"},
      {"sys/fs/cgroup/system.slice/a:b.service/main/memory.max", "max\n"},
      {"sys/fs/cgroup/user.slice/memory.max", "1\n"}},
     3,
     5000},
    {"no limits",
     {{"proc/self/mountinfo", kUnified},
      {"proc/self/cgroup", "0::/a\n"},
      {"sys/fs/cgroup/a/cpu.max", "max 100000\n"},
      {"sys/fs/cgroup/a/memory.max", "max\n"}},
     {},
     {}},
    {"a container with a namespace",
     {{"proc/self/mountinfo", kUnified},
      {"proc/self/cgroup", "0::/\n"},
      {"sys/fs/cgroup/cpu.max", "5000 100000\n"},
      {"sys/fs/cgroup/memory.max", "7000\n"}},
     1,
     7000},
    {"a Slurm job in version 1",
     {{"proc/self/mountinfo", kSeparate},
      {"proc/self/cgroup",
       "5:cpuset:/other\n4:memory:/slurm/job_7/step_0\n3:cpu,cpuacct:/slurm/job_7\n0::/\n"},
      {"sys/fs/cgroup/cpu,cpuacct/slurm/cpu.cfs_quota_us", "200000\n"},
      {"sys/fs/cgroup/cpu,cpuacct/slurm/cpu.cfs_period_us", "100000\n"},
      {"sys/fs/cgroup/cpu,cpuacct/slurm/job_7/cpu.cfs_quota_us", "-1\n"},
      {"sys/fs/cgroup/cpu,cpuacct/slurm/job_7/cpu.cfs_period_us", "100000\n"},
      {"sys/fs/cgroup/memory/slurm/job_7/memory.limit_in_bytes", "4096\n"},
      {"sys/fs/cgroup/memory/slurm/job_7/step_0/memory.limit_in_bytes", "9223372036854771712\n"}},
     2,
     4096},
    {"a container that mounts its own subtree, in an odd place",
     {{"proc/self/mountinfo", "40 22 0:30 /docker/1f /c\\040groups rw - cgroup cgroup rw,memory\n"},
      {"proc/self/cgroup", "4:memory:/docker/1f/worker\n"},
      {"c groups/memory.limit_in_bytes", "8000\n"},
      {"c groups/worker/memory.limit_in_bytes", "6000\n"},
      {"c groups/docker/memory.limit_in_bytes", "1\n"}},
     {},
     6000},
    {"a cgroup outside the mount",
     {{"proc/self/mountinfo", kUnified},
      {"proc/self/cgroup", "0::/../a\n"},
      {"sys/fs/cgroup/memory.max", "3000\n"},
      {"sys/fs/memory.max", "1\n"}},
     {},
     3000},
};

TEST(Cgroups, TheTightestLimitAboveTheProcessCounts) {
  const fs::path root = fs::path(testing::TempDir()) / ("cgroups" + std::to_string(getpid()));
  for (const Machine& machine : kMachines) {
    for (const auto& [name, text] : machine.files) {
      fs::create_directories((root / name).parent_path());
      std::ofstream(root / name) << text;
    }
    const CgroupLimits limits = cgroup_limits(root);
    EXPECT_EQ(limits.cores, machine.cores) << machine.name;
    EXPECT_EQ(limits.memory, machine.memory) << machine.name;
    fs::remove_all(root);
  }
}

}  // namespace
}  // namespace pullback::platform
