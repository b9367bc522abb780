// Softmax and its backward pass.
#include "backends/gpu/kernels.h"
#include "backends/gpu/lines.h"

namespace pullback::gpu {
namespace {

using ir::Call;

Lines lines_of(Call& call) {
  const Array& x = call.input();
  return {gpu_of(call), x, normalize_axis(call.attributes.integer("axis"), x.rank())};
}

void softmax(Call& call) {
  const Array& y = output_over(call, 0, 0);
  lines_of(call).launch("softmax_lines", std::array{call.input(), y},
                        {call.op.is(ops::kLogSoftmax)});
}

void softmax_backward(Call& call) {
  const Array& dx = output_over(call, 0, 1, call.input());
  lines_of(call).launch("softmax_backward_lines", std::array{call.input(), call.input(1), dx});
}

}  // namespace

ir::Kernels softmax_kernels() {
  return {
      {.op = ops::kSoftmax, .run = softmax, .accepts = has_elements},
      {.op = ops::kLogSoftmax, .run = softmax, .accepts = has_elements},
      {.op = ops::kSoftmaxBackward, .run = softmax_backward, .accepts = has_elements},
  };
}

}  // namespace pullback::gpu
