// Pools and their transposes. Results have their channels last.
#include "backends/gpu/kernels.h"
#include "backends/gpu/windows.h"
#include "tensor/layout.h"

namespace pullback::gpu {
namespace {

using ir::Call;

struct PoolWindows {
  DeviceWindow forward;
  DeviceWindow transposed;
  Dims tap_strides;  ///< They number the taps.
};

const PoolWindows& windows_of(Call& call, const Dims& image) {
  return call.cached([&] {
    const ops::Geometry geometry =
        ops::resolve_window(call.attributes, image.sub(2), call.attributes.get<Dims>("kernel"));
    const DeviceWindow forward(geometry, image[0], image[1], false);
    return PoolWindows{
        forward, {geometry, image[0], image[1], true}, row_major_strides(forward.kernel)};
  });
}

const Array& make_result(Call& call) {
  return call.allocate(0, channels_last_strides(call.shape()));
}

WindowOperand operand_of(const Call& call, size_t i) {
  return WindowOperand(with_near_channels(call, call.input(i)));
}

/// Of the windows of operand 0. `values` is null, and `choices` undefined, if they are not wanted.
void find_maxima(Call& call, const PoolWindows& windows, const Array& y,
                 const WindowOperand* values, const Array& choices) {
  const WindowOperand x = operand_of(call, 0);
  const Array none;
  launch(gpu_of(call), kernel_named("pool_maxima"), groups_for(windows.forward.quads()),
         joined(joined({y}, windows.forward.arguments()),
                {windows.tap_strides, x.array, x.strides, x.channel_step,
                 values != nullptr ? values->array : none,
                 values != nullptr ? values->strides : x.strides,
                 values != nullptr ? values->channel_step : 0, choices}),
         {{"WHOLE", x.is_whole && (values == nullptr || values->is_whole)}});
}

void add_windows(Call& call, const PoolWindows& windows, bool transposed, const WindowOperand& x,
                 const Array& y, const Array& choices = {}) {
  const DeviceWindow& window = transposed ? windows.transposed : windows.forward;
  const Dims quad_strides =
      row_major_strides(join(window.source, {divide_up(window.channels, 4)})).sub(0, 4);
  launch(
      gpu_of(call), kernel_named("pool_sums"), groups_for(window.quads()),
      joined(joined({y}, window.arguments()), {windows.tap_strides, x.array, x.strides,
                                               x.channel_step, transposed, choices, quad_strides}),
      {{"WHOLE", x.is_whole}});
}

void max_pool(Call& call) {
  find_maxima(call, windows_of(call, call.input().shape), make_result(call), nullptr, {});
}

void max_select(Call& call) {
  const WindowOperand values = operand_of(call, 1);
  find_maxima(call, windows_of(call, call.input().shape), make_result(call), &values, {});
}

/// Each pixel gathers from the windows that chose it, so no two threads write one place.
void max_unpool(Call& call) {
  const PoolWindows& windows = windows_of(call, call.shape());
  const Array& y = make_result(call);
  const Array choices = call.scratch(DType::kInt32, {windows.forward.quads(), 4});
  find_maxima(call, windows, y, nullptr, choices);
  add_windows(call, windows, true, operand_of(call, 1), y, choices);
}

void sum_pool(Call& call) {
  add_windows(call, windows_of(call, call.input().shape), false, operand_of(call, 0),
              make_result(call));
}

void sum_unpool(Call& call) {
  add_windows(call, windows_of(call, call.shape()), true, operand_of(call, 0), make_result(call));
}

}  // namespace

ir::Kernels pool_kernels() {
  ir::Kernels kernels{{ops::kMaxPool, max_pool},
                      {ops::kMaxSelect, max_select},
                      {ops::kMaxUnpool, max_unpool},
                      {ops::kSumPool, sum_pool},
                      {ops::kSumUnpool, sum_unpool}};
  for (ir::Kernel& kernel : kernels) kernel.accepts = has_few_spatial_axes;
  return kernels;
}

}  // namespace pullback::gpu
