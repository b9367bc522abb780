// Attention and rotary embeddings.
#include <cmath>

#include "formats/onnx/ops/shared.h"
#include "ops/rope.h"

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

/// Which keys each query may see by their positions alone. Undefined if it may see them all.
Tensor visible_keys(const OnnxNode& node, const Tensor& query, const Tensor& key) {
  const Tensor count = node.has_input(6) ? with_trailing_axes(node.input(6), 3) : Tensor();
  // The queries follow the past keys, or else end where the padding starts.
  const Operand offset = node.has_input(4) ? Operand(size_of(node.input(4), 2))
                         : count.defined() ? Operand(count - size_of(query, 2))
                                           : Operand(0);
  const Tensor keys = arange(0, size_of(key, 2));
  const Tensor ahead = keys - (expand_dims(arange(0, size_of(query, 2)), 1) + offset);
  Tensor visible = count.defined() ? keys < count : Tensor();
  const auto require = [&](const Tensor& holds) {
    visible = visible.defined() ? visible & holds : holds;
  };
  const auto window = [&](std::string_view name) {
    const int64_t size = node.integer(name, -1);
    if (size < -1) fail("attribute \"{}\" cannot be {}", name, size);
    return size;
  };
  if (node.flag("is_causal")) require(ahead <= 0);
  if (const int64_t size = window("left_window_size"); size >= 0) require(ahead >= -size);
  if (const int64_t size = window("right_window_size"); size >= 0) require(ahead <= size);
  return visible;
}

/// All that is added to the scores, or undefined.
Tensor bias_of(const OnnxNode& node, const Tensor& query, const Tensor& key) {
  Tensor bias = node.has_input(3) ? mask_bias(node.input(3), key) : Tensor();
  const Tensor visible = visible_keys(node, query, key);
  if (!visible.defined()) return bias;
  return where(visible, bias.defined() ? bias : scalar(0, key.dtype()), -HUGE_VAL);
}

/// The products of queries and keys, scaled.
Tensor scores_of(const OnnxNode& node, const Tensor& query, const Tensor& key) {
  const Tensor product = matmul(query, swapaxes(key, 2, 3));
  return node.has("scale") ? product * node.number("scale")
                           : product * rsqrt(astype(size_of(query, 3), product.dtype()));
}

OpOutputs Attention(const OnnxNode& node) {
  const int64_t query_heads = node.count("q_num_heads", 0, 0);
  const int64_t key_heads = node.count("kv_num_heads", 0, 0);
  const bool is_flat = node.input().has_rank() ? node.input().rank() == 3 : query_heads != 0;
  const auto heads = [&](size_t i, int64_t count) {
    return is_flat ? split_heads(node.input(i), count) : with_rank(node.input(i), 4);
  };
  const auto after_past = [&](size_t i, const Tensor& x) {
    return node.has_input(i) ? concatenate({node.input(i), x}, 2) : x;
  };
  const Tensor all_keys = after_past(4, heads(1, key_heads));
  const Tensor all_values = after_past(5, heads(2, key_heads));
  const Tensor query = widened(heads(0, query_heads));
  const Tensor key = widened(share_heads(all_keys, query));
  const DType dtype = node.input().dtype();
  const DType wide = query.dtype();
  const Tensor value = astype(share_heads(all_values, query), wide);

  // A query that sees no key gives zeros. Its row is unmasked meanwhile, so that no NaN arises.
  const Tensor bias = bias_of(node, query, key);
  const Tensor sees_none = bias.defined() ? all(equal(bias, -HUGE_VAL), -1, true) : Tensor();
  const auto or_zeros = [&](const Tensor& x) {
    return bias.defined() ? where(sees_none, 0, x) : x;
  };

  const Tensor raw = scores_of(node, query, key);
  const Tensor capped = soft_capped(node, raw);
  const DType precision = node.dtype("softmax_precision", wide);
  const Tensor weights = astype(softmax(astype(plus(capped, or_zeros(bias)), precision)), wide);
  const Tensor y = astype(or_zeros(matmul(weights, value)), dtype);

  const int64_t stage = node.integer("qk_matmul_output_mode", 0);
  if (stage < 0 || stage > 3) throw Unsupported(fmt::format("qk_matmul_output_mode={}", stage));
  const Tensors stages = {raw, capped, plus(capped, bias), or_zeros(weights)};
  return {is_flat ? merge_heads(y) : y, all_keys, all_values, astype(stages[stage], dtype)};
}

OpOutputs FlexAttention(const OnnxNode& node) {
  const Tensor query = widened(with_rank(node.input(0), 4));
  const auto shared = [&](size_t i) { return share_heads(with_rank(node.input(i), 4), query); };
  const auto modified = [&](std::string_view name, const Tensor& x) {
    if (!node.has(name)) return x;
    const Tensors results = node.call(node.graph(name), {x});
    if (results.size() != 1) fail("{} must give 1 output, not {}", name, results.size());
    return results[0];
  };
  const DType precision = node.dtype("softmax_precision", query.dtype());
  const Tensor scores = astype(scores_of(node, query, widened(shared(1))), precision);
  const Tensor weights = modified("prob_mod", softmax(modified("score_mod", scores)));
  return astype(matmul(weights, astype(shared(2), precision)), node.input().dtype());
}

OpOutputs RotaryEmbedding(const OnnxNode& node) {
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

}  // namespace

void add_attention_importers(Importers& table) {
  table.add(kDefaultDomain, {{"Attention", Attention}, {"RotaryEmbedding", RotaryEmbedding}});

  table.add("ai.onnx.preview", {{"FlexAttention", FlexAttention}});
}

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

Tensor soft_capped(const OnnxNode& node, const Tensor& scores) {
  const double cap = node.number("softcap", 0);
  return cap > 0 ? tanh(scores / cap) * cap : scores;
}

Tensor rotate(const Tensor& x, const Tensor& cosines, const Tensor& sines, bool interleaved) {
  const auto for_each_element = [&](const Tensor& table) {
    return interleaved ? ops::repeat_each(table, 2, -1) : concatenate({table, table}, -1);
  };
  const auto turned = [&](const Tensor& part) {
    return ops::rope(part, for_each_element(cosines), for_each_element(sines), interleaved);
  };
  if (x.has_rank() && cosines.has_rank() && x.dim(-1) == 2 * cosines.dim(-1)) return turned(x);
  const Tensor end = 2 * size_of(cosines, -1);
  return concatenate({turned(slice(x, 0, end, -1)), slice(x, end, INT64_MAX, -1)}, -1);
}

}  // namespace pullback::onnx
