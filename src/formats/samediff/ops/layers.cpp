// Dense layers, normalisation and attention.
#include "formats/samediff/node.h"
#include "graph/all_ops.h"
#include "ops/rules.h"
#include "ops/shapes.h"
#include "pullback/ops/indexing.h"

namespace pullback::samediff {
namespace {

using namespace ops;

/// The arguments say whether to transpose each operand and the result, and then scale it.
OpOutputs Matmul(const SdNode& node) {
  const auto arranged = [&](size_t i, const Tensor& x) {
    const bool is_vector = x.has_rank() && x.rank() < 2;
    return node.integer(i, 0) != 0 && !is_vector ? transposed(x) : x;
  };
  if (node.real(1, 0) != 0) fail("it adds to its own output");
  node.ignore_from(kFlags);  // ND4J's importers repeat the transpositions there.
  const Tensor product =
      arranged(2, matmul(arranged(0, node.input()), arranged(1, node.input_like_first(1))));
  return node.real(0, 1) == 1 ? product : product * node.real(0);
}

/// Takes the scales of the products, those of the outputs, and then all left and all right
/// operands.
OpOutputs BatchedMatmul(const SdNode& node) {
  const auto operand = [&](size_t side, int64_t i) {
    const Tensor& x = node.input(2 + side * node.output_count() + i);
    return node.integer(side) == 1 || node.integer(side) == 'p' ? transposed(x) : x;
  };
  node.ignore_from(kIntegers, 2);  // The sizes and strides that BLAS needs.
  const Tensor scales = broadcast_to(node.input(0), node.output_count());
  Tensors products;
  for (int64_t i = 0; i < node.output_count(); ++i) {
    const Tensor product = matmul(operand(0, i), operand(1, i));
    products.push_back(product * astype(take(scales, i), product.dtype()));
  }
  return products;
}

/// A lone argument says whether to transpose the weight. Later versions have one for each operand
/// and for the result.
OpOutputs Linear(const SdNode& node) {
  const Shape transposes = node.integers();
  if (transposes.size() > 1 && transposes != Shape(transposes.size(), 0)) {
    fail("it transposes an operand or its result");
  }
  const Tensor& weight = node.input(1);
  return matmul(node.input(), node.integer(0, 0) == 1 ? transposed(weight) : weight) +
         node.input(2);
}

OpOutputs ReluLayer(const SdNode& node) { return relu(Linear(node).values[0]); }

/// A vector that broadcasts along the second axis of `x`, or else along its last.
Tensor along_channels(const Tensor& vector, const Tensor& x, bool come_first) {
  return come_first ? with_trailing_axes(vector, axes_after(x, 1)) : vector;
}

OpOutputs BiasAdd(const SdNode& node) {
  return node.input() + along_channels(node.input_like_first(1), node.input(), node.flag(0));
}

OpOutputs Softmax(const SdNode& node) { return softmax(node.input(), node.integer(0, -1)); }
OpOutputs LogSoftmax(const SdNode& node) { return log_softmax(node.input(), node.integer(0, -1)); }

OpOutputs SoftmaxBackward(const SdNode& node) {
  const int64_t axis = node.integer(0, -1);
  const Tensor y = softmax(node.input(), axis);
  return y * (node.input(1) - sum(y * node.input(1), axis, true));
}

OpOutputs ConcatenatedRelu(const SdNode& node) {
  return relu(concatenate({node.input(), -node.input()}, -1));
}

/// The slopes are shared along the first axis, and those that the arguments list.
OpOutputs Prelu(const SdNode& node) {
  const Tensor& x = node.input();
  Shape shared = node.integers();
  shared.push_back(0);
  const Tensor shape =
      scatter(shape_of(x), Tensor::from(shared), ones(shared.size(), DType::kInt64));
  return leaky_relu(x, reshape(node.input(1), shape));
}

/// The arguments say whether there is a scale and a bias, and then which axes those span.
OpOutputs BatchNorm(const SdNode& node) {
  const Tensor& x = node.input();
  const bool has_scale = node.integer(0) != 0;
  const Tensor scale = has_scale ? node.input(3) : ones_like(node.input(1));
  const Tensor bias = node.integer(1) != 0 ? node.input(has_scale ? 4 : 3) : zeros_like(scale);
  const Shape axes = node.integers(2);
  if (axes.size() > 1) {
    return (x - node.input(1)) * rsqrt(node.input(2) + node.real(0)) * scale + bias;
  }
  const int64_t axis = axes.empty() ? -1 : axes[0];
  return moveaxis(batch_norm(axis == 1 ? x : moveaxis(x, axis, 1), scale, bias, node.input(1),
                             node.input(2), node.real(0)),
                  1, axis);
}

OpOutputs LayerNorm(const SdNode& node) {
  const Tensor& x = node.input();
  const Tensor y = standardized(x, Tensor::from(node.integers())) *
                   along_channels(node.input(1), x, node.flag(0, true));
  return node.has_input(2) ? y + along_channels(node.input(2), x, node.flag(0, true)) : y;
}

/// All three are [..., depth, positions], and the mask is [batch, keys]. Gives the result and the
/// weights.
Tensors attend(const SdNode& node, const Tensors& inputs, const Tensor& mask) {
  node.ignore(kIntegers, 1);  // Whether the weights are an output.
  Tensor scores = matmul(transposed(inputs[0]), inputs[1]);
  if (node.integer(0) != 0) scores = scores * rsqrt(astype(size_of(inputs[0], -2), scores.dtype()));
  if (mask.defined()) {
    const Tensor between = arange(1, rank_of(scores) - 1);
    scores = scores + expand_dims(astype(mask, scores.dtype()) - 1, between) * 1e9;
  }
  const Tensor weights = softmax(scores);
  return {transposed(matmul(weights, transposed(inputs[2]))), transposed(weights)};
}

OpOutputs Attention(const SdNode& node) {
  return attend(node, {node.input(0), node.input(1), node.input(2)}, node.optional_input(3));
}

OpOutputs MultiHeadAttention(const SdNode& node) {
  Tensors heads;
  for (size_t i = 0; i < 3; ++i) {
    heads.push_back(matmul(node.input(3 + i), expand_dims(node.input(i), 1)));
  }
  const Tensors attended = attend(node, heads, node.optional_input(7));
  const Tensor& each = attended[0];
  const Tensor together = reshape(each, joined({size_of(each, 0), -1, size_of(each, -1)}));
  return {matmul(transposed(node.input(6)), together), attended[1]};
}

/// Keras's layer: queries, values and keys are [batch, positions, depth], and a mask for each of
/// the first two follows, or an empty array. Gives the result, the weights and their logits.
OpOutputs KerasAttention(const SdNode& node) {
  const Tensor& queries = node.input();
  if (queries.rank() > 3 || node.has_input(5)) fail("it has heads, a bias or a cache");
  if (node.real(1, 0) != 0) fail("it has dropout");
  node.ignore(kFlags, 1);  // Whether it is training, which matters only to dropout.
  if (!(node.real(0, 1) > 0)) fail("its scale is not positive");
  const auto has_mask = [&](size_t i) {
    return node.has_input(i) && node.input(i).size() != 0 && node.input(i).rank() > 0;
  };
  Tensor logits =
      matmul(queries, transposed(node.input(node.has_input(2) ? 2 : 1))) * node.real(0, 1);
  Tensor seen = scalar(true, DType::kBool);
  if (node.flag(0)) seen = positions_along(logits, -1) <= positions_along(logits, -2);
  if (has_mask(4)) seen = seen & expand_dims(astype(node.input(4), DType::kBool), -2);
  logits = where(seen, logits, logits - 1e9);
  const Tensor weights = softmax(logits);
  Tensor result = matmul(weights, node.input(1));
  if (has_mask(3)) result = result * expand_dims(astype(node.input(3), result.dtype()), -1);
  return {result, weights, logits};
}

}  // namespace

void add_layers_importers(Importers& table) {
  table.add({
      {"matmul", Matmul, &ops::kMatmul},
      {"mmul", Matmul, &ops::kMatmul},
      {"batched_gemm", BatchedMatmul},
      {"xw_plus_b", Linear},
      {"relu_layer", ReluLayer},
      {"biasadd", BiasAdd},
      {"softmax", Softmax, &ops::kSoftmax},
      {"log_softmax", LogSoftmax, &ops::kLogSoftmax},
      {"softmax_bp", SoftmaxBackward},
      {"crelu", ConcatenatedRelu},
      {"prelu", Prelu},
      {"batchnorm", BatchNorm},
      {"batchnorm_new", BatchNorm},
      {"layer_norm", LayerNorm},
      {"dot_product_attention", Attention},
      {"dot_product_attention_v2", KerasAttention},
      {"multi_head_dot_product_attention", MultiHeadAttention},
  });
}

}  // namespace pullback::samediff
