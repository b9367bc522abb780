// The attention of decoders, which keeps its keys and values in a cache.
#include <cmath>

#include "formats/onnx/ops/microsoft/attention.h"
#include "ops/internal.h"

namespace pullback::onnx::microsoft {
namespace {

enum Input : std::uint8_t {
  kQuery,
  kKey,
  kValue,
  kPastKey,
  kPastValue,
  kLastPositions,
  kTotalLength,
  kCosines,
  kSines,
  kPositionIds,
  kBias,
  kHeadSink,
  kKeyScale,
  kValueScale,
  kQueryNorm,
  kKeyNorm,
  kQueryLengths,
};

/// Where the tokens of one run lie in each example's sequence.
struct TokenPositions {
  TokenPositions(const OnnxNode& node, const Tensor& query)
      : length(size_of(query, 2)), total(astype(node.scalar_input(kTotalLength), DType::kInt64)) {
    const auto column = [&](Input i) {
      return reshape(astype(node.input(i), DType::kInt64), joined({size_of(query, 0), 1}));
    };
    const Tensor given = column(kLastPositions) + 1;
    ends = ops::checked(given, (given >= 0) & (given <= total),
                        "seqlens_k must lie below total_sequence_length");
    // A prompt starts at 0, and may end in padding.
    starts = maximum(ends - (node.has_input(kQueryLengths) ? column(kQueryLengths) : length), 0);
    positions = starts + arange(0, length);
  }

  Tensor length;     ///< Of the queries, with their padding.
  Tensor total;      ///< No sequence is longer.
  Tensor ends;       ///< [batch, 1]
  Tensor starts;     ///< [batch, 1]
  Tensor positions;  ///< [batch, length]
};

void refuse_other_caches(const OnnxNode& node) {
  refuse_flags(node, {"sliding_window_cache"});
  for (const std::string_view name : {"k_quant_type", "v_quant_type"})
    static_cast<void>(node.choice(name, {"NONE"}));
  node.ignore("kv_cache_bit_width");
  if (node.has_input(kKeyScale) || node.has_input(kValueScale))
    throw Unsupported("k_scale and v_scale");
}

/// The queries, and the new keys and values.
Tensors heads_of(const OnnxNode& node) {
  const int64_t queries = node.count("num_heads");
  const int64_t keys = node.count("kv_num_heads");
  if (queries % keys != 0) fail("num_heads must be a multiple of kv_num_heads");
  if (!node.has_input(kKey))
    return split(split_heads(node.input(kQuery), queries + 2 * keys), {queries, keys, keys}, 1);
  return {split_heads(node.input(kQuery), queries), split_heads(node.input(kKey), keys),
          split_heads(node.input(kValue), keys)};
}

/// Each head of `x` over its root mean square, if the node has that `weight`.
Tensor normalized(const OnnxNode& node, const Tensor& x, Input weight,
                  std::string_view epsilon_name) {
  const double epsilon = node.number(epsilon_name, node.number("qk_norm_epsilon", 1e-6F));
  if (!node.has_input(weight)) return x;
  const Tensor factor = rsqrt(mean(square(widened(x)), -1, true) + epsilon);
  return astype(widened(x) * factor * widened(node.input(weight)), x.dtype());
}

/// The row of the rotary tables for each token.
Tensor rotary_positions(const OnnxNode& node, const TokenPositions& step) {
  const Tensor given = node.optional_input(kPositionIds);
  if (node.has_input(kQueryLengths)) {
    // Padding may lie past the end of the tables.
    return where(step.positions < step.ends, given.defined() ? given : step.positions, 0);
  }
  if (!given.defined()) return step.positions;
  // By the schema, a first prompt counts on from the very first entry, in all of its examples.
  return where(equal(step.length, step.total), take(ravel(given), 0) + arange(0, step.length),
               given);
}

/// A cache with `added` written at the step's positions, and zeros after those. `past` may be
/// undefined, or a buffer with room to spare. A layer that shares another's cache adds nothing.
Tensor updated_cache(const TokenPositions& step, const Tensor& past, const Tensor& added) {
  const Tensor count = size_of(added, 2);
  const Tensor given = past.defined() ? past : slice(added, 0, 0, 2);
  const Tensor needed = where(equal(count, 0), step.ends, step.starts);
  const Tensor kept = ops::checked(needed, needed <= size_of(given, 2),
                                   "the past keys and values are fewer than seqlens_k says");
  // What all examples keep is usually the whole past. A concatenation can extend that in place.
  const Tensor common = min(joined({ravel(kept), size_of(given, 2)}));
  const Tensor buffer = pad(slice(given, common, INT64_MAX, 2), {0, 0, 0, 0},
                            joined({0, 0, maximum(step.total - size_of(given, 2), 0), 0}));
  const Tensor rest =
      where(expand_dims(arange(0, size_of(buffer, 2)) < kept - common, {1, 3}), buffer, 0);
  const Tensor places = expand_dims(step.starts - common + arange(0, count), {1, 3});
  return concatenate({slice(given, 0, common, 2),
                      scatter_along_axis(rest, broadcast_to(places, shape_of(added)), added, 2)},
                     2);
}

/// Which keys each query sees: [batch, 1, length or 1, total].
Tensor visible_keys(const OnnxNode& node, const TokenPositions& step) {
  const int64_t window = node.integer("local_window_size", -1);
  const Tensor keys = arange(0, step.total);
  Tensor filled = keys < expand_dims(step.ends, {1, 3});
  if (!node.flag("causal", true)) {
    if (window != -1) fail("local_window_size needs causal=1");
    return filled;
  }
  const Tensor ages = expand_dims(step.positions, {1, 3}) - keys;
  return window < 0 ? filled & (ages >= 0) : filled & (ages >= 0) & (ages < window);
}

/// The softmax of `scores`. A head's sink is one more score, whose weight goes to no value.
Tensor weights_of(const OnnxNode& node, const Tensor& scores) {
  const bool is_smooth = node.integer("smooth_softmax", -1) == 1;
  if (!is_smooth && !node.has_input(kHeadSink)) return softmax(scores);
  const Tensor sinks = node.has_input(kHeadSink) ? reshape(widened(node.input(kHeadSink)),
                                                           {node.count("num_heads"), 1, 1})
                                                 : scalar(0, scores.dtype());
  const Tensor column = broadcast_to(sinks, joined({shape_part(scores, 0, 3), 1}));
  return slice(softmax(concatenate({scores, column}, 3)), 0, -1, 3);
}

OpOutputs GroupQueryAttention(const OnnxNode& node) {
  refuse_other_caches(node);
  Tensors heads = heads_of(node);
  const TokenPositions step(node, heads[kQuery]);
  heads[kQuery] = normalized(node, heads[kQuery], kQueryNorm, "q_norm_epsilon");
  heads[kKey] = normalized(node, heads[kKey], kKeyNorm, "k_norm_epsilon");
  const bool interleaved = node.flag("rotary_interleaved");
  if (node.flag("do_rotary")) {
    const Tensor positions = rotary_positions(node, step);
    for (const Input i : {kQuery, kKey}) {
      heads[i] = rotate_at(heads[i], slice(positions, 0, size_of(heads[i], 2), 1),
                           node.input(kCosines), node.input(kSines), interleaved);
    }
  } else {
    for (const Input i : {kCosines, kSines, kPositionIds})
      static_cast<void>(node.optional_input(i));
  }
  const Tensor& query = heads[kQuery];
  const Tensor keys = updated_cache(step, node.optional_input(kPastKey), heads[kKey]);
  const Tensor values = updated_cache(step, node.optional_input(kPastValue), heads[kValue]);
  const auto in_use = [&](const Tensor& cache) {
    return share_heads(slice(cache, 0, step.total, 2), query);
  };

  const Tensor products = soft_capped(node, scores_of(node, query, in_use(keys)));
  const DType wide = products.dtype();
  const Tensor bias = node.has_input(kBias) ? widened(node.input(kBias)) : scalar(0, wide);
  const Tensor visible = visible_keys(node, step);
  const Tensor mask = where(visible, bias, -HUGE_VAL);
  // Padding may be left with no key to see. It gives zeros, by way of weights that stay finite.
  const Tensor is_blind = all(mask <= ops::finite_range(wide).first, 3, true);
  const Tensor weights = weights_of(node, products + where(is_blind, 0, mask));
  const Tensor y = where(is_blind, 0, matmul(weights, widened(in_use(values))));

  Tensors outputs = {astype(merge_heads(y), query.dtype()), keys, values};
  const int64_t stage = node.integer("qk_output", 0);
  if (stage < 0 || stage > 2) throw Unsupported(fmt::format("qk_output={}", stage));
  if (stage != 0) {
    outputs.push_back(
        astype(stage == 1 ? where(visible, products + bias, 0) : where(is_blind, 0, weights),
               query.dtype()));
  }
  return outputs;
}

}  // namespace

void add_group_query_attention_importers(Importers& table) {
  table.add(kMicrosoftDomain, {{"GroupQueryAttention", GroupQueryAttention}});
}

}  // namespace pullback::onnx::microsoft
