#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graph/module.h"
#include "pullback/profile.h"
#include "pullback/session.h"

namespace pullback::runtime {

struct Feed {
  const ir::Value* value;
  Datum datum;
};

struct RunOptions {
  /// Called every few hundredths of a second during a long run; it throws to stop the run.
  const std::function<void()>* poll = nullptr;
  /// Gets an entry for each step, or adds to the entries that an earlier run of the plan made.
  std::vector<StepProfile>* profile = nullptr;
  /// Makes this run's random draws follow from it alone, whatever ran before.
  std::optional<std::uint64_t> seed = {};
  /// Has `run` leave its arrays of numbers on the device, if any. That may still be writing them.
  bool keeps_on_device = false;
};

/// What stands behind a `Session`: it checks feeds, finds or builds a plan, and runs it.
class Runner {
 public:
  /// `changing` lists stored values that will be written between runs, as a trainer's parameters
  /// are. Plans read them afresh each time, and neither fold nor pack them.
  Runner(std::shared_ptr<ir::Module> module, const SessionOptions& options,
         const ir::Values& changing = {});
  ~Runner();

  [[nodiscard]] ir::Module& module() const;

  /// Returns row-major results that belong to the caller. Feeds are consumed but never written.
  std::vector<Datum> run(std::span<Feed> feeds, std::span<const ir::Value* const> fetches,
                         const RunOptions& options = {});

  /// Lends the results to `use` as they lie in the arena, with any strides and on any device; no
  /// reference to them may outlive the call. By then the run pins none of the `changing` weights,
  /// the session's thread limit still holds, and the run has taken the module's `writer_mutex` if
  /// `writes` is set.
  void run_in_place(std::span<Feed> feeds, std::span<const ir::Value* const> fetches, bool writes,
                    FunctionRef<void(std::span<Datum>)> use, const RunOptions& options = {});

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace pullback::runtime
