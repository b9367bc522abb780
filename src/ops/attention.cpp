// Attention: a composite whose kernels never hold more than a few rows of its weights.
#include "ops/attention.h"

#include <algorithm>

#include "graph/all_ops.h"
#include "ops/rules.h"

namespace pullback::ops {
namespace {

/// The operands are the queries, the keys, the values, the mask if `masked`, and then any others.
constexpr size_t kMask = 3;

Tensor softmax_of(const Tensors& in, const Attributes& attributes) {
  const Tensor scores = matmul(in[0], in[1]) * attributes.get<double>("scale");
  if (!attributes.flag("masked")) return softmax(scores);
  // A large finite mask rounds the scores away in float16. "dtype" keeps that so if a plan computes
  // the rest in a wider type.
  const Tensor masked = astype(scores + in[kMask], attributes.get<DType>("dtype"));
  return softmax(astype(masked, scores.dtype()));
}

/// `x`, with zeros where `weights` are NaN if the op says so.
Tensor guarded(const Tensor& x, const Tensor& weights, const Attributes& attributes) {
  return attributes.flag("zero_nan") ? where(isnan(weights), 0, x) : x;
}

Tensor weights_of(const Tensors& in, const Attributes& attributes) {
  const Tensor weights = softmax_of(in, attributes);
  return guarded(weights, weights, attributes);
}

Tensor score_cotangent(const Tensors& in, const Attributes& attributes, const Tensor& cotangent) {
  const Tensor weights = softmax_of(in, attributes);
  const Tensor d_weights = guarded(matmul(cotangent, transposed(in[2])), weights, attributes);
  // The values may have more heads than the weights.
  return ops::kSoftmaxBackward({broadcast_to(weights, shape_of(d_weights)), d_weights},
                               {{"axis", -1}});
}

/// The kernels broadcast the mask to the scores, so it may not be larger than they are.
void check_mask(const Inference& in, const Dims& scores) {
  if (!in.attributes.flag("masked") || !in.shape(kMask)) return;
  const Dims& mask = *in.shape(kMask);
  bool fits = mask.size() <= scores.size();
  for (size_t i = 1; fits && i <= mask.size(); ++i) {
    const int64_t length = mask[mask.size() - i];
    fits = length == 1 || ir::compatible(Dims{length}, Dims{scores[scores.size() - i]});
  }
  if (!fits) {
    fail("the mask {} does not broadcast to the scores {}", to_string(in.type(kMask)),
         to_string(scores));
  }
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
  check_mask(in, join(batch, {(*in.shape(0))[in.shape(0)->size() - 2], in.shape(1)->back()}));
  for (size_t i = 0; i < kMask; ++i)
    types[i].shape = join(batch, in.shape(i)->sub(in.shape(i)->size() - 2));
  return types;
}

/// Whether the keys and the values are shared along the last axis of the batch.
bool is_grouped(const Tensors& in) {
  return std::ranges::all_of(std::span(in).subspan(1, 2), [](const Tensor& x) {
    return x.has_rank() && x.rank() >= 3 && x.dim(-3) == 1;
  });
}

Types backward_types(const Inference& in) {
  Types types = operand_types(in);
  for (const size_t i : {1, 2}) {
    if (!in.attributes.flag("grouped") || !types[i].shape) continue;
    (*types[i].shape)[normalize_axis(-3, types[i].shape->size())] = 1;
  }
  return types;
}

}  // namespace

/// Takes the result's cotangent last, and gives those of the queries, keys and values. With
/// "grouped", the last two are summed over the last axis of the batch.
const Op kAttentionBackward(
    {.name = "attention_backward",
     .attributes = {{"scale", kFloat},
                    {"masked", kInt},
                    {"dtype", kDType},
                    {"zero_nan", kInt},
                    {"grouped", kInt}},
     .dtypes = kFloats,
     .infer = backward_types,
     .expand = [](const Tensors& in, const Attributes& attributes) -> Tensors {
       const Tensor d_scores =
           score_cotangent(in, attributes, in.back()) * attributes.get<double>("scale");
       const auto shared = [&](const Tensor& x) {
         return attributes.flag("grouped") ? sum(x, -3, true) : x;
       };
       return {matmul(d_scores, transposed(in[1])), shared(matmul(transposed(in[0]), d_scores)),
               shared(matmul(transposed(weights_of(in, attributes)), in.back()))};
     },
     .multiply_adds =
         [](const RunShapes& s) {
           return 2 * (product(s.output()) + product(*s.inputs.back().shape)) * s.input(1).back();
         }});

const Op kAttention(
    {.name = "attention",
     .attributes = {{"scale", kFloat}, {"masked", kInt}, {"dtype", kDType}, {"zero_nan", kInt}},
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
             return kAttentionBackward.apply(operands,
                                             v.attributes.with("grouped", is_grouped(v.inputs)));
           };
           const Tensor part = v.operand == kMask
                                   ? score_cotangent(v.inputs, v.attributes, v.cotangent())
                                   : v.once(backward)[v.operand];
           return sum_to_shape(part, shape_of(v.input(v.operand)));
         },
     .expand = [](const Tensors& in, const Attributes& attributes) -> Tensors {
       return {matmul(weights_of(in, attributes), in[2])};
     },
     .multiply_adds =
         [](const RunShapes& s) {
           const int64_t queries = product(s.output().sub(0, s.output().size() - 1));
           return queries * s.input(1).back() * (s.input().back() + s.output().back());
         }});

Tensor attend(const Tensor& queries, const Tensor& keys, const Tensor& values, const Tensor& mask,
              double scale, bool zero_nan) {
  Tensors operands{queries, keys, values};
  if (mask.defined()) operands.push_back(mask);
  return kAttention(operands, {{"scale", scale},
                               {"masked", mask.defined()},
                               {"dtype", queries.dtype()},
                               {"zero_nan", zero_nan}});
}

}  // namespace pullback::ops
