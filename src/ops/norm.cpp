// Softmax and the normalisations: composites, of which those along one axis have kernels.
#include "graph/all_ops.h"
#include "ops/batch_norm.h"
#include "ops/batching.h"
#include "ops/rules.h"
#include "pullback/grad.h"
#include "tensor/convert.h"

namespace pullback {
namespace {

using namespace ops;

Types along_axis_type(const Inference& in) {
  if (in.shape(0)) normalize_axis(in.attributes.integer("axis"), in.shape(0)->size());
  return first_type(in);
}

Tensor below_max(const Tensor& x, int64_t axis) { return x - stop_gradient(max(x, axis, true)); }

/// A normalised operand, and a factor for each of its rows.
Types normalized_types(const Inference& in) {
  Type factor = first_type(in)[0];
  if (factor.shape) (*factor.shape)[normalize_axis(-1, factor.shape->size())] = 1;
  return {first_type(in)[0], factor};
}

/// `x` over the root of its mean square, as `dtype`, and the factor that does that.
Tensors over_root_mean_square(const Tensor& x, DType dtype, const Attributes& attributes) {
  const Tensor factor = rsqrt(mean(square(x), -1, true) + attributes.get<double>("epsilon"));
  return {astype(x * factor, dtype), astype(factor, dtype)};
}

Tensor along_channels(const Tensor& vector, const Tensor& rank) {
  return expand_dims(vector, arange(1, rank - 1));
}

}  // namespace

/// Takes a softmax's output and its cotangent. A wholly masked row has weights of NaN, which models
/// replace afterwards. So a weight whose cotangent is zero passes nothing on, even if it is NaN.
const Op ops::kSoftmaxBackward({.name = "softmax_backward",
                                .attributes = {{"axis", kInt}},
                                .dtypes = kFloats,
                                .infer = along_axis_type,
                                .expand = [](const Tensors& in,
                                             const Attributes& attributes) -> Tensors {
                                  const Tensor& g = in[1];
                                  const Tensor y = where(isnan(in[0]) & equal(g, 0), 0, in[0]);
                                  return {y * (g - sum(y * g, attributes.integer("axis"), true))};
                                }});

const Op ops::kSoftmax({.name = "softmax",
                        .attributes = {{"axis", kInt}},
                        .dtypes = kFloats,
                        .infer = along_axis_type,
                        .vjp =
                            [](Vjp& v) {
                              return kSoftmaxBackward({v.output(), v.cotangent()}, v.attributes);
                            },
                        .expand = [](const Tensors& in, const Attributes& attributes) -> Tensors {
                          const int64_t axis = attributes.integer("axis");
                          const Tensor weights =
                              exp(below_max(astype(in[0], compute_type(in[0].dtype())), axis));
                          return {astype(weights / sum(weights, axis, true), in[0].dtype())};
                        },
                        .batch = batch_leading});

const Op ops::kLogSoftmax(
    {.name = "log_softmax",
     .attributes = {{"axis", kInt}},
     .dtypes = kFloats,
     .infer = along_axis_type,
     .vjp =
         [](Vjp& v) {
           return v.cotangent() -
                  exp(v.output()) * sum(v.cotangent(), v.attributes.integer("axis"), true);
         },
     .expand = [](const Tensors& in, const Attributes& attributes) -> Tensors {
       const int64_t axis = attributes.integer("axis");
       const Tensor shifted = below_max(astype(in[0], compute_type(in[0].dtype())), axis);
       // The largest term is 1, beside which a sum would lose the small ones.
       const Tensor is_largest = equal(shifted, 0);
       const Tensor ties = sum(astype(is_largest, shifted.dtype()), axis, true) - 1;
       const Tensor rest = sum(where(is_largest, expm1(shifted), exp(shifted)), axis, true);
       return {astype(shifted - log1p(rest + ties), in[0].dtype())};
     },
     .batch = batch_leading});

/// Takes both outputs of `standardize`, and the cotangent of the first.
const Op ops::kStandardizeBackward({.name = "standardize_backward",
                                    .dtypes = kFloats,
                                    .infer = first_type,
                                    .expand = [](const Tensors& in, const Attributes&) -> Tensors {
                                      const Tensor& y = in[0];
                                      const Tensor& g = in[2];
                                      return {in[1] *
                                              (g - mean(g, -1, true) - y * mean(g * y, -1, true))};
                                    }});

/// Gives each row zero mean and unit variance. Its second output is the factor that it used.
const Op ops::kStandardize(
    {.name = "standardize",
     .attributes = {{"epsilon", kFloat}},
     .dtypes = kFloats,
     .infer = normalized_types,
     .vjp =
         [](Vjp& v) {
           return kStandardizeBackward({v.output(0), v.output(1), v.cotangent()});
         },
     .expand = [](const Tensors& in, const Attributes& attributes) -> Tensors {
       const DType dtype = in[0].dtype();
       const Tensor x = astype(in[0], compute_type(dtype));
       return over_root_mean_square(x - mean(x, -1, true), dtype, attributes);
     },
     .residuals = 1,
     .batch = batch_leading});

/// Takes both outputs of `rms_norm`, and the cotangent of the first.
const Op ops::kRmsNormBackward({.name = "rms_norm_backward",
                                .dtypes = kFloats,
                                .infer = first_type,
                                .expand = [](const Tensors& in, const Attributes&) -> Tensors {
                                  const Tensor& y = in[0];
                                  const Tensor& g = in[2];
                                  return {in[1] * (g - y * mean(g * y, -1, true))};
                                }});

/// Gives each row a mean square of 1. Its second output is the factor that it used.
const Op ops::kRmsNorm({.name = "rms_norm",
                        .attributes = {{"epsilon", kFloat}},
                        .dtypes = kFloats,
                        .infer = normalized_types,
                        .vjp =
                            [](Vjp& v) {
                              return kRmsNormBackward({v.output(0), v.output(1), v.cotangent()});
                            },
                        .expand = [](const Tensors& in, const Attributes& attributes) -> Tensors {
                          const DType dtype = in[0].dtype();
                          return over_root_mean_square(astype(in[0], compute_type(dtype)), dtype,
                                                       attributes);
                        },
                        .residuals = 1,
                        .batch = batch_leading});

// It stays a node so that training can tell the statistics from the parameters.
const Op ops::kBatchNorm(
    {.name = "batch_norm",
     .attributes = {{"epsilon", kFloat}, {"momentum", kFloat}},
     .dtypes = kFloats,
     .infer = [](const Inference& in) -> Types {
       const std::optional<Dims>& shape = in.shape(0);
       const Dims channels{shape ? (*shape)[normalize_axis(1, shape->size())] : kUnknown};
       for (size_t i = 1; i < in.size(); ++i) {
         if (!ir::compatible(in.shape(i), channels)) {
           fail("cannot normalise the channels of {} with {}", to_string(in.type(0)),
                to_string(in.type(i)));
         }
       }
       return first_type(in);
     },
     .expand = [](const Tensors& in, const Attributes& attributes) -> Tensors {
       const auto wide = [&](size_t i) { return astype(in[i], compute_type(in[i].dtype())); };
       const Tensor rank = early_rank(in[0]);
       const Tensor factor = wide(1) / sqrt(wide(4) + attributes.get<double>("epsilon"));
       const Tensor shift = wide(2) - wide(3) * factor;
       return {astype(wide(0) * along_channels(factor, rank) + along_channels(shift, rank),
                      in[0].dtype())};
     }});

Tensor softmax(const Tensor& x, int64_t axis) { return kSoftmax({x}, {{"axis", axis}}); }
Tensor log_softmax(const Tensor& x, int64_t axis) { return kLogSoftmax({x}, {{"axis", axis}}); }

Tensor layer_norm(const Tensor& x, const Tensor& scale, const Tensor& bias, double epsilon) {
  Tensor y = kStandardize({x}, {{"epsilon", epsilon}});
  if (scale.defined()) y = y * scale;
  return bias.defined() ? y + bias : y;
}

Tensor batch_norm(const Tensor& x, const Tensor& scale, const Tensor& bias, const Tensor& mean,
                  const Tensor& variance, double epsilon) {
  return batch_norm_with_momentum({x, scale, bias, mean, variance}, epsilon, kUsualMomentum);
}

Tensor ops::batch_norm_with_momentum(const Tensors& operands, double epsilon, double momentum) {
  const bool is_given = momentum > 0 && momentum < 1;
  return kBatchNorm(operands,
                    {{"epsilon", epsilon}, {"momentum", is_given ? momentum : kUsualMomentum}});
}

}  // namespace pullback
