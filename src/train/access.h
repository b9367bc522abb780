#pragma once

#include "pullback/train.h"

namespace pullback::train {

/// Passage from the public handles to what they hold.
struct Access {
  static Dataset make(Examples examples);
  static const Examples& examples(const Dataset& data) { return *data.examples_; }
  static const Method& method(const optim::Optimizer& optimizer) { return *optimizer.method_; }
  static Stepper& stepper(const Trainer& trainer) { return *trainer.stepper_; }
};

inline const Examples& examples_of(const Dataset& data) { return Access::examples(data); }
inline const Method& method_of(const optim::Optimizer& rule) { return Access::method(rule); }
inline Stepper& stepper_of(const Trainer& trainer) { return Access::stepper(trainer); }

}  // namespace pullback::train
