#include "pullback/ops/nn.h"

#include "bindings.h"
#include "pullback/ops/layers.h"
#include "pullback/ops/spatial.h"
#include "results.h"

namespace pullback::python {
namespace {

using std::int64_t;

Window window_of(const Shape& strides, const Shape& dilations, const Shape& before,
                 const Shape& after, const std::string& padding, bool ceil_mode = false) {
  const int chosen = choose("padding", padding, {"explicit", "same_upper", "same_lower"});
  return {strides, dilations, before, after, static_cast<Padding>(chosen), ceil_mode};
}

Tensor convolve(const Tensor& x, const Tensor& weight, const Shape& strides, const Shape& dilations,
                const Shape& before, const Shape& after, const std::string& padding,
                int64_t groups) {
  return conv(x, weight, window_of(strides, dilations, before, after, padding), groups);
}

Tensor convolve_back(const Tensor& x, const Tensor& weight, const Ints& size, const Shape& strides,
                     const Shape& dilations, const Shape& before, const Shape& after,
                     const std::string& padding, int64_t groups) {
  return conv_transpose(x, weight, size, window_of(strides, dilations, before, after, padding),
                        groups);
}

Tensor pool_max(const Tensor& x, const Shape& kernel, const Shape& strides, const Shape& dilations,
                const Shape& before, const Shape& after, const std::string& padding,
                bool ceil_mode) {
  return max_pool(x, kernel, window_of(strides, dilations, before, after, padding, ceil_mode));
}

Tensor pool_mean(const Tensor& x, const Shape& kernel, const Shape& strides, const Shape& dilations,
                 const Shape& before, const Shape& after, const std::string& padding,
                 bool ceil_mode, bool count_padding) {
  return average_pool(x, kernel, window_of(strides, dilations, before, after, padding, ceil_mode),
                      count_padding);
}

Tensor pool_indices(const Tensor& x, const Shape& kernel, const Shape& strides,
                    const Shape& dilations, const Shape& before, const Shape& after,
                    const std::string& padding, bool ceil_mode) {
  return max_pool_indices(x, kernel,
                          window_of(strides, dilations, before, after, padding, ceil_mode));
}

Tensor dilate(const Tensor& x, const Tensor& filter, const Shape& strides, const Shape& dilations,
              const Shape& before, const Shape& after, const std::string& padding) {
  return dilation(x, filter, window_of(strides, dilations, before, after, padding));
}

Tensor unfold(const Tensor& x, const Shape& kernel, const Shape& strides, const Shape& dilations,
              const Shape& before, const Shape& after, const std::string& padding) {
  return extract_patches(x, kernel, window_of(strides, dilations, before, after, padding));
}

Tensor fold(const Tensor& patches, const Ints& size, const Shape& strides, const Shape& dilations,
            const Shape& before, const Shape& after, const std::string& padding) {
  return fold_patches(patches, size, window_of(strides, dilations, before, after, padding));
}

Tensor attend(const Tensor& queries, const Tensor& keys, const Tensor& values,
              Argument<Tensor> mask, bool causal, std::optional<double> scale) {
  return attention(queries, keys, values, {or_undefined(mask), causal, scale});
}

Tensor attend_by_heads(const Tensor& queries, const Tensor& keys, const Tensor& values,
                       int64_t heads, Argument<Tensor> mask, bool causal,
                       std::optional<double> scale) {
  return multi_head_attention(queries, keys, values, heads, {or_undefined(mask), causal, scale});
}

Tensor normalize(const Tensor& x, Argument<Tensor> scale, Argument<Tensor> bias, double epsilon) {
  return layer_norm(x, or_undefined(scale), or_undefined(bias), epsilon);
}

using TensorPair = nb::typed<nb::tuple, Tensor, Tensor>;

TensorPair lstm_states(const Tensor& projected, const Tensor& recurrent, const Tensor& hidden,
                       const Tensor& cell) {
  const LstmStates states = lstm(projected, recurrent, hidden, cell);
  return nb::borrow<TensorPair>(nb::make_tuple(states.hidden, states.cell));
}

void bind_windows(nb::module_& module) {
  const auto strides = "strides"_a = nb::tuple();
  const auto dilations = "dilations"_a = nb::tuple();
  const auto before = "before"_a = nb::tuple();
  const auto after = "after"_a = nb::tuple();
  const auto padding = "padding"_a = "explicit";
  define(module, "conv", convolve,
         "The cross-correlation of `x`, which is [batch, channels, spatial...], with `weight`,\n"
         "which is [outputs, inputs / groups, kernel...].\n\n"
         "`strides`, `dilations` and the padding `before` and `after` have an entry for each\n"
         "spatial axis. `padding` is \"explicit\", \"same_upper\" or \"same_lower\".",
         "x"_a, "weight"_a, nb::kw_only(), strides, dilations, before, after, padding,
         "groups"_a = 1);
  define(module, "conv_transpose", convolve_back,
         "The transpose of `conv`: from an image like its result, one of the spatial `size`.",
         "x"_a, "weight"_a, "size"_a, nb::kw_only(), strides, dilations, before, after, padding,
         "groups"_a = 1);
  define(module, "max_pool", pool_max,
         "The largest element in each window, which slides as for `conv`.", "x"_a, "kernel"_a,
         nb::kw_only(), strides, dilations, before, after, padding, "ceil_mode"_a = false);
  define(module, "max_pool_indices", pool_indices,
         "Where `max_pool` finds each of its results, in its channel's flattened image.", "x"_a,
         "kernel"_a, nb::kw_only(), strides, dilations, before, after, padding,
         "ceil_mode"_a = false);
  define(
      module, "dilation", dilate,
      "The largest sum of a pixel and its entry of `filter`, which is [channels, kernel...], in\n"
      "each window.",
      "x"_a, "filter"_a, nb::kw_only(), strides, dilations, before, after, padding);
  define(
      module, "extract_patches", unfold,
      "What each window sees, as [batch, channels, kernel..., output...]. It slides as for `conv`.",
      "x"_a, "kernel"_a, nb::kw_only(), strides, dilations, before, after, padding);
  define(module, "fold_patches", fold,
         "The transpose of `extract_patches`: adds each patch into an image of the spatial `size`.",
         "patches"_a, "size"_a, nb::kw_only(), strides, dilations, before, after, padding);
  define(module, "average_pool", pool_mean,
         "The mean of each window. With `count_padding`, padding counts as zeros.", "x"_a,
         "kernel"_a, nb::kw_only(), strides, dilations, before, after, padding,
         "ceil_mode"_a = false, "count_padding"_a = false);
}

}  // namespace

void bind_nn(nb::module_& module) {
  bind_windows(module);
  define(module, "matmul", matmul, "The matrix product, by NumPy's rules.", "a"_a, "b"_a);
  define(module, "softmax", softmax, "exp(x), scaled to add up to 1 along `axis`.", "x"_a,
         "axis"_a = -1);
  define(module, "log_softmax", log_softmax, "The logarithm of `softmax`, computed stably.", "x"_a,
         "axis"_a = -1);
  define(module, "attention", attend,
         "softmax(queries keys^T * scale) values. All three are [..., positions, depth].\n\n"
         "A bool `mask` says which keys a query may see, and a float one is added to the scores.",
         "queries"_a, "keys"_a, "values"_a, nb::kw_only(), "mask"_a = nb::none(),
         "causal"_a = false, "scale"_a = nb::none());
  define(module, "multi_head_attention", attend_by_heads,
         "`attention` for each of `heads` equal parts of the last axis, with the results side by "
         "side.",
         "queries"_a, "keys"_a, "values"_a, "heads"_a, nb::kw_only(), "mask"_a = nb::none(),
         "causal"_a = false, "scale"_a = nb::none());
  define(module, "reverse_steps", reverse_steps,
         "`x` with the first `lengths[b]` steps of each sequence `b` reversed.", "x"_a, "lengths"_a,
         "time_axis"_a = 1, "batch_axis"_a = 0);
  define(module, "layer_norm", normalize,
         "(x - mean) / sqrt(variance + epsilon) along the last axis, times `scale`, plus `bias`.",
         "x"_a, "scale"_a = nb::none(), "bias"_a = nb::none(), nb::kw_only(), "epsilon"_a = 1e-5);
  define(module, "batch_norm", batch_norm,
         "(x - mean) / sqrt(variance + epsilon) * scale + bias, with one of each for each channel.",
         "x"_a, "scale"_a, "bias"_a, "mean"_a, "variance"_a, nb::kw_only(), "epsilon"_a = 1e-5);
  define(
      module, "lstm", lstm_states,
      "An LSTM's hidden and cell states after each step, both [steps, batch, hidden].\n\n"
      "`projected` is the input times its weights, plus biases: [steps, batch, 4 * hidden],\n"
      "with gates in the order input, output, forget, cell. `recurrent` is [4 * hidden, hidden].",
      "projected"_a, "recurrent"_a, "hidden"_a, "cell"_a);
  define(
      module, "gru", gru,
      "A GRU's state after each step.\n\n"
      "`projected` is [steps, batch, 3 * hidden], with gates in the order update, reset,\n"
      "candidate. The reset gate scales the candidate's recurrent product plus `candidate_bias`.",
      "projected"_a, "recurrent"_a, "candidate_bias"_a, "hidden"_a);
}

}  // namespace pullback::python
