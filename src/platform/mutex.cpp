#include "platform/mutex.h"

#include <pthread.h>

#include <array>
#include <chrono>
#include <thread>

namespace pullback::platform {
namespace {

/// A count of threads that hold a `Mutex`. There are several, so that threads share no cache line.
struct alignas(64) Holders {
  std::atomic<int> count = 0;
};

constinit std::array<Holders, 64> holders;
constinit std::atomic<int> forks_waiting = 0;
constinit std::atomic<std::uint32_t> threads_numbered = 0;
// Of the threads numbered before this process was forked, only the one that forked exists.
constinit std::uint32_t numbered_before_fork = 0;
constinit std::uint32_t forking_thread = 0;

struct Thread {
  std::uint32_t number = 0;
  int mutexes = 0;

  [[nodiscard]] std::atomic<int>& count() const { return holders[number % holders.size()].count; }
};

Thread& this_thread() {
  constinit thread_local Thread thread;
  if (thread.number == 0) thread.number = ++threads_numbered;
  return thread;
}

bool exists(std::uint32_t thread) {
  return thread != 0 && (thread > numbered_before_fork || thread == forking_thread);
}

void hold_off_forks() {
  Thread& thread = this_thread();
  if (thread.mutexes++ > 0) return;
  // A fork that waits goes first, or busy threads could keep it waiting for ever.
  for (++thread.count(); forks_waiting != 0; ++thread.count()) {
    --thread.count();
    while (const int waiting = forks_waiting) forks_waiting.wait(waiting);
  }
}

void allow_forks() {
  Thread& thread = this_thread();
  if (--thread.mutexes == 0) --thread.count();
}

/// What the calling thread adds to `entry`. It may fork in a signal handler, with a mutex held.
int own_share(const Holders& entry) {
  const Thread& thread = this_thread();
  return thread.mutexes > 0 && &thread.count() == &entry.count ? 1 : 0;
}

void before_fork() {
  ++forks_waiting;
  for (const Holders& entry : holders) {
    while (entry.count > own_share(entry)) {
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  }
}

void in_parent() {
  --forks_waiting;
  forks_waiting.notify_all();
}

void in_child() {
  for (Holders& entry : holders) entry.count = own_share(entry);
  forks_waiting = 0;
  forking_thread = this_thread().number;
  numbered_before_fork = threads_numbered;
}

[[maybe_unused]] const int kRegistered = pthread_atfork(before_fork, in_parent, in_child);

}  // namespace

void Mutex::lock() {
  hold_off_forks();
  mutex_.lock();
}

bool Mutex::try_lock() {
  hold_off_forks();
  if (mutex_.try_lock()) return true;
  allow_forks();
  return false;
}

void Mutex::unlock() {
  mutex_.unlock();
  allow_forks();
}

void TurnMutex::lock() {
  while (!try_lock()) {
    if (const std::uint32_t holder = holder_; exists(holder)) holder_.wait(holder);
  }
}

bool TurnMutex::try_lock() {
  const std::uint32_t self = this_thread().number;
  std::uint32_t holder = holder_;
  if (holder != self) {
    if (exists(holder) || !holder_.compare_exchange_strong(holder, self)) return false;
    depth_ = 0;
  }
  ++depth_;
  return true;
}

void TurnMutex::unlock() {
  if (--depth_ > 0) return;
  holder_ = 0;
  holder_.notify_all();
}

bool TurnMutex::abandoned() const {
  const std::uint32_t holder = holder_;
  return holder != 0 && !exists(holder);
}

}  // namespace pullback::platform
