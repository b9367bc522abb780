#include "tensor/parallel.h"

#include <omp.h>

#include <algorithm>
#include <cstdlib>
#include <exception>
#include <mutex>

#include "platform/cgroup.h"
#include "platform/once.h"
#include "platform/system.h"
#include "tensor/fail.h"

namespace pullback {
namespace {

constexpr int kMostThreads = 1024;

thread_local int limit = 0;

/// A forked child would wait for ever on the pool's threads, which it does not have.
[[maybe_unused]] const bool kStopsPoolBeforeForks =
    platform::call_before_forks([] { omp_pause_resource_all(omp_pause_soft); });

int default_threads() {
  // `omp_get_max_threads` would also follow what other libraries in the process have set.
  const char* variable = std::getenv("OMP_NUM_THREADS");
  const int64_t wanted = variable != nullptr ? std::strtoll(variable, nullptr, 10) : 0;
  if (wanted > 0) return static_cast<int>(std::min<int64_t>(wanted, kMostThreads));
  // Under OMP_PROC_BIND this thread's own affinity is already down to one core.
  const int cores = omp_get_num_procs();
  return std::min(cores, platform::cgroup_limits().cores.value_or(cores));
}

// Clang registers the caller with OpenMP on entry to this function, which a serial loop can spare.
[[gnu::noinline]] void run_on_pool(int workers, std::int64_t count,
                                   FunctionRef<void(const Share&)> body) {
  std::exception_ptr error;
  std::mutex error_mutex;
  // The team keeps one size, since libgomp ends the threads that a smaller team leaves out.
#pragma omp parallel num_threads(std::max(workers, thread_count()))
  {
    const ThreadLimit serial(1);
    for (int worker = omp_get_thread_num(); worker < workers; worker += omp_get_num_threads()) {
      const Share share{count * worker / workers, count * (worker + 1) / workers, worker};
      try {
        if (share.begin < share.end) body(share);
      } catch (...) {
        const std::lock_guard lock(error_mutex);
        error = std::current_exception();
      }
    }
  }
  if (error) std::rethrow_exception(error);
}

}  // namespace

int available_cores() {
  return platform::once([] { return default_threads(); });
}

int thread_count() { return limit > 0 ? limit : available_cores(); }

ThreadLimit::ThreadLimit(int threads) : previous_(limit) {
  if (threads < 0 || threads > kMostThreads) {
    fail("threads must be from 0 to {}, not {}", kMostThreads, threads);
  }
  limit = threads;
}

ThreadLimit::~ThreadLimit() { limit = previous_; }

int workers_for(std::int64_t count, std::int64_t cycles) {
  // Waking a worker and moving data to its cache costs a few thousand cycles.
  constexpr double kWorthwhile = 12000;
  const double worth = static_cast<double>(count) * static_cast<double>(cycles) / kWorthwhile;
  if (worth < 2) return 1;
  return static_cast<int>(
      std::min({worth, static_cast<double>(count), static_cast<double>(thread_count())}));
}

void parallel(int workers, std::int64_t count, FunctionRef<void(const Share&)> body) {
  if (count <= 0) return;
  if (workers <= 1) {
    body({0, count, 0});
    return;
  }
  run_on_pool(workers, count, body);
}

}  // namespace pullback
