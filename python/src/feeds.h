#pragma once

#include <vector>

#include "arguments.h"
#include "runtime/runner.h"

// What runs and training steps share.
namespace pullback::python {

/// The value of `module` that a name or a tensor stands for.
const ir::Value* value_for(ir::Module& module, nb::handle key);

/// A dict of feeds, seen without copies for as long as this object lasts.
class BorrowedFeeds {
 public:
  /// Only a run can take arrays that lie on a GPU; for anything else they must come to the host.
  enum Places : std::uint8_t { kHost, kAnyDevice };

  BorrowedFeeds(ir::Module& module, nb::handle dict, Places places = kHost);

  /// `object` as data for a value of `type`. Python's own integers serve for floats too.
  Datum borrow(nb::handle object, const ir::Type& type);

  /// `feeds` as the public functions take them.
  [[nodiscard]] Feeds wrapped() const;

  [[nodiscard]] bool has_device_arrays() const { return !on_device_.empty(); }
  /// Returns once no GPU reads them any more, so that their owners may change or free them.
  void wait_for_devices() const;

  std::vector<runtime::Feed> feeds;

 private:
  Array borrow_one(nb::handle object, DType dtype);

  Places places_;
  std::vector<Array> on_device_;
  std::vector<nb::object> kept_;  ///< The objects that `feeds` point into.
};

/// A profile as Python gets it.
nb::list to_dicts(const std::vector<StepProfile>& steps);

/// Options with which Python's signal handlers run, so that Ctrl-C stops a run.
const runtime::RunOptions& interruptible();

}  // namespace pullback::python
