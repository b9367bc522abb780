#pragma once

#include <atomic>

namespace pullback::platform {

/// What the lambda `make` returns, made at the first call and never destroyed.
///
/// A local static would do, but for a fork: one that comes while another thread initialises the
/// static leaves the child waiting for that thread. Here nobody waits. Threads that race each make
/// a value, and all but the first discard theirs.
template <class Make>
auto& once(const Make& make) {
  using Value = decltype(make());
  static constinit std::atomic<Value*> instance = nullptr;
  Value* known = instance.load(std::memory_order_acquire);
  if (known != nullptr) return *known;
  auto* made = new Value(make());
  if (instance.compare_exchange_strong(known, made)) return *made;
  delete made;
  return *known;
}

}  // namespace pullback::platform
