// Attention. A query that may see no key averages all values, or in Keras 3's own softmax gives
// zeros.
#include <algorithm>
#include <cmath>

#include "formats/keras/call.h"
#include "pullback/ops/matrix.h"

namespace pullback::keras {
namespace {

/// Where both allow it. Either may be undefined.
Tensor both(const Tensor& a, const Tensor& b) { return !a.defined() ? b : b.defined() ? a & b : a; }

Tensor with_axis(const Tensor& mask, int64_t axis) {
  return mask.defined() ? expand_dims(mask, axis) : mask;
}

Tensor earlier_keys(const Tensor& queries, const Tensor& keys) {
  return tri(queries, keys, 0, DType::kBool);
}

Tensor masked_softmax(const LayerCall& call, const Tensor& scores, const Tensor& mask,
                      bool zeroes_masked) {
  if (!mask.defined()) return softmax(scores);
  const double lowest = scores.dtype() == DType::kFloat16 ? -3e4 : -1e9;
  if (!call.is_keras3()) return softmax(scores + where(mask, 0, scalar(lowest, scores.dtype())));
  const Tensor weights = softmax(where(mask, scores, lowest));
  return zeroes_masked ? where(mask, weights, 0) : weights;
}

LayerWeights attention_weights(const KerasLayer& layer, const KerasVersion& /*version*/) {
  LayerWeights weights;
  if (layer.has_flag("use_scale")) weights.push_back({"scale"});
  const Json& mode = layer.config["score_mode"];
  if (mode.is_text() && mode.text() == "concat") weights.push_back({"concat_score_weight"});
  return weights;
}

/// Luong's and Bahdanau's. The inputs are the queries, the values and perhaps the keys.
LayerOutputs Attention(const LayerCall& call) {
  call.ignore("use_scale");
  const Tensor queries = call.floats(0);
  const Tensor values = call.floats(1);
  const Tensor keys = call.inputs().size() > 2 ? call.floats(2) : values;
  const Tensor scale = call.weight("scale");
  const auto scaled = [&](const Tensor& x) { return scale.defined() ? x * scale : x; };
  const auto pairs = [&] { return expand_dims(queries, -2) + expand_dims(keys, -3); };
  const bool concatenates = call.choice("score_mode", {"dot", "concat"}) == 1;
  const Tensor scores = call.is("AdditiveAttention") ? sum(scaled(tanh(pairs())), -1)
                        : concatenates
                            ? call.weight("concat_score_weight") * sum(tanh(scaled(pairs())), -1)
                            : scaled(matmul(queries, swapaxes(keys, -1, -2)));
  Tensor mask = with_axis(call.given(1).mask, -2);
  if (call.flag("use_causal_mask", call.flag("causal")))
    mask = both(mask, earlier_keys(size_of(queries, -2), size_of(keys, -2)));
  const Tensor weights =
      call.with_dropout(masked_softmax(call, scores, mask, true), call.number("dropout", 0));
  Masked y{matmul(weights, values), call.given(0).mask};
  if (y.mask.defined()) y.value = where(expand_dims(y.mask, -1), y.value, 0);
  if (!call.flag("return_attention_scores")) return y;
  return std::vector<Masked>{y, {weights}};
}

LayerWeights projection_weights(const KerasLayer& layer, const KerasVersion& /*version*/) {
  LayerWeights weights;
  for (const std::string part : {"query", "key", "gate", "value", "output"}) {
    if (part == "gate" && !layer.has_flag("use_gate")) continue;
    const std::string name = part == "output" ? "attention_output" : part;
    for (const LayerWeight& each : with_bias(layer, {{"kernel"}}))
      weights.push_back({name + '/' + each.name, true, part + "_dense"});
  }
  return weights;
}

/// The last axis of `x` through a kernel that turns `bound` axes into any number.
Tensor project(const LayerCall& call, const std::string& name, const Tensor& x, size_t bound) {
  const Tensor kernel = call.weight(name + "/kernel");
  const Dims shape = kernel.shape();
  if (shape.size() <= bound) fail("the kernel of its {} is {}", name, to_string(shape));
  const Dims result = shape.sub(bound);
  const Tensor bias = call.weight(name + "/bias");
  const Tensor y =
      layers::dense(x, reshape(kernel, {product(shape.sub(0, bound)), product(result)}),
                    bias.defined() ? ravel(bias) : bias);
  return result.size() == 1 ? y : reshape(y, joined({shape_part(y, 0, -1), result.to_vector()}));
}

/// Between [..., heads, depth] and [others..., heads, positions, depth], in which the attended axes
/// have become one.
class HeadLayout {
 public:
  HeadLayout(int64_t rank, const Shape& given) {
    if (rank < 4) fail("its inputs need 3 axes or more");
    const Dims attended = given.empty() ? iota(rank - 2).sub(1) : normalize_axes(given, rank - 1);
    for (int64_t axis = 0; axis < rank - 1; ++axis) {
      if (!attended.contains(axis)) order_.push_back(axis);
    }
    first_ = std::ssize(order_);
    order_ = join(join(order_, attended), {rank - 1});
  }

  /// How many axes come before the positions.
  [[nodiscard]] int64_t leading() const { return first_; }
  [[nodiscard]] int64_t attended() const { return std::ssize(order_) - 1 - first_; }

  [[nodiscard]] Tensor positions(const Tensor& x) const {
    return take(shape_of(x), Tensor::from(order_.sub(first_, order_.size() - 1).to_vector()));
  }

  [[nodiscard]] Tensor gathered(const Tensor& x) const {
    Tensor moved = transpose(x, order_.to_vector());
    if (attended() == 1) return moved;
    return reshape(moved,
                   joined({shape_part(moved, 0, first_), prod(positions(x)), size_of(x, -1)}));
  }

  [[nodiscard]] Tensor restored(const Tensor& y, const Tensor& lengths) const {
    Shape back(order_.size());
    for (size_t i = 0; i < order_.size(); ++i) back[order_[i]] = static_cast<int64_t>(i);
    if (attended() == 1) return transpose(y, back);
    return transpose(reshape(y, joined({shape_part(y, 0, first_), lengths, size_of(y, -1)})), back);
  }

 private:
  Dims order_;
  int64_t first_ = 0;
};

struct AttentionInputs {
  Masked queries;
  Masked values;
  Masked keys;
};

AttentionInputs inputs_of(const LayerCall& call) {
  const auto read = [&](std::string_view name, size_t position, std::string_view mask,
                        const Masked& otherwise) {
    const std::vector<Masked> given = call.argument({name}, position).tensors();
    Masked input = given.empty() ? otherwise : given[0];
    if (!input.value.defined()) fail("it lacks its {}", name);
    input.value = astype(input.value, call.dtype());
    const Tensor named = call.tensor(call.argument({mask}));
    if (named.defined()) input.mask = astype(named, DType::kBool);
    return input;
  };
  const Masked values = read("value", 1, "value_mask", {});
  return {read("query", 0, "query_mask", {}), values, read("key", 2, "key_mask", values)};
}

/// Which keys each query may see, as [batch, queries, keys] or as the user has given it.
Tensor visible_keys(const LayerCall& call, const AttentionInputs& in) {
  const Tensor given = call.tensor(call.argument({"attention_mask"}));
  Tensor mask = given.defined() ? astype(given, DType::kBool) : given;
  mask = both(both(mask, with_axis(in.queries.mask, -1)), with_axis(in.values.mask, -2));
  mask = both(mask, with_axis(in.keys.mask, -2));
  const Tensor queries = size_of(in.queries.value, 1);
  const Tensor keys = size_of(in.values.value, 1);
  if (call.flag("use_causal_mask")) mask = both(mask, expand_dims(earlier_keys(queries, keys), 0));
  if (call.has("sliding_window")) {
    const Tensor distance = abs(expand_dims(arange(0, queries), {0, 2}) - arange(0, keys));
    mask = both(mask, distance < call.integer("sliding_window"));
  }
  return mask;
}

LayerOutputs MultiHeadAttention(const LayerCall& call) {
  call.ignore({"num_heads", "key_dim", "value_dim", "output_shape", "query_shape", "key_shape",
               "value_shape", "head_dim", "num_query_heads", "num_key_value_heads"});
  const AttentionInputs in = inputs_of(call);
  const Tensor queries = project(call, "query", in.queries.value, 1);
  const auto for_each_query_head = [&](const Tensor& x) {
    const int64_t times = queries.dim(-2) / std::max<int64_t>(x.dim(-2), 1);
    return times == 1 ? x : ops::repeat_each(x, times, -2);
  };
  const Tensor keys = for_each_query_head(project(call, "key", in.keys.value, 1));
  const Tensor values = for_each_query_head(project(call, "value", in.values.value, 1));
  const HeadLayout layout(queries.rank(), call.integers("attention_axes"));
  const double scale = 1 / std::sqrt(static_cast<double>(queries.dim(-1)));
  const Tensor scores =
      matmul(layout.gathered(queries), swapaxes(layout.gathered(keys), -1, -2)) * scale;

  const Tensor pairs = joined({layout.positions(queries), layout.positions(keys)});
  const int64_t trailing = 2 * layout.attended();
  Tensor mask = visible_keys(call, in);
  if (mask.defined()) {
    while (mask.rank() < layout.leading() + trailing)
      mask = expand_dims(mask, std::max<int64_t>(mask.rank() - trailing, 0));
    if (layout.attended() > 1) {
      const Tensor before = shape_part(mask, 0, -trailing);
      mask = reshape(broadcast_to(mask, joined({before, pairs})),
                     joined({before, shape_part(scores, -2)}));
    }
  }
  const double rate = call.number("dropout", 0);
  const bool gives_scores = call.flag("return_attention_scores");
  const Tensor weights =
      masked_softmax(call, scores, mask, rate > 0 || gives_scores || queries.rank() != 4);
  Tensor heads = layout.restored(matmul(call.with_dropout(weights, rate), layout.gathered(values)),
                                 layout.positions(queries));
  if (call.flag("use_gate")) heads = heads * sigmoid(project(call, "gate", in.queries.value, 1));
  const Masked y{project(call, "attention_output", ops::merge_from(heads, -2), 2), in.queries.mask};
  if (!gives_scores) return y;
  return std::vector<Masked>{y, {reshape(weights, joined({shape_part(weights, 0, -2), pairs}))}};
}

/// All three are [batch, positions, heads, depth].
LayerOutputs DotProductAttention(const LayerCall& call) {
  const Tensor queries = swapaxes(LayerCall::ranked(call.floats(), 4), 1, 2);
  const auto for_each_query_head = [&](std::string_view name, size_t position) {
    const Tensor x = swapaxes(call.autocast(call.operand({name}, position)), 1, 2);
    return ops::repeat_each(x, floor_divide(size_of(queries, 1), size_of(x, 1)), 1);
  };
  const Tensor keys = for_each_query_head("key", 1);
  const Tensor scale = call.tensor(call.argument({"scale"}, 5));
  Tensor scores = matmul(queries, swapaxes(keys, 2, 3)) *
                  (scale.defined() ? astype(scale, call.dtype())
                                   : rsqrt(astype(size_of(keys, 3), call.dtype())));
  if (const Tensor bias = call.tensor(call.argument({"bias"}, 3)); bias.defined())
    scores = scores + bias;
  Tensor mask = call.tensor(call.argument({"mask"}, 4));
  if (mask.defined()) mask = astype(mask, DType::kBool);
  if (call.flag("is_causal"))
    mask = both(mask, earlier_keys(size_of(queries, 2), size_of(keys, 2)));
  return swapaxes(
      matmul(masked_softmax(call, scores, mask, false), for_each_query_head("value", 2)), 1, 2);
}

}  // namespace

void add_attention_importers(Importers& table) {
  table.add({
      {"AdditiveAttention", Attention, attention_weights},
      {"Attention", Attention, attention_weights},
      {"GroupedQueryAttention", MultiHeadAttention, projection_weights},
      {"GroupQueryAttention", MultiHeadAttention, projection_weights},
      {"MultiHeadAttention", MultiHeadAttention, projection_weights},
  });
  add_function(table, "DotProductAttention", "", DotProductAttention);
}

}  // namespace pullback::keras
