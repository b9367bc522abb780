#pragma once

#include <cstdint>

#include "tensor/function_ref.h"

namespace pullback {

/// `OMP_NUM_THREADS`, or else the cores that affinity and the cgroups allow.
int available_cores();

/// The threads that the calling thread's kernels may use: 1 inside a parallel loop.
int thread_count();

/// Sets `thread_count` until it is destroyed. 0 means `available_cores`.
class ThreadLimit {
 public:
  explicit ThreadLimit(int threads);
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;
  ~ThreadLimit();

 private:
  int previous_;
};

/// A range of a parallel loop, and which of its workers has it.
struct Share {
  std::int64_t begin;
  std::int64_t end;
  int worker;
};

/// The workers worth waking for `count` items that each take about `cycles`.
int workers_for(std::int64_t count, std::int64_t cycles);

/// Gives each worker an even, fixed share of [0, count), so results depend on the number of workers
/// alone. An exception from `body` is rethrown.
void parallel(int workers, std::int64_t count, FunctionRef<void(const Share&)> body);

/// `parallel` with `workers_for(count, cycles)`.
inline void parallel_for(std::int64_t count, std::int64_t cycles,
                         FunctionRef<void(const Share&)> body) {
  parallel(workers_for(count, cycles), count, body);
}

}  // namespace pullback
