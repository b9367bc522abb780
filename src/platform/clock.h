#pragma once

#include <ctime>

namespace pullback::platform {

/// The seconds of `std::chrono::steady_clock` at the system's last tick, so a few thousandths
/// behind. It takes a fraction of that clock's time to read.
inline double coarse_seconds() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

}  // namespace pullback::platform
