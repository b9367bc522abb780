// The layers that work differently in training: see transform/training_mode.h.
#include <cmath>

#include "graph/all_ops.h"
#include "ops/batching.h"
#include "ops/dropout.h"
#include "ops/rules.h"
#include "ops/shapes.h"
#include "pullback/ops/random.h"
#include "tensor/convert.h"

namespace pullback {
namespace {

using namespace ops;

Tensor wide(const Tensor& x) { return astype(x, compute_type(x.dtype())); }

/// The channels of a batch, which lie along its axis 1.
struct BatchChannels {
  explicit BatchChannels(const Tensor& x)
      : rank(early_rank(x)),
        others(joined({0, arange(2, rank)})),
        count(prod(take(shape_of(x), others))) {}

  /// A number for each channel, shaped to broadcast against the batch.
  [[nodiscard]] Tensor spread(const Tensor& vector) const {
    return expand_dims(vector, arange(1, rank - 1));
  }

  Tensor rank;
  Tensor others;  ///< All other axes.
  Tensor count;   ///< The values in one channel.
};

Types statistics_types(DType dtype, const std::optional<Dims>& means) {
  const int64_t channels = means ? (*means)[0] : kUnknown;
  const Type vector{compute_type(dtype), Dims{channels}};
  return {{DType::kFloat64, Dims{3, channels}}, vector, vector};
}

Tensors expand_batch_statistics(const Tensors& in, const Attributes& attributes) {
  const Tensor x = wide(in[0]);
  const BatchChannels channels(x);
  const Tensor varies = channels.count > 1;
  const Tensor center = where(varies, mean(x, channels.others), wide(in[1]));
  const Tensor centered = x - channels.spread(center);
  const Tensor variance = where(varies, mean(square(centered), channels.others), wide(in[2]));

  const Tensor first = astype(center, DType::kFloat64);
  const Tensor second = astype(variance, DType::kFloat64) + square(first);
  const Tensor count = astype(where(varies, channels.count, 0), DType::kFloat64);
  return {stack({ones_like(first), first, second}) * count, center,
          rsqrt(variance + attributes.get<double>("epsilon"))};
}

Types training_norm_types(const Inference& in) {
  const Type result = kBatchNorm.infer(in)[0];
  Types types = statistics_types(result.dtype, in.shape(3));
  types.insert(types.begin(), result);
  return types;
}

Tensors expand_training_norm(const Tensors& in, const Attributes& attributes) {
  const BatchChannels channels(in[0]);
  const Tensors statistics = kBatchStatistics.apply({in[0], in[3], in[4]}, attributes);
  const Tensor normal =
      (wide(in[0]) - channels.spread(statistics[1])) * channels.spread(statistics[2]);
  const Tensor y = normal * channels.spread(wide(in[1])) + channels.spread(wide(in[2]));
  return {astype(y, in[0].dtype()), statistics[0], statistics[1], statistics[2]};
}

Tensors expand_training_norm_backward(const Tensors& in, const Attributes& /*attributes*/) {
  const Tensor g = wide(in[4]);
  const BatchChannels channels(g);
  const Tensor centered = wide(in[0]) - channels.spread(in[2]);
  const Tensor& factor = in[3];
  const Tensor of_bias = sum(g, channels.others);
  const Tensor of_scale = sum(g * centered, channels.others) * factor;
  const Tensor share = where(channels.count > 1, 1 / astype(channels.count, g.dtype()), 0);
  const Tensor through_statistics =
      channels.spread(of_bias * share) + centered * channels.spread(of_scale * factor * share);
  return {astype((g - through_statistics) * channels.spread(factor * wide(in[1])), in[0].dtype()),
          of_scale, of_bias};
}

Tensor training_norm_vjp(Vjp& v) {
  const auto gradients = [&] {
    return kTrainingNormBackward.apply(
        {v.input(0), v.input(1), v.output(2), v.output(3), v.cotangent()});
  };
  return v.operand < 3 ? astype(v.once(gradients)[v.operand], v.input().dtype()) : Tensor();
}

/// The rows become one batch, and each gets an equal share of its sums.
Tensors batch_training_norm(Batching& batch) {
  if (!batch.shares_from(1)) return {};
  const Tensor rows = batch.inputs[0];
  batch.inputs[0] =
      reshape(rows, joined({size_of(rows, 0) * size_of(rows, 1), shape_part(rows, 2)}));
  Tensors results = batch.apply();
  results[0] = reshape(results[0], shape_of(rows));
  results[1] = results[1] / astype(size_of(rows, 0), DType::kFloat64);
  for (Tensor& result : std::span(results).subspan(1))
    result = broadcast_to(result, batch.leading(shape_of(result)));
  return results;
}

}  // namespace

/// A file's dropout, switched off: it gives its operand.
const Op ops::kIdleDropout(
    {.name = "idle_dropout",
     .attributes = {{"rate", kFloat}, {"kind", kInt}, {"shared_axes", kInts}},
     .dtypes = kFloats,
     .flags = kRearranges | kReshapes | kNeverFails,
     .infer = first_type,
     .expand = [](const Tensors& in, const Attributes&) { return in; },
     .batch = batch_leading});

Tensor ops::idle_dropout(const Tensor& x, double rate, NoiseKind kind, const Shape& shared_axes) {
  return kIdleDropout(
      {x},
      {{"rate", rate}, {"kind", static_cast<int64_t>(kind)}, {"shared_axes", Dims(shared_axes)}});
}

Tensor ops::active_dropout(const random::Generator& generator, const Tensor& x, double rate,
                           NoiseKind kind, const Shape& shared_axes) {
  if (kind == NoiseKind::kAlphaDropout) return random::alpha_dropout(generator, x, rate);
  if (kind != NoiseKind::kDropout) {
    const Tensor noise = astype(random::normal(generator, shape_of(x)), x.dtype());
    if (kind == NoiseKind::kGaussianNoise) return x + noise * rate;
    return x * (1 + noise * std::sqrt(rate / (1 - rate)));
  }
  if (shared_axes.empty()) return random::dropout(generator, x, rate);
  const Tensor shape = scatter(shape_of(x), Tensor::from(shared_axes),
                               ones({std::ssize(shared_axes)}, DType::kInt64));
  return x * random::dropout(generator, ones(shape, x.dtype()), rate);
}

/// `batch_norm` by the batch's own mean and variance. One value in a channel has no variance, so it
/// takes the given statistics, and is not counted. The second output has three rows: each channel's
/// count, sum and sum of squares. These add up over any parts of a batch. The last two outputs are
/// the mean and the factor that it used.
///
/// It is not a pure function of one row under `vmap`, which normalises all rows together.
const Op ops::kTrainingNorm({.name = "training_norm",
                             .attributes = {{"epsilon", kFloat}},
                             .dtypes = kFloats,
                             .flags = kUnique,
                             .infer = training_norm_types,
                             .vjp = training_norm_vjp,
                             .expand = expand_training_norm,
                             .residuals = 3,
                             .batch = batch_training_norm});

/// Takes a batch and the running mean and variance. Gives the last three outputs of
/// `training_norm`.
const Op ops::kBatchStatistics(
    {.name = "batch_statistics",
     .attributes = {{"epsilon", kFloat}},
     .dtypes = kFloats,
     .flags = kUnique,
     .infer = [](const Inference& in) { return statistics_types(in.common_dtype(), in.shape(1)); },
     .expand = expand_batch_statistics});

/// Takes the batch, the scale, the last two outputs of `training_norm` and the cotangent of the
/// first. Gives the cotangents of the batch, the scale and the bias.
const Op ops::kTrainingNormBackward({.name = "training_norm_backward",
                                     .dtypes = kFloats,
                                     .flags = kUnique,
                                     .infer = [](const Inference& in) -> Types {
                                       return {in.type(0), in.type(2), in.type(2)};
                                     },
                                     .expand = expand_training_norm_backward});

}  // namespace pullback
