#pragma once

#include "pullback/fine_tune.h"
#include "transform/quantized/quantized_training.h"

namespace pullback::tasks {

/// What `fine_tune` does for a quantised graph: it trains a float twin, and measures and saves the
/// quantised graph that follows from that.
class QuantizedRun : public transform::QuantizedTraining {
 public:
  /// `options` must outlive it.
  QuantizedRun(const Graph& graph, const std::vector<Objective>& objectives,
               const FineTuneOptions& options, const Monitor& monitor);

  /// The twin's objectives.
  [[nodiscard]] std::vector<Objective> objectives() const;
  /// The weights of the quantised graph that are trained.
  [[nodiscard]] const Tensors& chosen() const { return chosen_; }
  [[nodiscard]] std::string description() const;

  /// The quantised graph, as of the last `update`.
  [[nodiscard]] const Graph& graph() const { return graph_; }
  void update(const Dataset& training, int64_t batch_size);
  [[nodiscard]] std::vector<Evaluation> evaluate(const Dataset& data, int64_t batch_size) const;

 private:
  QuantizedRun(const Graph& graph, const std::vector<Objective>& objectives,
               const FineTuneOptions& options, const Tensors& chosen);

  const FineTuneOptions& options_;
  Graph graph_;
  std::vector<Objective> objectives_;
  Tensors chosen_;
};

/// An output of integers cannot reach targets outside a range that is fixed. Fails if all lie
/// there, and warns if some do.
void check_output_ranges(const std::vector<Objective>& objectives, const Dataset& training,
                         const Monitor& monitor);

}  // namespace pullback::tasks
