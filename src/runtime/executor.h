#pragma once

#include <optional>

#include "graph/kernel.h"
#include "runtime/constants.h"
#include "runtime/plan.h"
#include "runtime/runner.h"

namespace pullback::runtime {

/// Runs one plan, for one caller at a time. It keeps what makes the next run cheap.
class Executor {
 public:
  explicit Executor(const Plan& plan);

  /// Takes the weights as they are now. False if the plan is for other values of them.
  bool bind(const ir::Module& graph, ConstantPool& pool);
  /// The memory that the plan's constants hold, other than mapped files.
  [[nodiscard]] int64_t constant_bytes() const { return constant_bytes_; }

  struct Settings {
    ir::Environment environment;
    Allocator* results;  ///< Where fetched values are best made.
    double time_limit;
    const RunOptions& options;
  };

  /// Where the feed for parameter `i` goes.
  Datum& parameter(size_t i) { return slots_[plan_.main.parameters[i]]; }
  /// Runs the plan. The results last until `clear`.
  std::span<Datum> run(Settings& settings);
  /// Drops the results; after a failure, every value.
  void clear(bool failed) noexcept;

 private:
  struct Site {
    std::optional<ir::Invocation> invocation;
    std::vector<Datum> operands;
    /// The step's results can be handed over as they are.
    bool delivers = false;
    /// It is known to be over in microseconds.
    bool brief = false;
  };

  void run_with_device();
  void gather(const std::vector<StepInput>& operands, Datum* into);
  void run(const PlanBlock& block, Datum* results);
  void run_kernel(const PlanStep& step);
  void run_profiled(const PlanStep& step);
  void run_branch(const PlanStep& step);
  void run_loop(const PlanStep& step);
  void wait() const;
  void watch_clock(bool brief);
  void look_at_clock();

  const Plan& plan_;
  std::vector<Datum> slots_;
  std::vector<Site> sites_;
  std::vector<Datum> results_;

  Constants constants_;
  int64_t constant_bytes_ = 0;
  std::vector<const ir::Slot*> frozen_;
  /// The versions of `frozen_` from which `constants_` were made; absent before the first time.
  std::optional<std::vector<std::uint64_t>> versions_;
  std::uint64_t epoch_ = 0;

  Settings* settings_ = nullptr;
  bool watched_ = false;
  unsigned ticks_ = 0;
  double started_ = 0;
  double polled_ = 0;
};

}  // namespace pullback::runtime
