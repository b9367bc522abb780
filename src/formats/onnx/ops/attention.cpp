// Attention and rotary embeddings.
#include <cmath>

#include "formats/onnx/ops/shared.h"

namespace pullback::onnx {
namespace {

/// What a mask adds to the scores. Keys past its end are shut out.
Tensor mask_bias(const Tensor& mask, const Tensor& key) {
  const DType dtype = key.dtype();
  const Tensor bias =
      mask.dtype() == DType::kBool ? where(mask, scalar(0, dtype), -HUGE_VAL) : astype(mask, dtype);
  const Tensor length = size_of(bias, -1);
  return pad_last(bias, 0, where(equal(length, 1), 0, size_of(key, 2) - length),
                  {.value = -HUGE_VAL});
}

/// `scores` with the mask added, and without the keys that lie in the future or in the padding.
Tensor masked(const Node& node, Tensor scores, const Tensor& query, const Tensor& key) {
  if (node.has_input(3)) scores = scores + widened(mask_bias(node.input(3), key));
  if (node.flag("is_causal")) {
    const Operand past = node.has_input(4) ? Operand(size_of(node.input(4), 2)) : Operand(0);
    scores = where(causal_mask(query, key, past), scores, -HUGE_VAL);
  }
  if (!node.has_input(6)) return scores;
  return where(arange(0, size_of(key, 2)) < with_trailing_axes(node.input(6), 3), scores,
               -HUGE_VAL);
}

Outputs Attention(const Node& node) {
  const int64_t query_heads = node.count("q_num_heads", 0, 0);
  const int64_t key_heads = node.count("kv_num_heads", 0, 0);
  const bool is_flat = node.input().has_rank() ? node.input().rank() == 3 : query_heads != 0;
  const auto heads = [&](size_t i, int64_t count) {
    return is_flat ? split_heads(node.input(i), count) : with_rank(node.input(i), 4);
  };
  const auto after_past = [&](size_t i, const Tensor& x) {
    return node.has_input(i) ? concatenate({node.input(i), x}, 2) : x;
  };
  const Tensor query = heads(0, query_heads);
  const Tensor key = after_past(4, heads(1, key_heads));
  const Tensor value = after_past(5, heads(2, key_heads));
  const DType dtype = query.dtype();

  const Tensor product = matmul(widened(query), swapaxes(widened(share_heads(key, query)), 2, 3));
  const DType wide = product.dtype();
  const Tensor raw = node.has("scale") ? product * node.number("scale")
                                       : product * rsqrt(astype(size_of(query, 3), wide));
  const Tensor scores = masked(node, soft_capped(node, raw), query, key);
  const Tensor weights =
      astype(softmax(astype(scores, node.dtype("softmax_precision", wide))), wide);
  const Tensor y = astype(matmul(weights, astype(share_heads(value, query), wide)), dtype);

  const int64_t stage = node.integer("qk_matmul_output_mode", 0);
  if (stage < 0 || stage > 3) throw Unsupported(fmt::format("qk_matmul_output_mode={}", stage));
  const Tensors stages = {raw, stage == 1 ? masked(node, raw, query, key) : Tensor(), scores,
                          weights};
  return {is_flat ? merge_heads(y) : y, key, value, astype(stages[stage], dtype)};
}

Outputs RotaryEmbedding(const Node& node) {
  const int64_t heads = node.count("num_heads", 0, 0);
  const bool is_flat = node.input().has_rank() ? node.input().rank() == 3 : heads != 0;
  const Tensor x = is_flat ? split_heads(node.input(), heads) : node.input();
  const int64_t turned = node.count("rotary_embedding_dim", 0, 0);
  const auto table = [&](size_t i) {
    const Tensor rows = node.has_input(3) ? take(node.input(i), node.input(3)) : node.input(i);
    const Tensor pairs = turned != 0 ? node.literal(turned / 2) : floor_divide(size_of(x, 3), 2);
    return expand_dims(take(rows, arange(0, pairs), -1), -3);
  };
  const Tensor y = rotate(x, table(1), table(2), node.flag("interleaved"));
  return is_flat ? merge_heads(y) : y;
}

const Importers kAttention(kDefaultDomain,
                           {{"Attention", Attention}, {"RotaryEmbedding", RotaryEmbedding}});

}  // namespace

Tensor split_heads(const Tensor& x, int64_t heads) {
  if (heads < 1) fail("there cannot be {} heads", heads);
  const Tensor shape =
      joined({size_of(x, 0), size_of(x, 1), heads, floor_divide(size_of(x, 2), heads)});
  return swapaxes(reshape(x, shape), 1, 2);
}

Tensor merge_heads(const Tensor& x) { return merge_from(swapaxes(x, 1, 2), 2); }

Tensor share_heads(const Tensor& x, const Tensor& query) {
  if (x.dim(1) != kUnknown && x.dim(1) == query.dim(1)) return x;
  return ops::repeat_each(x, floor_divide(size_of(query, 1), size_of(x, 1)), 1);
}

Tensor soft_capped(const Node& node, const Tensor& scores) {
  const double cap = node.number("softcap", 0);
  return cap > 0 ? tanh(scores / cap) * cap : scores;
}

Tensor causal_mask(const Tensor& query, const Tensor& key, const Operand& offset) {
  return arange(0, size_of(key, 2)) <= expand_dims(arange(0, size_of(query, 2)), 1) + offset;
}

Tensor rotate(const Tensor& x, const Tensor& cosines, const Tensor& sines, bool interleaved) {
  const Tensor pairs = size_of(cosines, -1);
  const Tensor end = 2 * pairs;
  const Tensor a = interleaved ? slice(x, 0, end, -1, 2) : slice(x, 0, pairs, -1);
  const Tensor b = interleaved ? slice(x, 1, end, -1, 2) : slice(x, pairs, end, -1);
  const Tensor turned =
      stack({a * cosines - b * sines, a * sines + b * cosines}, interleaved ? -1 : -2);
  return concatenate({merge_from(turned, -2), slice(x, end, INT64_MAX, -1)}, -1);
}

}  // namespace pullback::onnx
