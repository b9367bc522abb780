#include "backends/gpu/windows.h"

#include <numeric>

#include "backends/gpu/epilogue.h"
#include "tensor/layout.h"

namespace pullback::gpu {

using ops::WindowAxis;

bool has_few_spatial_axes(const ir::Types& inputs) {
  return inputs[0].shape->size() <= 2 + kMostSpatialAxes;
}

Array with_spatial_axes(Array image, size_t count) {
  while (image.rank() < 2 + count) {
    image.shape.insert(2, 1);
    image.strides.insert(2, 0);
  }
  return image;
}

ops::Geometry with_spatial_axes(ops::Geometry geometry, size_t count) {
  while (geometry.size() < count) geometry.emplace(geometry.begin());
  return geometry;
}

Dims each_axis(const ops::Geometry& geometry, int64_t WindowAxis::*member) {
  Dims values;
  for (const WindowAxis& axis : geometry) values.push_back(axis.*member);
  return values;
}

Dims channels_last_strides(const Dims& shape) {
  return strides_in_order(shape, channels_last_order(shape.size()));
}

Array with_near_channels(const ir::Call& call, const Array& image) {
  if (image.strides[1] == 1 || image.shape[1] % 4 != 0) return image;
  return laid_out(call, image, image.shape, channels_last_strides(image.shape));
}

WindowOperand::WindowOperand(const Array& image, size_t channel_axis)
    : array(with_spatial_axes(image, kMostSpatialAxes)),
      strides(effective_strides(array)),
      channel_step(strides[channel_axis]),
      is_whole(has_whole_quads(array, channel_axis)) {
  strides.erase(channel_axis);
}

DeviceWindow::DeviceWindow(const ops::Geometry& window, int64_t batch, int64_t channel_count,
                           bool transposed)
    : channels(channel_count) {
  ops::Geometry axes = with_spatial_axes(window, kMostSpatialAxes);
  axes.insert(axes.begin(), {.input = batch, .output = batch});
  pixels = each_axis(axes, transposed ? &WindowAxis::input : &WindowAxis::output);
  source = each_axis(axes, transposed ? &WindowAxis::output : &WindowAxis::input);
  kernel = each_axis(axes, &WindowAxis::kernel);
  strides = each_axis(axes, &WindowAxis::stride);
  dilations = each_axis(axes, &WindowAxis::dilation);
  before = each_axis(axes, &WindowAxis::before);
  for (const WindowAxis& axis : axes) common.push_back(std::gcd(axis.stride, axis.dilation));
}

}  // namespace pullback::gpu
