#pragma once

#include <functional>

#include "arguments.h"

namespace pullback::python {

/// Holds the GIL while it lasts. Once Python has begun to exit, a daemon thread that asks for the
/// GIL waits here for the process to end.
class HoldGil {
  struct Admission {
    Admission();
  };

  Admission admission_;
  nb::gil_scoped_acquire acquired_;
};

/// Calls `work`, which must not touch Python, while other threads run.
template <class Work>
auto without_gil(Work work) {
  const nb::gil_scoped_release unlocked;
  return work();
}

/// Has Python tell `HoldGil` which thread is the one that exits.
void watch_for_exit();

/// A Python function that any thread may call, with or without the GIL.
template <class Result, class... Args>
std::function<Result(Args...)> with_gil(std::function<Result(Args...)> function) {
  return [function = std::move(function)](Args... arguments) {
    const HoldGil held;
    return function(std::move(arguments)...);
  };
}

}  // namespace pullback::python
