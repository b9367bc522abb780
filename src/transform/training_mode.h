#pragma once

#include <vector>

#include "analysis/training_layers.h"

namespace pullback::transform {

/// Runs a model as its authors trained it: with its dropout, and its batch norms on the statistics
/// of each batch. Only a copy of the loss changes, so all else that runs the graph sees inference.
class TrainingMode {
 public:
  TrainingMode() = default;
  /// For the layers that `scores` are computed with. Fails if there is none of a kind that is asked
  /// for. A norm whose own scale and bias are left out of `parameters` stays frozen, unless all
  /// are.
  TrainingMode(ir::Module& module, const ir::Values& scores, const ir::Values& parameters,
               bool dropout, bool train_norms);

  [[nodiscard]] bool changes_nothing() const { return dropouts_ == 0 && norms_.empty(); }
  [[nodiscard]] int64_t dropouts() const { return dropouts_; }
  [[nodiscard]] const std::vector<analysis::BatchNormLayer>& norms() const { return norms_; }

  /// Copies `values` in training mode, and appends the sums of each norm, as `ops::kTrainingNorm`
  /// gives them. `fed` are not computed. Without `batch_statistics` the sums are zero.
  [[nodiscard]] Tensors apply(const ir::Values& values, const ir::Values& fed,
                              bool batch_statistics) const;

 private:
  ir::Module* module_ = nullptr;
  int64_t dropouts_ = 0;
  std::vector<analysis::BatchNormLayer> norms_;
};

}  // namespace pullback::transform
