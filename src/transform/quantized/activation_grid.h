#pragma once

#include <cmath>

#include "transform/quantized/weight_grid.h"

// The ranges of a graph's quantisers: which clamps they stand for, and how they follow the values.
namespace pullback::transform {

struct ActivationGrid {
  const analysis::SharedGrid* shared;
  double scale;
  double zero;
  double low;  ///< The levels at the ends.
  double high;
  /// A quantising tool drops a relu or a relu6 whose work the end of a range can do. These are the
  /// bounds of that clamp, which the range must go on keeping.
  double floor = -HUGE_VAL;
  double ceiling = HUGE_VAL;
  /// Whether its values are the model's results, of which none may be clipped.
  bool is_result = false;
  /// Whether they are probabilities or the like, which no clamp needs to bound.
  bool is_bounded = false;
  /// The value that shows which range is needed: the levels, or a clamp that alone reads them.
  const ir::Value* watched;

  [[nodiscard]] double bottom() const { return (low - zero) * scale; }
  [[nodiscard]] double top() const { return (high - zero) * scale; }
};

using ActivationGrids = std::unordered_map<const ir::Value*, ActivationGrid>;

/// By their levels, the quantisers whose range can be measured and changed. `trained` are the
/// values that a loss reads.
ActivationGrids refittable_grids(const analysis::Quantization& found, const ir::Values& trained);

/// What some examples gave a quantiser.
struct ObservedRange {
  const ActivationGrid* grid;
  double lowest = 0;
  double highest = 0;
  double clipping = 0;  ///< The mean squared error of clipping them to the old range.
};

/// Changes the scale and the zero point that some quantisers share, if their values call for it.
/// The range may shrink only if `are_all` of its quantisers.
void refit(const std::vector<ObservedRange>& seen, bool are_all, StoredChanges& changes);

}  // namespace pullback::transform
