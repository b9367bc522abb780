// Interpolation along one axis, or at points of an image. Results lie in memory like the image.
#include "backends/gpu/epilogue.h"
#include "backends/gpu/kernels.h"
#include "tensor/fail.h"
#include "tensor/layout.h"

namespace pullback::gpu {
namespace {

using ir::Call;

void blend(Call& call) {
  const Dims& shape = call.input().shape;
  const size_t axis = normalize_axis(call.attributes.integer("axis"), shape.size());
  const Dims order = memory_order(shape, call.input().strides);
  const Array& y = call.allocate(0, strides_in_order(call.shape(), order));
  if (y.size() == 0) return;
  launch(gpu_of(call), "blend", groups_for(y.size()),
         {y, laid_out(call, call.input(), shape, strides_in_order(shape, order)),
          call.contiguous_input(1), call.contiguous_input(2), y.size(), shape[axis], y.shape[axis],
          y.strides[axis], call.input(1).shape[1],
          Fault{call, "index {} is out of range for an axis of length {}"}});
}

void bilinear_sample(Call& call) {
  const Array& x = call.input();
  const Dims order = memory_order(x.shape, x.strides);
  const Array& y = call.allocate(0, strides_in_order(call.shape(), order));
  if (y.size() == 0) return;
  if (x.size() == 0) fail("the image {} has no pixel to read", to_string(x.shape));
  const Array& grid = call.contiguous_input(1);
  const Dims in_x = effective_strides(x);
  const Dims in_grid = effective_strides(grid);
  const Dims strides[] = {{in_x[0], in_x[1], 0, 0}, {in_grid[0], 0, in_grid[1], in_grid[2]}};
  const Walk walk(y.shape, strides, order, 1);
  launch(gpu_of(call), "bilinear_sample", groups_for(y.size()),
         {y, x, grid, y.size(), walk.extents, walk.strides[0], walk.strides[1], x.shape[2],
          x.shape[3], in_x[2], in_x[3], call.attributes.integer("outside"),
          call.attributes.flag("align_corners")});
}

}  // namespace

ir::Kernels interpolate_kernels() {
  return {{ops::kBilinearSample, bilinear_sample}, {ops::kBlend, blend}};
}

}  // namespace pullback::gpu
