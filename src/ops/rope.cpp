// Rotary position embedding. It is linear in `x`, so its backward pass is its own transpose.
#include "ops/rope.h"

#include "graph/all_ops.h"
#include "ops/rules.h"
#include "ops/shapes.h"

namespace pullback::ops {
namespace {

Tensor turned(const Tensor& x, const Attributes& attributes) {
  if (attributes.flag("interleaved")) {
    return merge_from(stack({-slice(x, 1, INT64_MAX, -1, 2), slice(x, 0, INT64_MAX, -1, 2)}, -1),
                      -2);
  }
  const Tensor half = floor_divide(size_of(x, -1), 2);
  return concatenate({-slice(x, half, INT64_MAX, -1), slice(x, 0, half, -1)}, -1);
}

Types rope_type(const Inference& in) {
  const std::optional<Dims>& shape = in.shape(0);
  if (shape && (shape->empty() || (shape->back() != kUnknown && shape->back() % 2 != 0)))
    fail("the last axis of {} does not consist of pairs", to_string(in.type(0)));
  return broadcast_type(in);
}

Tensor rope_vjp(Vjp& v) {
  const bool transposes = v.attributes.flag("transposed");
  const Tensor& x = v.input();
  const Tensor g = v.cotangent();
  Tensor part;
  if (v.operand == 0) {
    part = kRope({g, v.input(1), v.input(2)}, v.attributes.with("transposed", !transposes));
  } else if (v.operand == 1) {
    part = g * x;
  } else {
    part = transposes ? turned(g, v.attributes) * x : g * turned(x, v.attributes);
  }
  return sum_to_shape(part, shape_of(v.input(v.operand)));
}

Tensors expand_rope(const Tensors& in, const Attributes& attributes) {
  const Tensor straight = in[0] * in[1];
  return {attributes.flag("transposed") ? straight - turned(in[0] * in[2], attributes)
                                        : straight + turned(in[0], attributes) * in[2]};
}

}  // namespace

const Op kRope({.name = "rope",
                .attributes = {{"interleaved", kInt}, {"transposed", kInt}},
                .dtypes = kFloats,
                .infer = rope_type,
                .vjp = rope_vjp,
                .expand = expand_rope});

Tensor rope(const Tensor& x, const Tensor& cosines, const Tensor& sines, bool interleaved) {
  const Tensors operands{x, cosines, sines};
  const Attributes attributes{{"interleaved", interleaved}, {"transposed", false}};
  // An export can expand the op only if it knows the ranks.
  const bool is_ranked = x.has_rank() && cosines.has_rank() && sines.has_rank();
  return is_ranked ? kRope(operands, attributes) : expand_rope(operands, attributes)[0];
}

}  // namespace pullback::ops
