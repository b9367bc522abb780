#include "process.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <optional>

#include "mpi/plugin.h"
#include "output.h"

namespace pullback::cli {
namespace {

volatile std::sig_atomic_t caught = 0;
const MpiPlugin* job = nullptr;

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... arguments) {
  throw Error(fmt::format(format, std::forward<Args>(arguments)...));
}

std::optional<long> number_in(const char* variable) {
  const char* text = std::getenv(variable);
  return text != nullptr && *text != 0 ? std::optional(std::atol(text)) : std::nullopt;
}

/// Whether PMI's launcher can be reached. A program that is started by one of its processes
/// inherits the variables, but seldom the socket.
bool has_pmi() {
  struct stat status {};
  const std::optional<long> descriptor = number_in("PMI_FD");
  return number_in("PMI_PORT") ||
         (descriptor && fstat(static_cast<int>(*descriptor), &status) == 0 &&
          S_ISSOCK(status.st_mode));
}

/// Whether this was typed into the shell of `srun --pty`. That shell has the variables of a whole
/// step, and so have the tasks of an `srun` that it starts, but those have no terminal.
bool is_typed_into_srun_shell() {
  if (!number_in("SLURM_PTY_PORT") || number_in("SLURM_TASK_PID") == getpid()) return false;
  const int terminal = open("/dev/tty", O_RDONLY | O_CLOEXEC | O_NOCTTY);
  return terminal >= 0 && close(terminal) == 0;
}

/// What the environment says of the processes that were started together with this one.
struct Launch {
  bool is_real = false;  ///< Otherwise the variables were only inherited, if there are any.
  bool has_mpi = false;  ///< Whether the launcher offers MPI a way to find the others.
  const char* variable;  ///< The one that gives `size`.
  std::optional<long> size;
};

Launch find_launch() {
  const auto launch = [](bool is_real, bool has_mpi, const char* variable) {
    return Launch{is_real, has_mpi, variable, number_in(variable)};
  };
  // PMIx gives a rank and no size. Open MPI's mpirun uses it, and may itself run within a step.
  const bool pmix = number_in("PMIX_RANK").has_value();
  if (pmix && number_in("OMPI_COMM_WORLD_SIZE")) return launch(true, true, "OMPI_COMM_WORLD_SIZE");
  // A batch script has SLURM_NTASKS as well, but only the tasks of `srun` have this.
  const char* const tasks = "SLURM_STEP_NUM_TASKS";
  if (is_typed_into_srun_shell()) return launch(false, false, tasks);
  if (has_pmi()) return launch(true, true, "PMI_SIZE");
  if (pmix || number_in(tasks) > 1) return launch(true, pmix, tasks);
  return launch(false, false, number_in("PMI_SIZE") ? "PMI_SIZE" : "OMPI_COMM_WORLD_SIZE");
}

}  // namespace

bool should_stop() {
  [[maybe_unused]] static const bool kCatching = [] {
    struct sigaction action {};
    action.sa_handler = [](int number) { caught = number; };
    action.sa_flags = SA_RESETHAND | SA_RESTART;
    return sigaction(SIGINT, &action, nullptr) == 0 && sigaction(SIGTERM, &action, nullptr) == 0;
  }();
  return caught != 0;
}

int caught_signal() { return caught; }

Peers join_job() {
  const Launch launch = find_launch();
  if (launch.size && *launch.size <= 1) return {};
  if (!launch.is_real) {
    if (launch.size) {
      note(fmt::format("{} is {}, but no launcher started this process, so it trains alone",
                       launch.variable, *launch.size));
    }
    return {};
  }
  if (!launch.has_mpi) {
    fail(
        "srun started {} tasks without MPI, so each would train alone; give it --mpi=pmix, or "
        "unset {} if that is meant",
        *launch.size, launch.variable);
  }
  // MPI's own plugins look for its symbols among the global ones.
  void* library = dlopen("libpullback_mpi.so", RTLD_NOW | RTLD_GLOBAL);
  if (library == nullptr) {
    fail(
        "this build has no MPI, so each process would train alone; build it with libopenmpi-dev "
        "installed, or run it without mpirun or srun ({})",
        dlerror());
  }
  job = static_cast<const MpiPlugin*>(dlsym(library, "kPullbackMpi"));
  Peers peers{.sum = [](void* data, int64_t size, DType dtype) {
    job->sum(data, static_cast<int>(size), item_size(dtype));
  }};
  job->start(&peers.rank, &peers.count);
  if (peers.count != launch.size.value_or(peers.count) || number_in("PMIX_RANK") >= peers.count) {
    fail(
        "MPI finds only {} of the job's processes; the launcher belongs to another MPI than this "
        "build, or srun needs another --mpi",
        peers.count);
  }
  if (peers.count == 1) note("MPI finds no other process in the job, so this one trains alone");
  if (peers.rank != 0) silence();
  return peers;
}

void leave_job(int status) {
  if (job != nullptr) status == 0 ? job->finish() : job->abort(status);
}

}  // namespace pullback::cli
