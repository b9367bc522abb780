// The ops that `fuse_norms` makes. Their flags say which of the optional operands follow.
#include "graph/all_ops.h"
#include "ops/rules.h"

namespace pullback::ops {
namespace {

Types norm_layer_types(const Inference& in) {
  const Type result = broadcast_type(in)[0];
  Types types{result, result};
  if (result.shape) types[1].shape->back() = 1;
  for (const char* kept : {"keeps_normal", "keeps_total"}) {
    if (in.attributes.flag(kept)) types.push_back(result);
  }
  return types;
}

Tensors expand_norm_layer(const Tensors& in, const Attributes& attributes) {
  size_t next = 1;
  const Tensor total = attributes.flag("addend") ? in[0] + in[next++] : in[0];
  Tensors results = (attributes.flag("centers") ? kStandardize : kRmsNorm)
                        .apply({total}, {{"epsilon", attributes.get<double>("epsilon")}});
  if (attributes.flag("keeps_normal")) results.push_back(results[0]);
  if (attributes.flag("keeps_total")) results.push_back(total);
  if (attributes.flag("scale")) results[0] = results[0] * in[next++];
  if (attributes.flag("bias")) results[0] = results[0] + in[next];
  return results;
}

Tensors expand_norm_layer_backward(const Tensors& in, const Attributes& attributes) {
  const Tensor g = attributes.flag("scale") ? in[2] * in[3] : in[2];
  const Tensor dx =
      (attributes.flag("centers") ? kStandardizeBackward : kRmsNormBackward)({in[0], in[1], g});
  return {attributes.flag("addend") ? dx + in.back() : dx};
}

}  // namespace

/// normal * scale + bias, where normal is `standardize` or `rms_norm` of the total, x + addend.
/// It also gives the norm's factors, and then the normal and the total if it keeps them.
const Op kNormLayer({.name = "norm_layer",
                     .attributes = {{"epsilon", kFloat},
                                    {"centers", kInt},
                                    {"addend", kInt},
                                    {"scale", kInt},
                                    {"bias", kInt},
                                    {"keeps_normal", kInt},
                                    {"keeps_total", kInt}},
                     .dtypes = kFloats,
                     .flags = kLowered,
                     .infer = norm_layer_types,
                     .expand = expand_norm_layer});

/// A norm's backward op, whose cotangent is first multiplied by a scale, plus an addend.
const Op kNormLayerBackward({.name = "norm_layer_backward",
                             .attributes = {{"centers", kInt}, {"scale", kInt}, {"addend", kInt}},
                             .dtypes = kFloats,
                             .flags = kLowered,
                             .infer = broadcast_type,
                             .expand = expand_norm_layer_backward});

/// From g and x, the sums of g * x and of g down to a shape. Both have as many terms as g * x.
const Op kScaleGradients(
    {.name = "scale_gradients",
     .attributes = {{"shape", kInts}},
     .dtypes = kFloats,
     .flags = kLowered,
     .infer =
         [](const Inference& in) {
           return Types(2, {broadcast_type(in)[0].dtype, in.attributes.get<Dims>("shape")});
         },
     .expand = [](const Tensors& in, const Attributes& attributes) -> Tensors {
       const Shape shape = attributes.get<Dims>("shape").to_vector();
       const Tensor terms = in[0] * in[1];
       return {sum_to_shape(terms, shape),
               sum_to_shape(broadcast_to(in[0], shape_of(terms)), shape)};
     }});

}  // namespace pullback::ops
