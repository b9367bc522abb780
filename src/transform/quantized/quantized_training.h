#pragma once

#include <memory>

#include "pullback/data.h"
#include "pullback/graph.h"

namespace pullback::transform {

/// Trains a quantised graph by way of its float twin, and gives it back with new levels and scales.
class QuantizedTraining {
 public:
  struct Options {
    Tensors outputs;     ///< What the losses read.
    Tensors parameters;  ///< Stored floats and stored levels.
    /// With a rank, quantised matrices get LoRA, and other quantised weights stay as they are.
    std::int64_t rank = 0;
    std::optional<double> alpha = {};
    std::uint64_t seed = 0;
  };

  /// Whether anything behind the graph's outputs is quantised in a way that can be trained.
  static bool applies_to(const Graph& graph);

  /// `graph` itself never changes.
  QuantizedTraining(const Graph& graph, const Options& options);

  /// The graph to train, in which every value keeps its name.
  [[nodiscard]] Graph twin() const;
  /// The twin's values for those of the options: its outputs, and its masters and plain floats.
  [[nodiscard]] Tensors outputs() const;
  [[nodiscard]] Tensors parameters() const;
  /// The thin matrices beside quantised weights.
  [[nodiscard]] Tensors thin_matrices() const;
  /// How many quantised weights have a master.
  [[nodiscard]] std::int64_t master_count() const;

  /// A copy of the quantised graph with what the twin has learned. It depends on nothing but the
  /// twin's weights and `examples`, of which a sample shows what the activations need.
  Graph quantized(const Dataset& examples, std::int64_t batch_size, int threads);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace pullback::transform
