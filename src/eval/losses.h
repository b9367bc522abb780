#pragma once

#include <string_view>

#include "eval/criterion.h"

namespace pullback::eval {

/// A built-in loss.
struct NamedLoss {
  std::string_view name;
  TaskType task;
  /// The loss of each label. For `TaskType::kClasses` it takes log-probabilities with the classes
  /// along the last axis, and for `TaskType::kBinary` logits; labels that are floats have their
  /// shape.
  Tensor (*compute)(const Tensor& scores, const Tensor& labels, const LossOptions& options);
  /// Whether the labels are [examples, length], whatever the shape of the scores.
  bool own_shape = false;
};

const NamedLoss& loss_named(std::string_view name);

}  // namespace pullback::eval
