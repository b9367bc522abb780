// The result lies in memory as its operand does, so heads that are views of one projection stay so.
#include "backends/gpu/kernels.h"
#include "backends/gpu/launch.h"
#include "tensor/layout.h"

namespace pullback::gpu {
namespace {

void rope(ir::Call& call) {
  const Dims& shape = call.shape();
  Dims strides[3];
  for (size_t i = 0; i < 3; ++i)
    strides[i] = broadcast_strides(call.input(i).shape, call.input(i).strides, shape);
  Dims order = memory_order(shape.sub(0, shape.size() - 1), strides[0].sub(0, shape.size() - 1));
  order.push_back(std::ssize(order));
  const Array& y = call.allocate(0, strides_in_order(shape, order));
  const Walk walk(shape, strides, order, 1);
  launch(gpu_of(call), "rope", groups_for(y.size()),
         {call.input(0), call.input(1), call.input(2), y, y.size(), walk.extents, walk.strides[0],
          walk.strides[1], walk.strides[2], shape.back(),
          call.attributes.flag("interleaved") ? 1 : shape.back() / 2, strides[0].back(),
          strides[2].back(), call.attributes.flag("transposed")});
}

}  // namespace

ir::Kernels rope_kernels() { return {{ops::kRope, rope}}; }

}  // namespace pullback::gpu
