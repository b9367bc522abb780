#include "formats/tensorflow/ops/boxes.h"

#include <cmath>

#include "ops/rules.h"
#include "pullback/control.h"

namespace pullback::tensorflow {

Selection select_greedily(const Tensor& scores, const Tensor& limit, const Tensor& least,
                          FunctionRef<Tensor(const Tensor&, const Tensor&)> lower) {
  const Tensor boxes = arange(0, size_of(scores));
  const Tensors last = while_loop(
      [&](const Tensors& state) { return (size_of(state[1]) < limit) & any(state[0] > least); },
      [&](const Tensors& state) -> Tensors {
        const Tensor left = where(state[0] > least, state[0], -HUGE_VAL);
        const Tensor best = argmax(left, 0);
        const Tensor lowered = lower(left, best);
        return {where(equal(boxes, best) | (left <= least), -HUGE_VAL, lowered),
                concatenate({state[1], ravel(best)}),
                concatenate({state[2], ravel(take(left, best))})};
      },
      {scores, zeros({0}, DType::kInt64), zeros({0}, scores.dtype())});
  return {last[1], last[2]};
}

Tensor intersections_over_unions(const Tensor& boxes, const Tensor& chosen) {
  const Tensors corners = split(boxes, {2, 2}, 1);
  const Tensor low = minimum(corners[0], corners[1]);
  const Tensor high = maximum(corners[0], corners[1]);
  const Tensor areas = prod(high - low, 1);
  const Tensor common =
      prod(maximum(minimum(high, take(high, chosen)) - maximum(low, take(low, chosen)), 0), 1);
  return common / where(common > 0, areas + take(areas, chosen) - common, 1);
}

}  // namespace pullback::tensorflow
