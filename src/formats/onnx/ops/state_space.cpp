// Layers that carry a state of fixed size from one part of a sequence to the next.
#include "formats/onnx/ops/shared.h"

namespace pullback::onnx {
namespace {

/// Each channel of `x`, [batch, channels, length], convolved with its own filter, for as many
/// `steps` as fit.
Tensor depthwise(const Tensor& x, const Tensor& weight, int64_t dilation, const Tensor& steps) {
  if (weight.dim(0) > 0) {
    // The padding makes room for a window even if there are no steps.
    const Window window{.dilations = {dilation}, .before = {0}, .after = {1}};
    return slice(conv(x, weight, window, weight.dim(0)), 0, steps, 2);
  }
  // A convolution must know its number of groups.
  const Tensor taps = expand_dims(arange(0, steps), 1) + arange(0, size_of(weight, 2)) * dilation;
  return sum(take(x, taps, 2) * weight, 3);
}

OpOutputs CausalConvWithState(const OnnxNode& node) {
  const Tensor x = with_rank(node.input(0), 3);
  const Tensor weight = ops::ensure_shape(node.input(1), {x.dim(1), 1, kUnknown});
  const int64_t dilation = node.count("dilation", 1);
  const Tensor state_shape = joined({shape_part(x, 0, 2), (size_of(weight, 2) - 1) * dilation});
  const Tensor past =
      node.has_input(3)
          ? ops::checked(node.input(3), equal(shape_of(node.input(3)), state_shape),
                         "past_state must be [batch, channels, (kernel - 1) * dilation]")
          : zeros(state_shape, x.dtype());
  const Tensor history = concatenate({past, x}, 2);
  Tensor y = depthwise(widened(history), widened(weight), dilation, size_of(x, 2));
  if (node.has_input(2)) y = y + per_channel(widened(node.input(2)), y);
  if (node.choice("activation", {"none", "silu", "swish"}) != 0) y = silu(y);
  return {astype(y, x.dtype()), slice(history, size_of(x, 2), INT64_MAX, 2)};
}

/// The state is a matrix for each head, [batch, heads, key size, value size].
OpOutputs LinearAttention(const OnnxNode& node) {
  const int64_t query_heads = node.count("q_num_heads");
  const int64_t key_heads = node.count("kv_num_heads");
  const int64_t value_heads = node.count("v_num_heads", 0, 0);
  const int64_t heads = value_heads == 0 ? key_heads : value_heads;
  if (value_heads == 0 ? query_heads % key_heads != 0
                       : query_heads != key_heads || value_heads % key_heads != 0) {
    fail("cannot have {} heads of queries, {} of keys and {} of values", query_heads, key_heads,
         heads);
  }
  const size_t rule = node.choice("update_rule", {"gated_delta", "gated", "delta", "linear"});
  const bool decays = rule < 2;
  const bool corrects = rule % 2 == 0;
  if (decays != node.has_input(4)) fail("it takes a decay if and only if its rule is gated");
  if (corrects != node.has_input(5)) fail("it takes a beta if and only if its rule is delta");
  node.ignore("chunk_size");

  // Each is [batch, heads, steps, size].
  const auto split = [&](size_t i, int64_t count) {
    return split_heads(widened(with_rank(node.input(i), 3)), count);
  };
  const Tensor value = split(2, heads);
  const Tensor key = share_heads(split(1, key_heads), value);
  const Tensor query =
      value_heads == 0 ? split(0, query_heads) : share_heads(split(0, query_heads), value);
  const Tensor decay = decays ? exp(split(4, heads)) : Tensor();
  const Tensor beta =
      corrects ? expand_dims(swapaxes(widened(with_rank(node.input(5), 3)), 1, 2), 3) : Tensor();

  const DType wide = value.dtype();
  const int64_t group = value_heads == 0 ? query_heads / key_heads : 1;
  const Tensor batch = size_of(value, 0);
  const Tensor state_shape = joined({batch, heads, size_of(key, 3), size_of(value, 3)});
  const Tensor output_shape = joined({batch, heads * group * size_of(value, 3)});
  const bool keeps_states = node.wants(2);
  const auto step = [&](const Tensor& t, const Tensors& before) {
    const auto row = [&](const Tensor& x) { return expand_dims(take(x, t, 2), 2); };
    const auto column = [&](const Tensor& x) { return expand_dims(take(x, t, 2), 3); };
    const Tensor kept = decays ? column(decay) * before[0] : before[0];
    const Tensor news = corrects ? row(beta) * (row(value) - matmul(row(key), kept)) : row(value);
    const Tensor state = kept + column(key) * news;
    const Tensor queries = reshape(row(query), joined({batch, heads, group, size_of(key, 3)}));
    Tensors results = {state, reshape(matmul(queries, state), output_shape)};
    if (keeps_states) results.push_back(state);
    return results;
  };
  const Tensor first = node.has_input(3)
                           ? ops::checked(astype(with_rank(node.input(3), 4), wide),
                                          equal(shape_of(node.input(3)), state_shape),
                                          "past_state must be [batch, heads, key size, value size]")
                           : zeros(state_shape, wide);
  ir::Types stacked = {{wide, Dims(2, kUnknown)}};
  if (keeps_states) stacked.push_back({wide, Dims(4, kUnknown)});
  const Tensor steps = ops::checked(
      size_of(value, 2),
      equal(size_of(query, 2), size_of(value, 2)) & equal(size_of(key, 2), size_of(value, 2)),
      "the queries, keys and values must have the same number of steps");
  const Tensors results =
      ops::scan_steps(steps, {first}, stacked, {output_shape, state_shape}, step);

  const double scale = node.number("scale", 0);
  const Tensor y =
      scale != 0 ? results[1] * scale : results[1] * rsqrt(astype(size_of(key, 3), wide));
  const auto batch_first = [&](const Tensor& x, const Tensor& step_shape) {
    return swapaxes(reshape(x, joined({size_of(value, 2), step_shape})), 0, 1);
  };
  const DType state_type = node.input(node.has_input(3) ? 3 : 0).dtype();
  return {astype(batch_first(y, output_shape), node.input().dtype()),
          astype(results[0], state_type),
          keeps_states ? astype(batch_first(results[2], state_shape), state_type) : Tensor()};
}

}  // namespace

void add_state_space_importers(Importers& table) {
  table.add(kDefaultDomain, {
                                {"CausalConvWithState", CausalConvWithState},
                                {"LinearAttention", LinearAttention},
                            });
}

}  // namespace pullback::onnx
