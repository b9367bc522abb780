#pragma once

#include <string_view>

#include "train/criterion.h"

namespace pullback::train {

/// A loss that has a name.
struct Formula {
  std::string_view name;
  Task task;
  /// The loss of each label. For `Task::kClasses` it takes log-probabilities with the classes
  /// along the last axis, and for `Task::kBinary` logits; labels that are floats have their shape.
  Tensor (*compute)(const Tensor& scores, const Tensor& labels, const LossOptions& options);
  /// Whether the labels are [examples, length], whatever the shape of the scores.
  bool own_shape = false;
};

const Formula& formula_named(std::string_view name);

}  // namespace pullback::train
