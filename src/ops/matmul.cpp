#include "graph/all_ops.h"
#include "ops/batching.h"
#include "ops/recomputed.h"
#include "ops/rules.h"

namespace pullback {
namespace {

using namespace ops;

Types product_type(const Inference& in) {
  const DType dtype = in.common_dtype(0, 1);
  if (!in.shape(0) || !in.shape(1)) return {{dtype}};
  const Dims& a = *in.shape(0);
  const Dims& b = *in.shape(1);
  const auto batch = [](const Dims& shape) {
    return shape.sub(0, std::max<size_t>(shape.size(), 2) - 2);
  };
  if (a.empty() || b.empty() || !ir::compatible(Dims{a.back()}, Dims{b[batch(b).size()]})) {
    fail("cannot multiply {} by {}", to_string(in.type(0)), to_string(in.type(1)));
  }
  Dims shape = ir::broadcast(batch(a), batch(b));
  if (a.size() > 1) shape.push_back(a[a.size() - 2]);
  if (b.size() > 1) shape.push_back(b.back());
  return {{dtype, shape}};
}

Tensor product_vjp(Vjp& v) {
  const auto has_rank = [](const Tensor& x, int64_t rank) {
    return x.has_rank() && x.rank() == rank;
  };
  Tensor a = v.input(0);
  Tensor b = v.input(1);
  Tensor g = v.cotangent();
  const bool of_vector = has_rank(v.input(v.operand), 1);
  if (has_rank(b, 1)) {
    b = expand_dims(b, -1);
    g = expand_dims(g, -1);
  }
  if (has_rank(a, 1)) {
    a = expand_dims(a, -2);
    g = expand_dims(g, -2);
  }
  Tensor part;
  if (v.operand == 0) {
    part = matmul(g, swapaxes(computed_again(b), -1, -2));
    if (!has_rank(b, 2)) part = sum_to_shape(part, shape_of(a));  // Only a stack broadcasts `a`.
  } else if (has_rank(b, 2)) {
    part = matmul(transpose(as_matrix(a)), as_matrix(g));  // One product sums over the batch too.
  } else {
    part = sum_to_shape(matmul(swapaxes(a, -1, -2), g), shape_of(b));
  }
  return of_vector ? ravel(part) : part;
}

Tensors batch_product(Batching& b) {
  if (!b.inputs[0].has_rank() || !b.inputs[1].has_rank()) return {};
  const auto left = b.row_rank(0).item<int64_t>();
  const auto right = b.row_rank(1).item<int64_t>();
  // Against one matrix or vector, the rows make one large product.
  if (!b.batched[1] && right <= 2) return b.apply();
  if (!b.batched[0] && left <= 2 && right == 1)
    return {matmul(b.inputs[1], transpose(b.inputs[0]))};
  Shape added;
  if (left == 1) b.inputs[0] = expand_dims(b.inputs[0], added.emplace_back(-2));
  if (right == 1) b.inputs[1] = expand_dims(b.inputs[1], added.emplace_back(-1));
  const Tensor rank = scalar(std::max({left, right, int64_t{2}}), DType::kInt64);
  return {squeeze(matmul(b.aligned(0, rank), b.aligned(1, rank)), added)};
}

}  // namespace

const Op ops::kMatmul({.name = "matmul",
                       .dtypes = kNumbers,
                       .flags = kNeverFails,
                       .infer = product_type,
                       .vjp = product_vjp,
                       .batch = batch_product,
                       .multiply_adds = [](const RunShapes& s) {
                         return product(s.output()) * s.input().back();
                       }});

Tensor matmul(const Tensor& a, const Tensor& b) { return kMatmul({a, b}); }

}  // namespace pullback
