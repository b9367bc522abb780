#pragma once

#include "pullback/train.h"

namespace pullback::train {

/// Reaches the private members of `Optimizer` and `Trainer`.
struct TrainerAccess {
  static const OptimizerSpec& spec(const optim::Optimizer& optimizer) { return *optimizer.method_; }
  static TrainerImpl& impl(const Trainer& trainer) { return *trainer.impl_; }
};

inline const OptimizerSpec& spec_of(const optim::Optimizer& optimizer) {
  return TrainerAccess::spec(optimizer);
}
inline TrainerImpl& impl_of(const Trainer& trainer) { return TrainerAccess::impl(trainer); }

}  // namespace pullback::train
