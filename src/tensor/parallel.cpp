#include "tensor/parallel.h"

#include <omp.h>
#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <exception>
#include <fstream>
#include <mutex>

#include "tensor/fail.h"

namespace pullback {
namespace {

thread_local int limit = 0;

/// The cgroup's CPU quota in whole cores, or 0 if there is none.
int quota_cores() {
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (!(std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period)) {
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? static_cast<int>((quota + period - 1) / period) : 0;
}

/// A forked child would wait for ever on the pool's threads, which it does not have.
void stop_pool_before_forks() {
  static const int registered =
      pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);
  static_cast<void>(registered);
}

}  // namespace

int available_cores() {
  static const int cores = [] {
    cpu_set_t set;
    const int allowed = sched_getaffinity(0, sizeof(set), &set) == 0 ? CPU_COUNT(&set) : 1;
    const int quota = quota_cores();
    return quota > 0 ? std::min(allowed, quota) : allowed;
  }();
  return cores;
}

int thread_count() { return limit > 0 ? limit : available_cores(); }

ThreadLimit::ThreadLimit(int threads) : previous_(limit) {
  constexpr int kMost = 1024;
  if (threads < 0 || threads > kMost) fail("threads must be from 0 to {}, not {}", kMost, threads);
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
  stop_pool_before_forks();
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

}  // namespace pullback
