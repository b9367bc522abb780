#include "ops/update.h"

#include "graph/all_ops.h"
#include "ops/rules.h"

namespace pullback::ops {
namespace {

void require_wide_float(const Inference& in, size_t i) {
  if (in.array(i).dtype != DType::kFloat32 && in.array(i).dtype != DType::kFloat64)
    fail("operand {} of {} must be f32 or f64, but is {}", i, in.op.name, to_string(in.type(i)));
}

Types check_update(const Inference& in) {
  const size_t each = 2 + state_count(static_cast<UpdateRule>(in.attributes.integer("rule")));
  if (in.size() == 0 || (in.size() - 1) % each != 0 ||
      in.type(0) != Type{DType::kFloat64, Dims{kCoefficientCount}}) {
    fail("{} takes its coefficients, and {} arrays for each parameter", in.op.name, each);
  }
  for (size_t i = 1; i < in.size(); ++i) {
    require_wide_float(in, i);
    const Type& gradient = in.type(i - (i - 1) % each);
    if (in.type(i) != gradient)
      fail("a gradient of {} cannot update {}", to_string(gradient), to_string(in.type(i)));
  }
  return {};
}

}  // namespace

/// Takes the coefficients and then, for each parameter, its gradient, its weight and the rule's
/// state. One parameter's arrays have one layout, without gaps, and lie on the backend's device.
const Op kUpdateParameters({.name = "update_parameters",
                            .attributes = {{"rule", kInt}},
                            .flags = kLowered | kInPlace | kEffect | kUnique | kStopsGradient,
                            .infer = check_update});

/// Takes the sums from `training_norm`, and moves a running mean and variance towards them. All
/// three are row-major, and lie on the backend's device.
const Op kUpdateStatistics({.name = "update_statistics",
                            .attributes = {{"momentum", kFloat}, {"unbiased", kInt}},
                            .flags = kLowered | kInPlace | kEffect | kUnique | kStopsGradient,
                            .infer = [](const Inference&) { return Types(); }});

/// The sum of the squares of the elements of all operands, which have no gaps, as an f64.
const Op kSquaredNorm({.name = "squared_norm",
                       .flags = kLowered | kStopsGradient,
                       .infer = [](const Inference& in) -> Types {
                         for (size_t i = 0; i < in.size(); ++i) require_wide_float(in, i);
                         return {{DType::kFloat64, Dims()}};
                       }});

}  // namespace pullback::ops
