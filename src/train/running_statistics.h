#pragma once

#include <deque>
#include <span>
#include <vector>

#include "analysis/training_layers.h"
#include "graph/kernel.h"
#include "train/peer_group.h"

namespace pullback::train {

/// The running means and variances of the batch norms that train. Each step moves them once, by
/// the statistics of its whole batch, but they change only with the next update of the weights.
/// They and the steps' sums stay on the backend's device.
class RunningStatistics {
 public:
  RunningStatistics() = default;
  RunningStatistics(ir::Module& module, std::span<const analysis::BatchNormLayer> norms,
                    const ir::Backend& backend);

  /// Where the graph stores them.
  [[nodiscard]] const ir::Values& values() const { return values_; }

  /// A step that is begun and not ended leaves nothing behind.
  void begin_step();
  /// Adds the sums from one run of the step, which are the last of its `results`.
  void add(std::span<const Datum> results);
  void end_step();
  /// Drops the steps since the last update.
  void discard() { ended_ = 0; }
  /// Adds up those steps over all peers.
  void share(PeerGroup& peers);

  /// The two halves of an update, for a caller that holds the module's `state_mutex`. Only the
  /// first may fail, and it changes no value. The second moves them by the steps, which it drops.
  void make_writable();
  void update();

 private:
  struct Norm {
    Norm(const analysis::BatchNormLayer& layer, const ir::Backend& backend, int64_t first,
         int64_t channels);

    ir::Slot* mean;
    ir::Slot* variance;
    int64_t first;  ///< Where its sums start among those of all norms.
    int64_t channels;
    ir::Attributes attributes;
    ir::Invocation invocation;

    [[nodiscard]] Array sums_in(const Array& step) const {
      return step.view({3, channels}, {channels, 1}, first);
    }
  };

  ir::Module* module_ = nullptr;
  Allocator* allocator_ = nullptr;
  std::deque<Norm> norms_;  ///< They never move, since each refers to its own attributes.
  ir::Values values_;
  int64_t size_ = 0;
  /// For each step, the sums of all norms, end to end. The arrays serve update after update.
  std::vector<Array> steps_;
  size_t ended_ = 0;
};

}  // namespace pullback::train
