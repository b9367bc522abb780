#pragma once

#include <string_view>

#include "ops/update.h"
#include "pullback/optim.h"

namespace pullback::train {

/// The update rule and hyperparameters of an `optim::Optimizer`.
struct OptimizerSpec {
  std::string_view name;
  ops::UpdateRule rule;
  optim::Schedule rate;
  optim::Moments moments;
  optim::Penalty penalty;
  bool nesterov = false;
};

/// Computes an optimizer's coefficients, such as Adam's bias corrections, for each update.
class OptimizerState {
 public:
  explicit OptimizerState(OptimizerSpec method) : method_(std::move(method)) {}

  [[nodiscard]] const OptimizerSpec& method() const { return method_; }

  /// The coefficients for update number `step`, from 0, at the learning rate `rate`.
  ops::Coefficients coefficients(int64_t step, double rate);

 private:
  /// The product of NAdam's first `count` momenta.
  double momentum_product(int64_t count);

  OptimizerSpec method_;
  int64_t multiplied_ = 0;
  double product_ = 1;
};

}  // namespace pullback::train
