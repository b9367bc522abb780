// Images, and the windows that slide over them, as kernels/windows.cl takes them.
#pragma once

#include "backends/gpu/quads.h"
#include "ops/window.h"

namespace pullback::gpu {

inline constexpr size_t kMostSpatialAxes = 3;

/// For `Kernel::accepts`: whether the first operand has at most so many spatial axes.
bool has_few_spatial_axes(const ir::Types& inputs);

/// An image or a filter with `count` spatial axes, of which the new ones come first.
Array with_spatial_axes(Array image, size_t count);
ops::Geometry with_spatial_axes(ops::Geometry geometry, size_t count);

/// One member of each axis.
Dims each_axis(const ops::Geometry& geometry, int64_t ops::WindowAxis::*member);

Dims channels_last_strides(const Dims& shape);

/// The image, or its channels-last copy if that lets kernels read whole quads of channels.
Array with_near_channels(const ir::Call& call, const Array& image);

/// An operand of a kernel in kernels/windows.cl, with three spatial axes.
struct WindowOperand {
  /// A filter has its channels on axis 0.
  explicit WindowOperand(const Array& image, size_t channel_axis = 1);

  [[nodiscard]] KernelArguments arguments() const { return {array, strides, channel_step}; }

  Array array;
  Dims strides;  ///< Along the axes of a pixel.
  int64_t channel_step;
  bool is_whole;
};

/// A window, for a kernel that has a thread for each quad of its outputs, or if `transposed` of its
/// inputs.
struct DeviceWindow {
  DeviceWindow(const ops::Geometry& window, int64_t batch, int64_t channel_count, bool transposed);

  [[nodiscard]] KernelArguments arguments() const {
    return {pixels, channels, source, kernel, strides, dilations, before, common};
  }
  [[nodiscard]] int64_t quads() const { return product(pixels) * divide_up(channels, 4); }

  int64_t channels;
  // Each has an entry for the examples, and three for the spatial axes.
  Dims pixels;
  Dims source;
  Dims kernel;
  Dims strides;
  Dims dilations;
  Dims before;
  Dims common;
};

}  // namespace pullback::gpu
