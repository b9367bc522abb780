#include "process.h"

#include <dlfcn.h>

#include <csignal>
#include <cstdlib>

#include "mpi/plugin.h"
#include "output.h"
#include "tensor/fail.h"

namespace pullback::cli {
namespace {

volatile std::sig_atomic_t caught = 0;
const MpiPlugin* job = nullptr;

}  // namespace

void catch_signals() {
  struct sigaction action {};
  action.sa_handler = [](int number) { caught = number; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
}

int caught_signal() { return caught; }

int launched_processes() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}) {
    if (const char* count = std::getenv(name)) return std::atoi(count);
  }
  return 1;
}

Peers join_job() {
  if (launched_processes() <= 1) return {};
  // MPI's own plugins look for its symbols among the global ones.
  void* library = dlopen("libpullback_mpi.so", RTLD_NOW | RTLD_GLOBAL);
  if (library == nullptr) {
    fail(
        "this build has no MPI, so each process would train alone; build it with libopenmpi-dev "
        "installed, or run it without mpirun ({})",
        dlerror());
  }
  job = static_cast<const MpiPlugin*>(dlsym(library, "kPullbackMpi"));
  Peers peers{.sum = [](void* data, int64_t size, DType dtype) {
    job->sum(data, static_cast<int>(size), item_size(dtype));
  }};
  job->start(&peers.rank, &peers.count);
  if (peers.count != launched_processes()) fail("mpirun belongs to another MPI than this build");
  if (peers.rank != 0) silence();
  return peers;
}

void leave_job(int status) {
  if (job != nullptr) status == 0 ? job->finish() : job->abort(status);
}

}  // namespace pullback::cli
