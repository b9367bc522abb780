#pragma once

#include <optional>
#include <vector>

#include "analysis/axis_trace.h"
#include "runtime/runner.h"

namespace pullback::analysis {

/// Runs a model on made-up numbers, to learn what its graph does not show.
class TrialRun {
 public:
  /// Axes that the inputs leave open get `open_length`. Each input starts as all ones.
  /// There are no feeds if they would be huge.
  TrialRun(const Computation& needed, int64_t open_length);

  /// Random numbers that suit an input. Integers are 0 or 1, which any table of tokens has.
  [[nodiscard]] static Array random_like(const Array& array, std::uint64_t seed);

  /// The results as f64; undefined where one holds no numbers. Nothing if the model refuses the
  /// feeds, or if running it would be noticed, as an assignment or a call of the user's code is.
  std::optional<std::vector<Array>> run(std::uint64_t seed = 0);

  std::vector<runtime::Feed> feeds;

 private:
  ir::Values results_;
  std::optional<runtime::Runner> runner_;
};

}  // namespace pullback::analysis
