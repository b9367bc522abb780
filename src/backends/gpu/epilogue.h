// What becomes of a product's sums on their way into its result, as kernels/epilogue.cl does it.
#pragma once

#include <cmath>

#include "backends/gpu/quads.h"

namespace pullback::gpu {

/// activation(clip(alpha * sums + bias + addend, low, high)), or a gate as in `EpilogueOperands`.
/// The arrays are optional, and have the result's dtype.
struct DeviceEpilogue {
  /// The first arguments of a kernel that stores into `y`.
  [[nodiscard]] KernelArguments arguments(const Array& y) const;
  /// Whether it does anything after its additions.
  [[nodiscard]] bool is_nonlinear() const { return gate.defined() || clamps() || activation != 0; }
  [[nodiscard]] bool clamps() const {
    return !gate.defined() && (low > -HUGE_VAL || high < HUGE_VAL);
  }
  /// Whether `y` and the arrays here all start on a quad.
  [[nodiscard]] bool is_aligned(const Array& y) const;

  double alpha = 1;
  Array bias;    ///< One after the other, for the columns or channels.
  Array addend;  ///< With the result's strides. It may be the result.
  Array gate;    ///< With the result's strides.
  double low = -HUGE_VAL;
  double high = HUGE_VAL;
  int activation = 0;  ///< The kernel's option ACTIVATION.
};

/// Computes a product's sums, and stores them through the epilogue.
using ComputeSums = FunctionRef<void(const Array& y, const DeviceEpilogue& epilogue)>;

/// Stores the total of `parts` in `y`, which has no gaps. `parts` holds one or more arrays like
/// `y`, or is `y` itself.
void finish_sums(Gpu& gpu, const Array& parts, const Array& y, const DeviceEpilogue& epilogue);

/// For a sum that is cut into `count` parts to fill the device. Unless that is 1, `y` has no gaps,
/// and `compute` gets room for so many arrays like it.
void sum_in_parts(ir::Call& call, int64_t count, const Array& y, const DeviceEpilogue& epilogue,
                  ComputeSums compute);

/// The result of a product or of its `*_layer` op, as far as it is the same in each run.
class LayerResult {
 public:
  /// `shape` is that of the product alone. In `order`, the axis of the bias comes last.
  LayerResult(const ir::Call& call, Dims shape, Dims order);

  /// Makes output 0. `compute` is not called for an empty one.
  void make(ir::Call& call, ComputeSums compute) const;

 private:
  Dims shape_;
  Dims order_;
  Dims strides_;
  DeviceEpilogue numbers_;  ///< It has no arrays.
  // The indices of those operands, or 0.
  size_t bias_ = 0;
  size_t addend_ = 0;
  size_t gate_ = 0;
};

/// An operand with this shape, to which it broadcasts, and these strides; copied if need be.
Array laid_out(const ir::Call& call, const Array& array, const Dims& shape, const Dims& strides);

}  // namespace pullback::gpu
