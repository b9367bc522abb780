// Starting the kernels that work on the lines of arrays along an axis: see kernels/lines.cl.
#pragma once

#include <optional>
#include <vector>

#include "backends/gpu/launch.h"

namespace pullback::gpu {

using KernelArguments = std::initializer_list<KernelArgument>;

/// How the lines of an array are shared out. A group takes several short lines. If the lines lie
/// side by side in memory, neighbouring lanes take neighbouring lines, so no layout needs a copy.
class Lines {
 public:
  enum Sharing : std::uint8_t {
    kOneLane,   ///< To a line.
    kOneGroup,  ///< At most, to a line.
    kPieces,    ///< Long lines are split between groups, if there are too few to fill the device.
  };

  /// `model` must have elements.
  Lines(Gpu& gpu, const Array& model, size_t axis, Sharing sharing = kOneGroup);

  [[nodiscard]] int64_t pieces() const { return pieces_; }

  /// The kernel gets the `arrays` with their strides, and then the `others`. The arrays broadcast
  /// to the model, except that they may have any length along the axis, or be undefined.
  void launch(std::string_view kernel, std::span<const Array> arrays, KernelArguments others = {},
              const std::optional<KernelOption>& option = {}) const;

 private:
  Gpu& gpu_;
  Dims shape_;  ///< With the axis at length 1.
  Dims order_;
  size_t axis_;
  int64_t length_;
  int64_t count_;
  bool by_columns_ = false;
  int64_t group_ = kGroup;
  int64_t width_ = 1;
  int64_t pieces_ = 1;
};

/// Strides without gaps for `shape`, whose axes lie in memory like those of `model`.
Dims strides_like(const Dims& shape, const Array& model);

/// Makes an output that lies in memory like `model`. It overwrites `input` if that is laid out
/// alike and nothing else needs it.
const Array& output_over(ir::Call& call, size_t output, size_t input, const Array& model);
/// The same with that input as the model.
const Array& output_over(ir::Call& call, size_t output, size_t input);

/// For `Kernel::accepts`: whether the first operand has elements, and whether all have. The CPU
/// takes empty arrays.
bool has_elements(const ir::Types& inputs);
bool all_have_elements(const ir::Types& inputs);

}  // namespace pullback::gpu
