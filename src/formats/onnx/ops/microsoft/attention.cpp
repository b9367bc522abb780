// ONNX Runtime's multi-head attention and rotary embeddings.
#include "formats/onnx/ops/microsoft/attention.h"

#include "ops/internal.h"

namespace pullback::onnx::microsoft {
namespace {

/// Which keys count, by a mask that holds either flags, or the ends and then perhaps the starts.
Tensor visible_keys(const Tensor& mask, const Tensor& key) {
  if (!mask.has_rank()) {
    return ops::once_ranked({mask, key}, DType::kBool,
                            [](const Tensors& in) { return visible_keys(in[0], in[1]); });
  }
  // A single flag for all of an example's keys stands for no mask.
  if (mask.rank() == 2) return expand_dims((mask > 0) | equal(size_of(mask, 1), 1), {1, 2});
  if (mask.rank() == 3) return expand_dims(mask > 0, 1);
  if (mask.rank() != 1) throw Unsupported(fmt::format("a mask with {} axes", mask.rank()));
  const Tensor batch = size_of(key, 0);
  const Tensor size = size_of(mask);
  const Tensor has_starts = equal(size, 2 * batch);
  // In the longest form, the ends are followed by offsets that only packed batches use.
  const Tensor given = ops::checked(
      astype(mask, DType::kInt64), equal(size, batch) | has_starts | equal(size, 3 * batch + 2),
      "a mask with one axis needs one or two entries for each example, or three and two more");
  const Tensor ends = slice(given, 0, batch, 0);
  const Tensor starts = where(has_starts, slice(given, size - batch, size, 0), 0);
  const Tensor positions = arange(0, size_of(key, 2));
  return (positions < with_trailing_axes(ends, 3)) & (positions >= with_trailing_axes(starts, 3));
}

/// Which keys each query of a unidirectional node may see. The queries line up with the keys that
/// follow `past` earlier ones, and the last query sees all keys, however many there are.
Tensor earlier_keys(const Tensor& query, const Tensor& key, const Operand& past) {
  const Tensor rows = expand_dims(arange(0, size_of(query, 2)), 1);
  return (arange(0, size_of(key, 2)) <= rows + past) | equal(rows, size_of(query, 2) - 1);
}

struct Attended {
  Tensor output;
  Tensor scores;  ///< With the masks and the bias.
};

/// `heads` are the queries, keys and values. `mask` and `bias` may be undefined.
Attended attend(const OnnxNode& node, const Tensors& heads, const Operand& past, const Tensor& mask,
                const Tensor& bias) {
  const Tensor& query = heads[0];
  const Tensor& key = heads[1];
  const Tensor products = scores_of(node, query, key);
  const Tensor zero = scalar(0, products.dtype());
  const double shut = node.number("mask_filter_value", -10000);
  // All masks become one term, which is the form that the attention kernel takes.
  Tensor added = mask.defined() ? where(visible_keys(mask, key), zero, shut) : Tensor();
  if (node.flag("unidirectional")) {
    added = where(earlier_keys(query, key, past), added.defined() ? added : zero,
                  ops::finite_range(zero.dtype()).first);
  }
  if (bias.defined()) added = plus(widened(bias), added);
  const Tensor scores = plus(products, added);
  return {astype(merge_heads(matmul(softmax(scores), widened(heads[2]))), query.dtype()),
          astype(scores, query.dtype())};
}

/// Attention of queries, keys and values that lie side by side, after those of `past`.
OpOutputs self_attention(const OnnxNode& node, const Tensor& projected, const Tensor& mask,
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
  return {attend(node, heads, size_of(heads[1], 2) - size_of(heads[0], 2), mask, bias).output,
          node.wants(1) ? stack({heads[1], heads[2]}) : Tensor()};
}

OpOutputs Attention(const OnnxNode& node) {
  // These serve only the flags that are refused.
  node.ignore("rotary_embedding_dim");
  static_cast<void>(node.optional_input(6));
  const Tensor projected = plus(matmul(node.input(0), node.input(1)), node.optional_input(2));
  return self_attention(node, projected, node.optional_input(3), node.optional_input(4),
                        node.optional_input(5));
}

OpOutputs QAttention(const OnnxNode& node) {
  const Tensor sums = matmul(centered(node.input(0), node.optional_input(6)),
                             centered(node.input(1), node.optional_input(7)));
  const Tensor projected =
      astype(sums, node.input(2).dtype()) * (node.input(3) * node.input(4)) + node.input(2);
  return self_attention(node, projected, node.optional_input(5), node.optional_input(8), {});
}

/// The queries, keys and values of MultiHeadAttention. The last input that it has may hold the
/// later ones too, as [batch, length, heads, 2 or 3, size].
Tensors unpacked_inputs(const OnnxNode& node) {
  const int64_t last = node.has_input(2) ? 2 : node.has_input(1) ? 1 : 0;
  Tensors parts;
  for (int64_t i = 0; i < 3; ++i) {
    if (i < last || last == 2) {
      parts.push_back(node.input(i));
      continue;
    }
    const Dims shape = {kUnknown, kUnknown, node.count("num_heads"), 3 - last, kUnknown};
    parts.push_back(merge_from(take(ops::ensure_shape(node.input(last), shape), i - last, 3), 2));
  }
  return parts;
}

OpOutputs MultiHeadAttention(const OnnxNode& node) {
  if (node.has_input(8)) throw Unsupported("past_sequence_length");
  if (node.has_input(9)) throw Unsupported("cache_indirection");
  Tensors heads = unpacked_inputs(node);
  const Tensor width = size_of(heads[0], 2);
  for (int64_t i = 0; i < 3; ++i) {
    Tensors operands{heads[i]};
    if (node.has_input(3)) operands.push_back(slice(node.input(3), i * width, INT64_MAX, 0));
    const Tensor x = ops::once_ranked(
        operands, operands[0].dtype(), [count = node.count("num_heads")](const Tensors& in) {
          // Keys and values that come in heads have their bias already.
          if (in[0].rank() != 3) return in[0];
          return split_heads(in.size() > 1 ? in[0] + slice(in[1], 0, size_of(in[0], 2), 0) : in[0],
                             count);
        });
    heads[i] = i > 0 && node.has_input(5 + i) ? concatenate({node.input(5 + i), x}, 2) : x;
  }
  const Operand past = node.has_input(6) ? Operand(size_of(node.input(6), 2)) : Operand(0);
  const Attended attended =
      attend(node, heads, past, node.optional_input(4), node.optional_input(5));
  return {attended.output, heads[1], heads[2], attended.scores};
}

/// Takes `x`, the positions or else the first of them, the cosines and the sines.
Tensor embed_positions(const Tensors& in, int64_t heads, bool interleaved) {
  Tensor x = in[0];
  const bool is_flat = x.rank() == 3;
  if (is_flat) {
    const Tensor size = heads != 0 ? floor_divide(size_of(x, 2), heads) : 2 * size_of(in[2], 1);
    x = swapaxes(reshape(x, joined({shape_part(x, 0, 2), -1, size})), 1, 2);
  }
  const Tensor positions = in[1].rank() == 2
                               ? ops::checked(in[1], equal(size_of(in[1], 1), size_of(x, 2)),
                                              "position_ids needs an entry for each token")
                               : expand_dims(as_scalar(in[1]) + arange(0, size_of(x, 2)), 0);
  const Tensor y = rotate_at(x, positions, in[2], in[3], interleaved);
  return is_flat ? merge_heads(y) : y;
}

OpOutputs RotaryEmbedding(const OnnxNode& node) {
  refuse_flags(node, {"is_packed_batching"});
  if (node.number("scale", 1) != 1) throw Unsupported("a scale other than 1");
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

}  // namespace

void add_attention_importers(Importers& table) {
  table.add(kMicrosoftDomain, {
                                  {"Attention", Attention},
                                  {"MultiHeadAttention", MultiHeadAttention},
                                  {"QAttention", QAttention},
                                  {"RotaryEmbedding", RotaryEmbedding},
                              });
}

Tensor scores_of(const OnnxNode& node, const Tensor& query, const Tensor& key) {
  const Tensor product = matmul(widened(query), swapaxes(widened(key), 2, 3));
  const double scale = node.number("scale", 0);
  return scale != 0 ? product * scale : product * rsqrt(astype(size_of(query, 3), product.dtype()));
}

Tensor rotate_at(const Tensor& x, const Tensor& positions, const Tensor& cosines,
                 const Tensor& sines, bool interleaved) {
  return rotate(x, expand_dims(take(cosines, positions), 1), expand_dims(take(sines, positions), 1),
                interleaved);
}

void refuse_flags(const OnnxNode& node, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (node.flag(name)) throw Unsupported(fmt::format("{}=1", name));
  }
}

}  // namespace pullback::onnx::microsoft
