#pragma once

#include <string_view>

#include "ops/update.h"
#include "pullback/optim.h"

namespace pullback::train {

/// What stands behind an `optim::Optimizer`.
struct Method {
  std::string_view name;
  ops::UpdateRule rule;
  optim::Schedule rate;
  optim::Moments moments;
  optim::Penalty penalty;
  bool nesterov = false;
};

/// The coefficients of one method from update to update.
class Course {
 public:
  explicit Course(Method method) : method_(std::move(method)) {}

  [[nodiscard]] const Method& method() const { return method_; }

  /// For the update that follows `step` others, at the rate `rate`.
  ops::Coefficients coefficients(int64_t step, double rate);

 private:
  /// The product of NAdam's first `count` momenta.
  double momentum_product(int64_t count);

  Method method_;
  int64_t multiplied_ = 0;
  double product_ = 1;
};

}  // namespace pullback::train
