#pragma once

#include <span>
#include <vector>

#include "graph/all_ops.h"
#include "graph/kernel.h"
#include "ops/update.h"

namespace pullback::train {

/// Calls the op "update_parameters" with one rule, step after step, without allocating.
class UpdateCall {
 public:
  UpdateCall(ops::UpdateRule rule, const ir::Backend& backend)
      : attributes_{{"rule", static_cast<int64_t>(rule)}},
        invocation_(ops::kUpdateParameters, attributes_, backend),
        operands_{Array::empty(DType::kFloat64, {ops::kCoefficientCount})} {}
  UpdateCall(const UpdateCall&) = delete;
  UpdateCall& operator=(const UpdateCall&) = delete;

  /// Adds a parameter to the next `run`. Every run must have as many.
  void add(const Array& gradient, const Array& weight, std::span<const Array> state = {}) {
    operands_.emplace_back(gradient);
    operands_.emplace_back(weight);
    operands_.insert(operands_.end(), state.begin(), state.end());
  }

  /// Updates those parameters in place, and lets go of their arrays.
  void run(const ops::Coefficients& coefficients, ir::Environment& environment) {
    *std::get<Array>(operands_[0]).as<ops::Coefficients>() = coefficients;
    try {
      invocation_.run(operands_, *environment.scratch, environment);
    } catch (...) {
      operands_.resize(1);
      throw;
    }
    operands_.resize(1);
  }

 private:
  ir::Attributes attributes_;
  ir::Invocation invocation_;
  std::vector<Datum> operands_;
};

}  // namespace pullback::train
