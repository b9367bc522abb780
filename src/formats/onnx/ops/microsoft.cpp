// The fused ops that ONNX Runtime's optimisers write. Its quantised ones are with the others.
#include <cmath>

#include "formats/onnx/ops/shared.h"
#include "ops/internal.h"

namespace pullback::onnx {
namespace {

Outputs FusedConv(const Node& node) {
  const Tensor y = plus(convolve(node, node.input(0), node.input(1), node.optional_input(2)),
                        node.optional_input(3));
  if (!node.has("activation")) return y;
  Activation activation = find_activation(node.text("activation"));
  const std::vector<float> parameters = node.numbers("activation_params");
  if (!parameters.empty()) activation.alpha = parameters[0];
  if (parameters.size() > 1) activation.beta = parameters[1];
  return activation(y);
}

Outputs FusedGemm(const Node& node) {
  Activation activation = find_activation(node.text("activation"));
  activation.alpha = node.number("activation_alpha", activation.alpha);
  activation.beta = node.number("activation_beta", activation.beta);
  return activation(gemm(node));
}

Outputs FusedMatMul(const Node& node) {
  const auto operand = [&](size_t i, std::string_view moved, std::string_view transposed) {
    const Tensor x = node.flag(moved) ? moveaxis(node.input(i), 0, -2) : node.input(i);
    return node.flag(transposed) && !(x.has_rank() && x.rank() == 1) ? swapaxes(x, -1, -2) : x;
  };
  return scaled(matmul(operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB")),
                node.number("alpha", 1));
}

template <Tensor (*kFunction)(const Tensor&)>
Outputs with_bias(const Node& node) {
  return kFunction(plus(node.input(), node.optional_input(1)));
}

Outputs QuickGelu(const Node& node) {
  return node.input() * sigmoid(scaled(node.input(), node.number("alpha", 1.702F)));
}

double epsilon_of(const Node& node) { return node.number("epsilon", 1e-12F); }

Outputs SkipLayerNormalization(const Node& node) {
  const Tensor x = plus(node.input(0), node.optional_input(4)) + node.input(1);
  return {layer_norm(x, node.input(2), node.optional_input(3), epsilon_of(node)),
          mean(widened(x), -1, true), rsqrt(var(widened(x), -1, true) + epsilon_of(node)), x};
}

Outputs SkipSimplifiedLayerNormalization(const Node& node) {
  const Tensor x = plus(node.input(0), node.optional_input(3)) + node.input(1);
  const Tensor factor = rsqrt(mean(square(widened(x)), -1, true) + epsilon_of(node));
  return {astype(widened(x) * factor, x.dtype()) * node.input(2), zeros_like(factor), factor, x};
}

Outputs EmbedLayerNormalization(const Node& node) {
  const Tensor words = node.input(0);
  node.ignore("mask_index_type");
  const Tensor positions = node.has_input(8) ? node.input(8) : arange(0, size_of(words, 1));
  Tensor x = take(node.input(2), words) + take(node.input(3), positions);
  if (node.has_input(1) || node.has_input(4)) x = x + take(node.input(4), node.input(1));
  const Tensor lengths =
      node.has_input(7) ? sum(node.input(7), 1) : zeros(size_of(words, 0), DType::kInt32);
  return {layer_norm(x, node.input(5), node.input(6), epsilon_of(node)), lengths, x};
}

/// The scaled products of queries and keys, which are [batch, heads, length, size].
Tensor scores_of(const Node& node, const Tensor& query, const Tensor& key) {
  const Tensor product = matmul(query, swapaxes(key, 2, 3));
  const double scale = node.number("scale", 0);
  return scale != 0 ? product * scale : product * rsqrt(astype(size_of(query, 3), query.dtype()));
}

/// Which keys count, by a mask that holds either flags, or the ends and then perhaps the starts.
Tensor visible_keys(const Tensor& mask, const Tensor& key) {
  if (!mask.has_rank()) {
    return ops::once_ranked({mask, key}, DType::kBool,
                            [](const Tensors& in) { return visible_keys(in[0], in[1]); });
  }
  if (mask.rank() == 2) return expand_dims(mask > 0, {1, 2});
  if (mask.rank() == 3) return expand_dims(mask > 0, 1);
  if (mask.rank() != 1) throw Unsupported(fmt::format("a mask with {} axes", mask.rank()));
  const Tensor batch = size_of(key, 0);
  const Tensor missing = 2 * batch - size_of(mask);
  const Tensor given =
      ops::checked(astype(mask, DType::kInt64), equal(missing, 0) | equal(missing, batch),
                   "a mask with one axis needs one or two entries for each example");
  const Tensor bounds = reshape(pad(given, 0, missing), joined({2, batch, 1, 1, 1}));
  const Tensor positions = arange(0, size_of(key, 2));
  return (positions < take(bounds, 0)) & (positions >= take(bounds, 1));
}

/// `mask` and `bias` may be undefined.
Tensor attend(const Node& node, const Tensors& heads, const Tensor& mask, const Tensor& bias) {
  const Tensor& query = heads[0];
  const Tensor& key = heads[1];
  const double shut = node.number("mask_filter_value", -10000);
  Tensor scores = plus(scores_of(node, query, key), bias);
  if (mask.defined())
    scores = scores + where(visible_keys(mask, key), scalar(0, scores.dtype()), shut);
  if (node.flag("unidirectional")) {
    scores = where(causal_mask(query, key, size_of(key, 2) - size_of(query, 2)), scores, -HUGE_VAL);
  }
  return merge_heads(matmul(softmax(scores), heads[2]));
}

void refuse_flags(const Node& node, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (node.flag(name)) throw Unsupported(fmt::format("{}=1", name));
  }
}

/// Attention of queries, keys and values that lie side by side, after those of `past`.
Outputs self_attention(const Node& node, const Tensor& projected, const Tensor& mask,
                       const Tensor& past, const Tensor& bias) {
  refuse_flags(node, {"do_rotary", "past_present_share_buffer"});
  const Shape sizes = node.integers("qkv_hidden_sizes");
  const Tensor widths = sizes.empty() ? broadcast_to(floor_divide(size_of(projected, 2), 3), 3)
                                      : ops::ensure_shape(Tensor::from(sizes), {3});
  Tensors heads = split(projected, widths, 2);
  for (int64_t i = 0; i < 3; ++i) {
    heads[i] = split_heads(heads[i], node.count("num_heads"));
    if (i > 0 && past.defined()) heads[i] = concatenate({take(past, i - 1), heads[i]}, 2);
  }
  return {attend(node, heads, mask, bias), node.wants(1) ? stack({heads[1], heads[2]}) : Tensor()};
}

Outputs Attention(const Node& node) {
  const Tensor projected = plus(matmul(node.input(0), node.input(1)), node.optional_input(2));
  return self_attention(node, projected, node.optional_input(3), node.optional_input(4),
                        node.optional_input(5));
}

Outputs QAttention(const Node& node) {
  const Tensor sums = matmul(centered(node.input(0), node.optional_input(6)),
                             centered(node.input(1), node.optional_input(7)));
  const Tensor projected =
      astype(sums, node.input(2).dtype()) * (node.input(3) * node.input(4)) + node.input(2);
  return self_attention(node, projected, node.optional_input(5), node.optional_input(8), {});
}

Outputs MultiHeadAttention(const Node& node) {
  if (!node.has_input(2)) throw Unsupported("packed keys and values");
  const Tensor width = size_of(node.input(0), 2);
  Tensors heads;
  for (int64_t i = 0; i < 3; ++i) {
    Tensors operands{node.input(i)};
    if (node.has_input(3)) operands.push_back(slice(node.input(3), i * width, INT64_MAX, 0));
    const Tensor x = ops::once_ranked(
        operands, operands[0].dtype(), [count = node.count("num_heads")](const Tensors& in) {
          // Keys and values that come in heads have their bias already.
          if (in[0].rank() != 3) return in[0];
          return split_heads(in.size() > 1 ? in[0] + slice(in[1], 0, size_of(in[0], 2), 0) : in[0],
                             count);
        });
    heads.push_back(i > 0 && node.has_input(5 + i) ? concatenate({node.input(5 + i), x}, 2) : x);
  }
  return {attend(node, heads, node.optional_input(4), node.optional_input(5)), heads[1], heads[2]};
}

/// `x` turned by the rows `positions`, [batch, length], of two tables.
Tensor rotate_at(const Tensor& x, const Tensor& positions, const Tensor& cosines,
                 const Tensor& sines, bool interleaved) {
  return rotate(x, expand_dims(take(cosines, positions), 1), expand_dims(take(sines, positions), 1),
                interleaved);
}

/// Takes `x`, the positions or else the first of them, the cosines and the sines.
Tensor embed_positions(const Tensors& in, int64_t heads, bool interleaved) {
  Tensor x = in[0];
  const bool is_flat = x.rank() == 3;
  if (is_flat) {
    const Tensor size = heads != 0 ? floor_divide(size_of(x, 2), heads) : 2 * size_of(in[2], 1);
    x = swapaxes(reshape(x, joined({shape_part(x, 0, 2), -1, size})), 1, 2);
  }
  const Tensor positions =
      in[1].rank() == 2 ? in[1] : expand_dims(in[1] + arange(0, size_of(x, 2)), 0);
  const Tensor y = rotate_at(x, positions, in[2], in[3], interleaved);
  return is_flat ? merge_heads(y) : y;
}

Outputs RotaryEmbedding(const Node& node) {
  refuse_flags(node, {"is_packed_batching"});
  if (node.number("scale", 1) != 1) throw Unsupported("a scale");
  const int64_t turned = node.count("rotary_embedding_dim", 0, 0);
  const auto table = [&](size_t i) {
    return turned == 0 ? with_rank(node.input(i), 2)
                       : ops::ensure_shape(node.input(i), {kUnknown, turned / 2});
  };
  return ops::once_ranked(
      {node.input(0), node.input(1), table(2), table(3)}, node.input().dtype(),
      [heads = node.count("num_heads", 0, 0), interleaved = node.flag("interleaved")](
          const Tensors& in) { return embed_positions(in, heads, interleaved); });
}

Outputs GroupQueryAttention(const Node& node) {
  if (node.integer("smooth_softmax", 0) == 1) throw Unsupported("smooth_softmax=1");
  const int64_t query_heads = node.count("num_heads");
  const int64_t key_heads = node.count("kv_num_heads");
  Tensors heads = node.has_input(1) ? Tensors{split_heads(node.input(0), query_heads),
                                              split_heads(node.input(1), key_heads),
                                              split_heads(node.input(2), key_heads)}
                                    : split(split_heads(node.input(0), query_heads + 2 * key_heads),
                                            {query_heads, key_heads, key_heads}, 1);
  const Tensor length = size_of(heads[0], 2);
  const Tensor total = astype(node.scalar_input(6), DType::kInt64);
  // Input 5 holds the last position of each example. A prompt starts at 0, and may end in padding.
  const Tensor ends = reshape(astype(node.input(5), DType::kInt64), {-1, 1}) + 1;
  const Tensor positions = maximum(ends - length, 0) + arange(0, length);
  const bool interleaved = node.flag("rotary_interleaved");
  const Tensor angles = node.has_input(9) ? node.input(9) : positions;
  for (size_t i = 0; i < 2 && node.flag("do_rotary"); ++i) {
    heads[i] = rotate_at(heads[i], angles, node.input(7), node.input(8), interleaved);
  }
  for (size_t i = 1; i < 3; ++i) {
    const Tensor past = node.has_input(2 + i) ? node.input(2 + i) : slice(heads[i], 0, 0, 2);
    const Tensor cache =
        pad(past, {0, 0, 0, 0}, joined({0, 0, maximum(total - size_of(past, 2), 0), 0}));
    heads[i] = scatter_along_axis(
        cache, broadcast_to(expand_dims(positions, {1, 3}), shape_of(heads[i])), heads[i], 2);
  }
  const Tensor scores =
      soft_capped(node, scores_of(node, heads[0], share_heads(heads[1], heads[0])));
  const Tensor ages = expand_dims(positions, {1, 3}) - arange(0, size_of(heads[1], 2));
  const int64_t window = node.integer("local_window_size", -1);
  const Tensor weights = softmax(where((ages >= 0) & (ages < (window > 0 ? window : INT64_MAX)),
                                       plus(scores, node.optional_input(10)), -HUGE_VAL));
  return {merge_heads(matmul(weights, share_heads(heads[2], heads[0]))), heads[1], heads[2]};
}

Outputs CDist(const Node& node) {
  const Tensor squares = sum(square(expand_dims(node.input(0), 1) - node.input(1)), 2);
  return node.choice("metric", {"sqeuclidean", "euclidean"}) == 0 ? squares : sqrt(squares);
}

const Importers kMicrosoft(kMicrosoftDomain,
                           {
                               {"Attention", Attention},
                               {"BiasGelu", with_bias<gelu>},
                               {"CDist", CDist},
                               {"EmbedLayerNormalization", EmbedLayerNormalization},
                               {"FastGelu", with_bias<gelu_tanh>},
                               {"FusedConv", FusedConv},
                               {"FusedGemm", FusedGemm},
                               {"FusedMatMul", FusedMatMul},
                               {"Gelu", unary<gelu>, "gelu"},
                               {"GroupQueryAttention", GroupQueryAttention},
                               {"MultiHeadAttention", MultiHeadAttention},
                               {"QAttention", QAttention},
                               {"QuickGelu", QuickGelu},
                               {"RotaryEmbedding", RotaryEmbedding},
                               {"SkipLayerNormalization", SkipLayerNormalization},
                               {"SkipSimplifiedLayerNormalization",
                                SkipSimplifiedLayerNormalization},
                               {"TransposeMatMul", FusedMatMul},
                           });

}  // namespace
}  // namespace pullback::onnx
