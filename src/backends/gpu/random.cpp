#include "backends/gpu/kernels.h"
#include "backends/gpu/launch.h"
#include "tensor/fail.h"

namespace pullback::gpu {
namespace {

void draw(ir::Call& call) {
  const DType dtype = call.types[0].dtype;
  const bool is_normal = call.op.is(ops::kRandomNormal);
  if (dtype != DType::kFloat32 && dtype != DType::kFloat64 &&
      (is_normal || dtype != DType::kUInt64))
    fail("{} does not give {}", call.op.name, dtype_name(dtype));
  const Array& result = call.allocate();
  const int64_t count = dtype == DType::kFloat32 ? 4 : 2;
  launch(gpu_of(call), "draw", groups_for(divide_up(result.size(), count)),
         {call.contiguous_input(), result, result.size()},
         {{"COUNT", count}, {"FLOATS", is_float(dtype)}, {"NORMAL", is_normal}});
}

}  // namespace

ir::Kernels random_kernels() { return {{ops::kRandomUniform, draw}, {ops::kRandomNormal, draw}}; }

}  // namespace pullback::gpu
