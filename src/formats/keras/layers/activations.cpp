// Activations: by name, as layers, and as functions.
#include <map>

#include "formats/keras/call.h"
#include "pullback/grad.h"
#include "pullback/ops/math.h"

namespace pullback::keras {
namespace {

Tensor celu(const Tensor& x, double alpha) { return alpha * elu(x / alpha); }
Tensor squareplus(const Tensor& x, double b) { return (x + sqrt(square(x) + b)) / 2; }
Tensor hard_shrink(const Tensor& x, double bound) { return where(abs(x) > bound, x, 0); }
Tensor soft_shrink(const Tensor& x, double bound) { return x - clip(x, -bound, bound); }

Tensor glu(const Tensor& x, int64_t axis) {
  const Tensors halves = ops::split_evenly(x, 2, axis);
  return halves[0] * sigmoid(halves[1]);
}

/// The nearest point whose entries are not negative and add up to 1 (Martins and Astudillo, 2016).
Tensor sparsemax(const Tensor& x, int64_t axis) {
  const Tensor sorted = sort(x, axis, true);
  const Tensor ranks = astype(ops::positions_along(x, axis) + 1, x.dtype());
  const Tensor kept = astype(sorted * ranks > cumsum(sorted, axis) - 1, x.dtype());
  return relu(x - (sum(sorted * kept, axis, true) - 1) / sum(kept, axis, true));
}

Tensor softmax_over(const Tensor& x, const Shape& axes) {
  return axes.size() == 1 ? softmax(x, axes[0]) : exp(x - logsumexp(x, Ints(axes), true));
}

using Unary = Tensor (*)(const Tensor&);

const std::map<std::string_view, Unary> kActivations = {
    {"celu", [](const Tensor& x) { return celu(x, 1); }},
    {"elu", [](const Tensor& x) { return elu(x); }},
    {"exponential", exp},
    {"gelu", gelu},
    {"glu", [](const Tensor& x) { return glu(x, -1); }},
    {"hard_shrink", [](const Tensor& x) { return hard_shrink(x, 0.5); }},
    {"hard_sigmoid", [](const Tensor& x) { return hard_sigmoid(x); }},
    {"hard_silu", hard_swish},
    {"hard_swish", hard_swish},
    {"hard_tanh", [](const Tensor& x) { return clip(x, -1, 1); }},
    {"leaky_relu", [](const Tensor& x) { return leaky_relu(x, 0.2); }},
    {"linear", [](const Tensor& x) { return x; }},
    {"log_sigmoid", log_sigmoid},
    {"log_softmax", [](const Tensor& x) { return log_softmax(x); }},
    {"mish", mish},
    {"relu", relu},
    {"relu6", relu6},
    {"selu", selu},
    {"sigmoid", sigmoid},
    {"silu", silu},
    {"soft_shrink", [](const Tensor& x) { return soft_shrink(x, 0.5); }},
    {"softmax", [](const Tensor& x) { return softmax(x); }},
    {"softplus", softplus},
    {"softsign", softsign},
    {"sparse_plus",
     [](const Tensor& x) { return where(x <= -1, 0, where(x < 1, square(x + 1) / 4, x)); }},
    {"sparse_sigmoid", [](const Tensor& x) { return hard_sigmoid(x, 0.5); }},
    {"sparsemax", [](const Tensor& x) { return sparsemax(x, -1); }},
    {"squareplus", [](const Tensor& x) { return squareplus(x, 4); }},
    {"swish", silu},
    {"tanh", tanh},
    {"tanh_shrink", [](const Tensor& x) { return x - tanh(x); }},
};

/// The slope below zero, which Keras 2 calls "alpha".
double slope_of(const LayerCall& call, double otherwise) {
  return call.number("negative_slope", call.number("alpha", otherwise));
}

LayerOutputs ReLU(const LayerCall& call) {
  const Tensor x = call.floats();
  const double slope = slope_of(call, 0);
  const double threshold = call.number("threshold", 0);
  const bool is_capped = call.has("max_value");
  if (threshold == 0 && !is_capped) return slope == 0 ? relu(x) : leaky_relu(x, slope);
  Tensor y = threshold == 0 ? x : where(x > threshold, x, 0);
  if (is_capped) y = clip(y, 0, call.number("max_value"));
  return slope == 0 ? y : y - slope * relu(threshold - x);
}

LayerOutputs PReLU(const LayerCall& call) {
  call.ignore("shared_axes");
  const Tensor x = call.floats();
  return leaky_relu(x, call.weight("alpha", x.rank() - 1));
}

LayerOutputs Softmax(const LayerCall& call) {
  call.ignore("robust_masking");
  const Shape axes = call.has("axis") ? call.integers("axis") : Shape{-1};
  const Tensor x = call.floats();
  const Tensor& mask = call.given().mask;
  if (!mask.defined()) return softmax_over(x, axes);
  const Tensor y = softmax_over(where(mask, x, x.dtype() == DType::kFloat16 ? -3e4 : -1e9), axes);
  return call.is_keras3() ? where(mask, y, 0) : y;
}

/// In `keras.ops`, None stands for all axes.
template <bool kLog>
LayerOutputs softmax_function(const LayerCall& call) {
  const Tensor x = call.floats();
  Shape axes = call.integers("axis");
  if (axes.empty()) axes = call.is_keras3() ? iota(x.rank()).to_vector() : Shape{-1};
  if (!kLog) return softmax_over(x, axes);
  return axes.size() == 1 ? log_softmax(x, axes[0]) : x - logsumexp(x, Ints(axes), true);
}

LayerOutputs named(const LayerCall& call, std::string_view name) {
  return activation_named(name, call.version())(call.floats());
}

void add_functions(Importers& table) {
  using Call = const LayerCall&;
  using Out = LayerOutputs;
  const auto add = std::bind_front(add_function, std::ref(table));
  add("Relu ReLU", "nn.relu", ReLU);
  add("Relu6", "nn.relu6", [](Call c) { return named(c, "relu6"); });
  add("Sigmoid", "math.sigmoid", [](Call c) { return named(c, "sigmoid"); });
  add("SparseSigmoid", "", [](Call c) { return named(c, "sparse_sigmoid"); });
  add("Softplus", "math.softplus", [](Call c) { return named(c, "softplus"); });
  add("Softsign", "nn.softsign", [](Call c) { return named(c, "softsign"); });
  add("SparsePlus", "", [](Call c) { return named(c, "sparse_plus"); });
  add("LogSigmoid", "math.log_sigmoid", [](Call c) { return named(c, "log_sigmoid"); });
  add("HardSigmoid", "", [](Call c) { return named(c, "hard_sigmoid"); });
  add("HardSilu", "", [](Call c) { return named(c, "hard_silu"); });
  add("HardTanh", "", [](Call c) { return named(c, "hard_tanh"); });
  add("Selu", "nn.selu", [](Call c) { return named(c, "selu"); });
  add("TanhShrink", "", [](Call c) { return named(c, "tanh_shrink"); });
  add("Mish", "", [](Call c) { return named(c, "mish"); });
  add("Silu", "nn.silu nn.swish", [](Call c) -> Out {
    const double beta = c.number("beta", 1);
    return beta == 1 ? silu(c.floats()) : c.floats() * sigmoid(beta * c.floats());
  });
  add("LeakyRelu", "nn.leaky_relu",
      [](Call c) -> Out { return leaky_relu(c.floats(), slope_of(c, 0.2)); });
  add("Elu", "nn.elu", [](Call c) -> Out { return elu(c.floats(), c.number("alpha", 1)); });
  add("Celu", "", [](Call c) -> Out { return celu(c.floats(), c.number("alpha", 1)); });
  add("Gelu", "nn.gelu",
      [](Call c) -> Out { return (c.flag("approximate") ? gelu_tanh : gelu)(c.floats()); });
  add("Glu", "", [](Call c) -> Out { return glu(c.floats(), c.integer("axis", -1)); });
  add("Squareplus", "", [](Call c) -> Out { return squareplus(c.floats(), c.number("b", 4)); });
  add("SoftShrink", "",
      [](Call c) -> Out { return soft_shrink(c.floats(), c.number("threshold", 0.5)); });
  add("HardShrink", "",
      [](Call c) -> Out { return hard_shrink(c.floats(), c.number("threshold", 0.5)); });
  add("Threshold", "", [](Call c) -> Out {
    return where(c.floats() > c.number("threshold"), c.floats(), c.number("default_value"));
  });
  add("Sparsemax", "", [](Call c) -> Out { return sparsemax(c.floats(), c.integer("axis", -1)); });
  add("Softmax", "nn.softmax", softmax_function<false>);
  add("LogSoftmax", "nn.log_softmax", softmax_function<true>);
}

}  // namespace

Activation activation_named(std::string_view name, const KerasVersion& version) {
  if (name == "hard_sigmoid" && version.major < 3)
    return [](const Tensor& x) { return hard_sigmoid(x, 0.2); };
  // Before Keras had these, users wrote their own, and not all alike.
  const bool is_early = version.major == 1 || (version.major == 2 && version.minor < 4);
  if (is_early && (name == "gelu" || name == "leaky_relu")) return {};
  // These are the names of TensorFlow's own functions.
  if (name.ends_with("_v2")) name.remove_suffix(3);
  const auto found = kActivations.find(name);
  return found == kActivations.end() ? Activation() : found->second;
}

void add_activations_importers(Importers& table) {
  using Call = const LayerCall&;
  using Out = LayerOutputs;
  table.add(
      {
          {"Activation", [](Call c) -> Out { return c.activated(c.floats()); }},
          {"ELU", [](Call c) -> Out { return elu(c.floats(), c.number("alpha", 1)); }},
          {"LeakyReLU", [](Call c) -> Out { return leaky_relu(c.floats(), slope_of(c, 0.3)); }},
          {"PReLU", PReLU,
           [](const KerasLayer&, const KerasVersion&) { return LayerWeights{{"alpha"}}; }},
          {"ReLU", ReLU},
          {"Softmax", Softmax},
          {"ThresholdedReLU",
           [](Call c) -> Out { return where(c.floats() > c.number("theta", 1), c.floats(), 0); }},
      },
      MaskRule::kKept);
  add_functions(table);
}

}  // namespace pullback::keras
