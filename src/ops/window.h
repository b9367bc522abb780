#pragma once

#include <vector>

#include "graph/op.h"
#include "pullback/ops/nn.h"

// The geometry that convolutions and pools share.
namespace pullback::ops {

/// How a window slides along one spatial axis. Output `o` reads, at tap `k`, the input
/// `o * stride + k * dilation - before`.
struct WindowAxis {
  int64_t input = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;
  int64_t output = 1;  ///< `kUnknown` if the input or the kernel is.
};

using Geometry = std::vector<WindowAxis>;

/// The attributes that describe a window, and one more.
std::vector<ir::AttributeSpec> window_specs(ir::AttributeSpec extra);
ir::Attributes window_attributes(const Window& window);

/// Checks the window against the spatial lengths of an input and a kernel, and resolves it.
Geometry resolve_window(const ir::Attributes& attributes, const Dims& input, const Dims& kernel);

Dims output_lengths(const Geometry& geometry);

/// Whether each output reads the input at its own position, and no other.
bool is_pointwise(const Geometry& geometry);

/// The shape of operand `i`, which must be an image of `rank` axes.
Dims image_shape(const ir::Inference& in, size_t i, size_t rank);

}  // namespace pullback::ops
