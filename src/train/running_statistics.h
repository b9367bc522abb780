#pragma once

#include <span>
#include <vector>

#include "analysis/training_layers.h"
#include "train/peer_group.h"

namespace pullback::train {

/// The running means and variances of the batch norms that train. Each step moves them once, by
/// the statistics of its whole batch, but they change only with the next update of the weights.
class RunningStatistics {
 public:
  RunningStatistics() = default;
  RunningStatistics(ir::Module& module, std::vector<analysis::BatchNormLayer> norms);

  /// Where the graph stores them.
  [[nodiscard]] const ir::Values& values() const { return values_; }

  /// A step that is begun and not ended leaves nothing behind.
  void begin_step();
  /// Adds the sums from one run of the step, which are the last of its `results`.
  void add(std::span<const Datum> results);
  void end_step();
  /// Drops the steps since the last update.
  void discard() { steps_.clear(); }
  /// What `values` become through the steps since the last update, on all peers. It drops those.
  [[nodiscard]] std::vector<Array> take_update(PeerGroup& peers);

 private:
  ir::Module* module_ = nullptr;
  std::vector<analysis::BatchNormLayer> norms_;
  ir::Values values_;
  int64_t channels_ = 0;
  /// The sums of all norms, end to end.
  Array step_;
  std::vector<Array> steps_;
};

}  // namespace pullback::train
