#include "ops/cross_entropy.h"

#include "graph/all_ops.h"
#include "ops/rules.h"

namespace pullback::ops {
namespace {

using At = CrossEntropyOperands;

Tensor log_probabilities(const Tensors& in, const At& at) {
  Tensor logits = matmul(in[At::rows(0)], in[At::matrix(0)]);
  for (size_t i = 1; i < at.products; ++i)
    logits = logits + matmul(in[At::rows(i)], in[At::matrix(i)]);
  return log_softmax(at.has_bias ? logits + in[at.bias()] : logits);
}

Tensor is_label(const Tensors& in) {
  return equal(expand_dims(in[At::kLabels], -1), arange(0, size_of(in[At::matrix(0)], 1)));
}

Tensor losses_of(const Tensors& in, const Tensor& scores) {
  return -sum(where(is_label(in), scores, 0), -1) * in[At::kWeights];
}

/// Checks the operands, and gives the type of the losses.
Type losses_type(const Inference& in, bool backward) {
  if (in.size() < At::rows(1) + (backward ? 1 : 0)) fail("it needs at least one product");
  const At at(in.size(), backward);
  const DType dtype = in.common_dtype(At::kWeights);
  if (in.array(At::kLabels).dtype != DType::kInt64)
    fail("the labels must be int64, not {}", to_string(in.type(At::kLabels)));
  std::optional<Dims> shape = in.shape(At::kLabels);
  const auto require = [&](size_t i, const std::optional<Dims>& wanted) {
    if (ir::compatible(in.shape(i), wanted)) return;
    fail("{} does not fit the labels {} and the matrix {}", to_string(in.type(i)),
         to_string(in.type(At::kLabels)), to_string(in.type(At::matrix(0))));
  };
  require(At::kWeights, shape);
  if (backward) require(at.cotangent(), shape);
  int64_t classes = kUnknown;
  for (size_t i = 0; i < at.products; ++i) {
    require(At::matrix(i), Dims{kUnknown, classes});
    const Dims matrix = *ir::refine(in.shape(At::matrix(i)), Dims{kUnknown, classes});
    classes = matrix[1];
    require(At::transposed(i), Dims{classes, matrix[0]});
    if (shape) require(At::rows(i), join(*shape, {matrix[0]}));
    if (const std::optional<Dims>& rows = in.shape(At::rows(i)); rows && !rows->empty())
      shape = ir::refine(shape, rows->sub(0, rows->size() - 1));
  }
  if (at.has_bias) require(at.bias(), Dims{classes});
  return {dtype, shape};
}

Types backward_types(const Inference& in) {
  Types types{losses_type(in, true)};
  const At at(in.size(), true);
  for (size_t i = 0; i < at.products; ++i)
    types.insert(types.end(), {in.type(At::rows(i)), in.type(At::matrix(i))});
  if (at.has_bias) types.push_back(in.type(at.bias()));
  return types;
}

Tensors expand_backward(const Tensors& in, const Attributes& attributes) {
  const At at(in.size(), true);
  const Tensor scores = log_probabilities(in, at);
  const Tensor factors = expand_dims(in[at.cotangent()] * in[At::kWeights], -1);
  const Tensor chosen = where(is_label(in), factors, 0);
  const Tensor d_logits = exp(scores) * sum(chosen, -1, true) - chosen;
  Tensors results{losses_of(in, scores)};
  for (size_t i = 0; i < at.products; ++i) {
    results.push_back(matmul(d_logits, in[At::transposed(i)]));
    results.push_back(matmul(transpose(as_matrix(in[At::rows(i)])), as_matrix(d_logits)));
  }
  if (at.has_bias) results.push_back(sum(as_matrix(d_logits), 0));
  for (const int64_t output : attributes.get<Dims>("unused"))
    results.at(output) = zeros_like(results.at(output));
  return results;
}

Tensor cross_entropy_vjp(Vjp& v) {
  const At at(v.inputs.size(), false);
  Tensors operands = v.inputs;
  if (v.operand == At::kWeights) {
    operands[At::kWeights] = v.cotangent();
    return kLinearCrossEntropy(operands);
  }
  const size_t product = (v.operand - At::rows(0)) / 3;
  if (v.operand == At::transposed(product)) return {};
  operands.push_back(v.cotangent());
  const Tensors& parts = v.once([&] {
    return kLinearCrossEntropyBackward.apply(operands, {{"unused", Dims()}});
  });
  if (product == at.products) return parts[at.bias_output()];
  return parts[v.operand == At::rows(product) ? At::rows_output(product)
                                              : At::matrix_output(product)];
}

/// Those of one pass through product `i`.
int64_t product_work(const RunShapes& s, size_t i) {
  return product(s.input(At::rows(i))) * s.input(At::matrix(i))[1];
}

int64_t forward_work(const RunShapes& s) {
  int64_t total = 0;
  for (size_t i = 0; i < At(s.inputs.size(), false).products; ++i) total += product_work(s, i);
  return total;
}

int64_t backward_work(const RunShapes& s) {
  const Dims& unused = s.attributes.get<Dims>("unused");
  int64_t total = 0;
  for (size_t i = 0; i < At(s.inputs.size(), true).products; ++i) {
    total += product_work(s, i);
    for (const size_t output : {At::rows_output(i), At::matrix_output(i)})
      total += unused.contains(static_cast<int64_t>(output)) ? 0 : product_work(s, i);
  }
  return total;
}

}  // namespace

/// It gives the losses too, so that a step of training computes the logits only once. The outputs
/// that "unused" lists are zeros, and cost nothing.
const Op kLinearCrossEntropyBackward({.name = "linear_cross_entropy_backward",
                                      .attributes = {{"unused", kInts}},
                                      .dtypes = kFloats,
                                      .infer = backward_types,
                                      .expand = expand_backward,
                                      .multiply_adds = backward_work});

const Op kLinearCrossEntropy({.name = "linear_cross_entropy",
                              .dtypes = kFloats,
                              .infer = [](const Inference& in) -> Types {
                                return {losses_type(in, false)};
                              },
                              .vjp = cross_entropy_vjp,
                              .expand = [](const Tensors& in, const Attributes&) -> Tensors {
                                return {losses_of(in, log_probabilities(in, At(in.size(), false)))};
                              },
                              .multiply_adds = forward_work});

Tensor linear_cross_entropy(const Logits& logits, const Tensor& labels, const Tensor& weights) {
  Tensors operands{labels, weights};
  for (const auto& [rows, matrix] : logits.products)
    operands.insert(operands.end(), {rows, matrix, transpose(matrix)});
  if (logits.bias.defined()) operands.push_back(logits.bias);
  return kLinearCrossEntropy(operands);
}

}  // namespace pullback::ops
