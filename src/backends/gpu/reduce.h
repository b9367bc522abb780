#pragma once

#include "backends/gpu/lines.h"
#include "pullback/ops/indexing.h"

namespace pullback::gpu {

/// The first pass of a reduction along any axes. It runs along the longest run of them, and leaves
/// a few parts of each result.
class PartialReduction {
 public:
  /// The first operand has elements. The others broadcast to it, or are undefined. So does
  /// `result`, which has no gaps, and of which only the layout matters.
  PartialReduction(Gpu& gpu, std::span<const Array> operands, const Array& result)
      : PartialReduction(gpu, merge(operands, result)) {}

  [[nodiscard]] int64_t parts() const { return product(parts_shape_) / count_; }

  /// The kernel gets the operands, and then the `outputs`. Each of those is a matrix with a row for
  /// each part, whose elements lie like the result's.
  void launch(std::string_view kernel, std::span<const Array> outputs, KernelArguments others = {},
              const std::optional<KernelOption>& option = {}) const;

 private:
  /// The operands, with as few axes as their strides allow.
  struct Merged {
    std::vector<Array> operands;
    Dims result_strides;  ///< Zero along the axes that are reduced.
    size_t model;  ///< The operand that takes the most memory, whose order the kernel follows.
    size_t axis;
  };

  static Merged merge(std::span<const Array> operands, const Array& result);
  PartialReduction(Gpu& gpu, Merged merged);

  Merged merged_;
  Lines lines_;
  Dims parts_shape_;
  int64_t count_ = 1;
};

/// Reduces `x`, which has elements, to `result`, which broadcasts to it and has no gaps.
void reduce_into(ir::Call& call, Combine how, const Array& x, const Array& result,
                 int64_t divisor = 1);

/// The sums of g and of g * x, down to `shape`, as the two halves of one new array. The last two of
/// `operands` may be undefined: they are x, g, and a center and a factor that x is first taken
/// with.
std::array<Array, 2> sum_with_product(ir::Call& call, const std::array<Array, 4>& operands,
                                      const Dims& shape, DType dtype);

}  // namespace pullback::gpu
