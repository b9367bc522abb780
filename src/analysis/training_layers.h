#pragma once

#include <optional>

#include "graph/module.h"

// Recognises the layers that work differently in training.
namespace pullback::analysis {

/// A batch norm that normalises by stored statistics.
struct BatchNormLayer {
  const ir::Node* node;  ///< It gives the result.
  const ir::Value* input;
  int64_t axis;  ///< Of the channels in `input`.
  /// Either may be null.
  const ir::Value* scale;
  const ir::Value* bias;
  /// The stored values themselves.
  const ir::Value* mean;
  const ir::Value* variance;
  double epsilon;
  /// The share of a running statistic that an update keeps.
  double momentum;
  /// Whether the running variance follows the batch's unbiased one, with Bessel's correction.
  bool is_unbiased;
};

/// The batch norm that ends in `node`: the op, or the arithmetic in which TensorFlow spells it out.
std::optional<BatchNormLayer> batch_norm_at(const ir::Node& node);

/// The stored value whose elements `value` has, in their order; or null. `value` may be null.
const ir::Value* stored_behind(const ir::Value* value);

/// If `node` chooses by a flag between dropout and nothing, the arm with the dropout; or null.
const ir::Region* dropout_arm(const ir::Node& node);

/// Whether `node` is a file's dropout, switched on or off.
bool is_dropout(const ir::Node& node);

}  // namespace pullback::analysis
