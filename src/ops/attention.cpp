// Attention: a composite whose kernels never hold more than a few rows of its weights.
#include "ops/attention.h"

#include "ops/rules.h"

namespace pullback::ops {
namespace {

/// The operands are the queries, the keys, the values, the mask if `masked`, and then any others.
constexpr size_t kMask = 3;

Tensor weights_of(const Tensors& in, const Attributes& attributes) {
  const Tensor scores = matmul(in[0], in[1]) * attributes.get<double>("scale");
  const Tensor weights = softmax(attributes.flag("masked") ? scores + in[kMask] : scores);
  return attributes.flag("zero_nan") ? where(isnan(weights), 0, weights) : weights;
}

Tensor score_cotangent(const Tensor& weights, const Tensor& values, const Tensor& cotangent) {
  const Tensor d_weights = matmul(cotangent, transposed(values));
  return weights * (d_weights - sum(weights * d_weights, -1, true));
}

/// The types of the queries, keys and values, broadcast to one batch.
Types operand_types(const Inference& in) {
  const DType dtype = in.common_dtype();
  Types types(kMask, {dtype});
  Dims batch;
  for (size_t i = 0; i < kMask; ++i) {
    if (!in.shape(i)) return types;
    const Dims& shape = *in.shape(i);
    if (shape.size() < 2 ||
        (i > 0 && !ir::compatible(Dims{in.shape(i - 1)->back()}, Dims{shape[shape.size() - 2]}))) {
      fail("attention cannot take {}, {} and {}", to_string(in.type(0)), to_string(in.type(1)),
           to_string(in.type(2)));
    }
    batch = ir::broadcast(batch, shape.sub(0, shape.size() - 2));
  }
  for (size_t i = 0; i < kMask; ++i)
    types[i].shape = join(batch, in.shape(i)->sub(in.shape(i)->size() - 2));
  return types;
}

/// Takes the result's cotangent last, and gives those of the queries, keys and values.
const Op kAttentionBackward(
    {.name = "attention_backward",
     .attributes = {{"scale", kFloat}, {"masked", kInt}, {"zero_nan", kInt}},
     .dtypes = kFloats,
     .infer = operand_types,
     .expand = [](const Tensors& in, const Attributes& attributes) -> Tensors {
       const Tensor weights = weights_of(in, attributes);
       const Tensor d_scores =
           score_cotangent(weights, in[2], in.back()) * attributes.get<double>("scale");
       return {matmul(d_scores, transposed(in[1])), matmul(transposed(in[0]), d_scores),
               matmul(transposed(weights), in.back())};
     }});

const Op kAttention({.name = "attention",
                     .attributes = {{"scale", kFloat}, {"masked", kInt}, {"zero_nan", kInt}},
                     .dtypes = kFloats,
                     .infer = [](const Inference& in) -> Types {
                       Types types = operand_types(in);
                       if (types[0].shape) types[0].shape->back() = types[2].shape->back();
                       return {types[0]};
                     },
                     .vjp =
                         [](Vjp& v) {
                           const auto backward = [&] {
                             Tensors operands = v.inputs;
                             operands.push_back(v.cotangent());
                             return kAttentionBackward.apply(operands, v.attributes);
                           };
                           const Tensor part =
                               v.operand == kMask
                                   ? score_cotangent(weights_of(v.inputs, v.attributes), v.input(2),
                                                     v.cotangent())
                                   : v.once(backward)[v.operand];
                           return sum_to_shape(part, shape_of(v.input(v.operand)));
                         },
                     .expand = [](const Tensors& in, const Attributes& attributes) -> Tensors {
                       return {matmul(weights_of(in, attributes), in[2])};
                     }});

}  // namespace

Tensor attend(const Tensor& queries, const Tensor& keys, const Tensor& values, const Tensor& mask,
              double scale, bool zero_nan) {
  Tensors operands{queries, keys, values};
  if (mask.defined()) operands.push_back(mask);
  return kAttention(operands,
                    {{"scale", scale}, {"masked", mask.defined()}, {"zero_nan", zero_nan}});
}

}  // namespace pullback::ops
