// Normalisations and losses.
#include "formats/onnx/ops/shared.h"
#include "graph/all_ops.h"
#include "ops/batch_norm.h"
#include "pullback/ops/spatial.h"

namespace pullback::onnx {
namespace {

double epsilon_of(const OnnxNode& node) { return node.number("epsilon", 1e-5F); }

/// Zero mean and unit variance over the axes from `first` on.
Tensor standardized(const Tensor& x, int64_t first, double epsilon) {
  if (first == -1 || (x.has_rank() && first == x.rank() - 1)) return layer_norm(x, {}, {}, epsilon);
  return reshape(layer_norm(merge_from_axis(x, first), {}, {}, epsilon), shape_of(x));
}

Tensor axes_from(const Tensor& x, int64_t first) {
  return first == -1 ? arange(-1, 0) : arange(axis_of(x, first), early_rank(x));
}

OpOutputs BatchNormalization(const OnnxNode& node) {
  const DType dtype = node.input().dtype();
  // Before opset 9 there could be statistics for each position.
  const bool spatial = node.flag("spatial", true);
  Tensors in = node.inputs();
  if (in.size() != 5) fail("it takes 5 inputs, but has {}", in.size());
  const bool mixed = in[1].dtype() != dtype || in[3].dtype() != dtype;
  for (size_t i = 0; i < in.size(); ++i) {
    if (mixed) in[i] = astype(in[i], compute_type(dtype));
    if (!spatial) in[i] = merge_from(in[i], i == 0 ? 1 : 0);
  }
  const double momentum = node.number("momentum", 0.9F);
  const auto normalized = [&](const Tensor& center, const Tensor& variance) {
    const Tensor y = astype(ops::batch_norm_with_momentum({in[0], in[1], in[2], center, variance},
                                                          epsilon_of(node), momentum),
                            dtype);
    return spatial ? y : reshape(y, shape_of(node.input()));
  };
  const bool training =
      node.opset() >= 14 ? node.flag("training_mode") : !node.flag("is_test") && node.wants(1);
  if (!training) return normalized(in[3], in[4]);

  const Tensor axes = joined({0, arange(2, early_rank(in[0]))});
  const Tensors batch = {mean(in[0], axes), var(in[0], axes)};
  Tensors outputs = {normalized(batch[0], batch[1])};
  for (size_t i = 0; i < 4; ++i) {
    const Tensor given = node.input(3 + i % 2);
    const Tensor value = i < 2 ? in[3 + i] * momentum + batch[i] * (1 - momentum) : batch[i % 2];
    outputs.push_back(reshape(astype(value, given.dtype()), shape_of(given)));
  }
  return outputs;
}

OpOutputs InstanceNormalization(const OnnxNode& node) {
  const Tensor x = node.input();
  return standardized(x, 2, epsilon_of(node)) * per_channel(node.input(1), x) +
         per_channel(node.input(2), x);
}

OpOutputs GroupNormalization(const OnnxNode& node) {
  const Tensor x = node.input();
  const int64_t groups = node.count("num_groups");
  node.ignore("stash_type");
  const Tensor grouped =
      reshape(x, joined({size_of(x, 0), groups, floor_divide(prod(shape_part(x, 1)), groups)}));
  const Tensor y = layer_norm(grouped, {}, {}, epsilon_of(node));
  // Before opset 21 there was a scale and a bias for each group.
  if (node.opset() < 21) {
    return reshape(y * per_channel(node.input(1), y) + per_channel(node.input(2), y), shape_of(x));
  }
  return reshape(y, shape_of(x)) * per_channel(node.input(1), x) + per_channel(node.input(2), x);
}

OpOutputs LayerNormalization(const OnnxNode& node) {
  const Tensor x = node.input();
  const int64_t axis = node.integer("axis", -1);
  const DType stash = node.dtype("stash_type", DType::kFloat32);
  const Tensor scale = node.input(1);
  const Tensor y = plus(astype(standardized(x, axis, epsilon_of(node)), scale.dtype()) * scale,
                        node.optional_input(2));
  if (node.output_count() == 1) return y;
  const Tensor axes = axes_from(x, axis);
  return {y, astype(mean(widened(x), axes, true), stash),
          astype(rsqrt(var(widened(x), axes, true) + epsilon_of(node)), stash)};
}

OpOutputs RMSNormalization(const OnnxNode& node) {
  const Tensor x = widened(node.input());
  const Tensor scale = node.input(1);
  const DType stash = node.dtype("stash_type", DType::kFloat32);
  const Tensor factor =
      rsqrt(mean(square(x), axes_from(x, node.integer("axis", -1)), true) + epsilon_of(node));
  return {astype(x * factor, scale.dtype()) * scale, astype(factor, stash)};
}

OpOutputs MeanVarianceNormalization(const OnnxNode& node) {
  const Tensor x = widened(node.input());
  const Shape listed = node.has("axes") ? node.integers("axes") : Shape{0, 2, 3};
  const Axes axes = listed.empty() ? Axes() : Axes(Ints(listed));
  const Tensor spread = sqrt(var(x, axes, true)) + node.number("epsilon", 1e-9F);
  return astype((x - mean(x, axes, true)) / spread, node.input().dtype());
}

OpOutputs LRN(const OnnxNode& node) {
  const ResponseNormOptions options{node.number("alpha", 1e-4F), node.number("beta", 0.75),
                                    node.number("bias", 1)};
  return astype(local_response_norm(widened(node.input()), node.count("size"), options),
                node.input().dtype());
}

Tensor negative_log_likelihood(const OnnxNode& node, const Tensor& log_probabilities) {
  const Tensor given = astype(node.input(1), DType::kInt64);
  const Tensor counted = node.has("ignore_index") ? not_equal(given, node.integer("ignore_index"))
                                                  : ones(shape_of(given), DType::kBool);
  const Tensor labels = where(counted, given, 0);
  const Tensor scores = widened(log_probabilities);
  const Tensor weights = node.has_input(2) ? where(counted, take(widened(node.input(2)), labels), 0)
                                           : astype(counted, scores.dtype());
  const Tensor picked = squeeze(take_along_axis(scores, expand_dims(labels, 1), 1), 1);
  Tensor loss = where(counted, -picked, 0) * weights;
  const size_t reduction = node.choice("reduction", {"mean", "sum", "none"});
  if (reduction != 2) loss = reduction == 0 ? sum(loss) / sum(weights) : sum(loss);
  return astype(loss, log_probabilities.dtype());
}

OpOutputs NegativeLogLikelihoodLoss(const OnnxNode& node) {
  return negative_log_likelihood(node, node.input());
}

OpOutputs SoftmaxCrossEntropyLoss(const OnnxNode& node) {
  const Tensor log_probabilities = log_softmax(node.input(), 1);
  return {negative_log_likelihood(node, log_probabilities), log_probabilities};
}

}  // namespace

void add_norm_importers(Importers& table) {
  table.add(kDefaultDomain, {
                                {"BatchNormalization", BatchNormalization, &ops::kBatchNorm},
                                {"GroupNormalization", GroupNormalization},
                                {"InstanceNormalization", InstanceNormalization},
                                {"LayerNormalization", LayerNormalization},
                                {"LRN", LRN},
                                {"MeanVarianceNormalization", MeanVarianceNormalization},
                                {"NegativeLogLikelihoodLoss", NegativeLogLikelihoodLoss},
                                {"RMSNormalization", RMSNormalization},
                                // ONNX Runtime's optimiser writes this one into the default domain.
                                {"SimplifiedLayerNormalization", RMSNormalization},
                                {"SoftmaxCrossEntropyLoss", SoftmaxCrossEntropyLoss},
                            });
}

}  // namespace pullback::onnx
