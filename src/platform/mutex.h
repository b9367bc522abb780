// Locks that a forked child can still take. The child has only the thread that forked, so a plain
// mutex that another thread held would stay locked for good.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

namespace pullback::platform {

/// A fork waits until no other thread holds any of these, so the child finds what they guard whole.
///
/// Its holder must therefore not run a user's code, take a `TurnMutex`, or wait for a thread that
/// has yet to take a `Mutex`.
class Mutex {
 public:
  void lock();
  bool try_lock();
  void unlock();

 private:
  std::mutex mutex_;
};

/// For long work that threads do in turn, and that may run a user's code. Its holder may lock it
/// again. A fork does not wait for it; in the child, a turn that another thread had is over.
class TurnMutex {
 public:
  void lock();
  bool try_lock();
  void unlock();

  /// Whether a fork cut another thread's turn short, and nobody has locked it since.
  [[nodiscard]] bool abandoned() const;

 private:
  std::atomic<std::uint32_t> holder_ = 0;  ///< A thread's number, or 0.
  int depth_ = 0;
};

}  // namespace pullback::platform
