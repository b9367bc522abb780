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
  BorrowedFeeds(ir::Module& module, nb::handle dict);

  /// `object` as data for a value of `type`. Python's own integers serve for floats too.
  Datum borrow(nb::handle object, const ir::Type& type);

  /// `feeds` as the public functions take them.
  [[nodiscard]] Feeds wrapped() const;

  std::vector<runtime::Feed> feeds;

 private:
  Array borrow_one(nb::handle object, DType dtype);

  std::vector<nb::object> kept_;  ///< The objects that `feeds` point into.
};

/// A profile as Python gets it.
nb::list to_dicts(const std::vector<StepProfile>& steps);

/// Options with which Python's signal handlers run, so that Ctrl-C stops a run.
const runtime::RunOptions& interruptible();

}  // namespace pullback::python
