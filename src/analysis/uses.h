#pragma once

#include <cstdint>

#include "graph/module.h"

namespace pullback::analysis {

/// What the graph does with a stored float.
enum class Use : std::uint8_t {
  kOther,
  kStatistic,       ///< A mean that is subtracted before a scale, a variance or a divisor.
  kBatchStatistic,  ///< The mean or the variance of the op `batch_norm`.
  kQuantiserScale,
  kInputScaling,     ///< It shifts or scales data that nothing learned has touched.
  kOutputScaling,    ///< It shifts or scales the finished result of the last layer.
  kOnProbabilities,  ///< It shifts or scales the result of a final softmax or sigmoid.
  kFrequency,        ///< It becomes an angle, with no learned layer before it.
  kRotaryTable,      ///< The cosines or the sines that a fused rotary embedding reads.
  kState,            ///< It lies where the first state of a recurrence does.
  kScoreBias,        ///< It is added to what goes into a softmax.
  kBias,
  kLoneBias,  ///< The one bias of a layer with one output.
  kScale,
  kInstanceNorm,  ///< The scale or the bias that ONNX's InstanceNormalization cannot do without.
  kSlope,
  kCentre,  ///< The data's distance from it is taken.
  kToken,   ///< It is joined to the data.
  kTable,   ///< Rows of it are looked up.
  kMatrix,
  kFilter,
};

/// Where the layer lies whose weights or bias a stored float is, as it stands.
enum class LayerPlace : std::uint8_t { kOther, kLast, kOnly };

/// What `find_uses` needs to know of the stored floats, and where it reports.
class UseObserver {
 public:
  virtual ~UseObserver() = default;

  /// Returns whether this use makes `stored` a learned value.
  virtual bool note(const ir::Value* stored, Use use, LayerPlace place) = 0;
  virtual bool is_zero(const ir::Value* stored) = 0;
};

/// Follows each stored float behind `outputs` through the arithmetic that involves no input, up to
/// the ops where it meets the data, and reports each use. Returns them all, in the file's order.
ir::Values find_uses(ir::Module& module, const ir::Values& outputs, UseObserver& observer);

}  // namespace pullback::analysis
