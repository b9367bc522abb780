// Dense layers and their kin, embeddings, output layers, and the layers that keep their shape.
#include "formats/dl4j/activations.h"
#include "formats/dl4j/node.h"
#include "graph/all_ops.h"
#include "ops/batch_norm.h"
#include "ops/internal.h"
#include "pullback/ops/indexing.h"

namespace pullback::dl4j {
namespace {

ExampleShape takes_row(const JavaObject& layer, const ExampleShape& /*gives*/) {
  return {layer.length("nIn")};
}

ParameterSpecs weight_and_bias(const JavaObject& layer) {
  const bool usually_has_bias = layer.type() != "EmbeddingSequenceLayer";
  ParameterSpecs specs = dense_parameters(layer.length("nIn"), layer.length("nOut"),
                                          layer.flag("hasBias", usually_has_bias));
  if (layer.flag("hasLayerNorm", false)) specs.push_back({"g", {layer.length("nOut")}});
  return specs;
}

Tensor affine(const Dl4jNode& node, const Tensor& x, const std::string& prefix = {}) {
  return layers::dense(x, node.parameter(prefix + "W"), node.optional_parameter(prefix + "b"));
}

Tensor Dense(const Dl4jNode& node) {
  const Tensor x = node.dropped(node.input(2));
  const Tensor gain = node.optional_parameter("g");
  if (!gain.defined()) return node.activated(affine(node, node.as_features(x)));
  return node.activated(
      layer_norm(matmul(x, node.parameter("W")), gain, node.optional_parameter("b"), kNormEpsilon));
}

Tensor RnnOutput(const Dl4jNode& node) {
  const bool moves = !has_channels_last(node.settings);
  const Tensor x = node.dropped(node.input(3));
  Tensor y = node.activated(affine(node, node.as_features(moves ? swapaxes(x, 1, 2) : x)));
  if (node.mask.defined()) y = y * expand_dims(node.mask, 2);
  return moves ? swapaxes(y, 1, 2) : y;
}

/// The centres of the classes serve only the loss.
ParameterSpecs center_loss_parameters(const JavaObject& layer) {
  ParameterSpecs specs = dense_parameters(layer.length("nIn"), layer.length("nOut"));
  specs.push_back({"cL", {layer.length("nOut"), layer.length("nIn")}});
  return specs;
}

ParameterSpecs one_class_parameters(const JavaObject& layer) {
  const int64_t hidden = layer.length("hiddenSize");
  return {{"w", {hidden}},
          {"v", {layer.length("nIn"), hidden}, ParameterSpec::kColumnMajor},
          {"r", {1}}};
}

Tensor OneClassOutput(const Dl4jNode& node) {
  const Tensor hidden = node.activated(matmul(node.dropped(node.input(2)), node.parameter("v")));
  return matmul(hidden, node.parameter("w"));
}

/// The bias of the visible units serves only pretraining.
ParameterSpecs pretrained_parameters(const JavaObject& layer) {
  ParameterSpecs specs = dense_parameters(layer.length("nIn"), layer.length("nOut"));
  specs.push_back({"vb", {layer.length("nIn")}});
  return specs;
}

Tensor BoltzmannMachine(const Dl4jNode& node) {
  Tensor y = affine(node, node.dropped(node.input(2)));
  const std::string unit = node.settings.text("hiddenUnit");
  if (unit == "BINARY") return sigmoid(y);
  if (unit == "RECTIFIED") return relu(y);
  if (unit == "SOFTMAX") return softmax(y);
  if (unit != "IDENTITY") throw Unsupported(fmt::format("hiddenUnit=\"{}\"", unit));
  return y;
}

/// How many numbers describe the distribution of `size` reconstructed features.
int64_t distribution_width(const JavaObject& distribution, int64_t size) {
  if (distribution.type().starts_with("Gaussian")) return 2 * size;
  if (!distribution.type().starts_with("Composite")) return size;
  const Json::List& parts = distribution["reconstructionDistributions"].list();
  const Shape sizes = distribution.lengths("distributionSizes", parts.size());
  int64_t width = 0;
  for (size_t i = 0; i < parts.size(); ++i)
    width += distribution_width(JavaObject(parts[i]), sizes[i]);
  return width;
}

ParameterSpecs variational_parameters(const JavaObject& layer) {
  ParameterSpecs specs;
  const auto add = [&](const std::string& name, int64_t inputs, int64_t outputs) {
    for (ParameterSpec& spec : dense_parameters(inputs, outputs, true, name))
      specs.push_back(std::move(spec));
    return outputs;
  };
  const auto add_all = [&](char letter, const char* key, int64_t width) {
    const Shape sizes = layer.lengths(key, layer[key].list().size());
    for (size_t i = 0; i < sizes.size(); ++i)
      width = add(letter + std::to_string(i), width, sizes[i]);
    return width;
  };
  const int64_t encoded = add_all('e', "encoderLayerSizes", layer.length("nIn"));
  add("pZXMean", encoded, layer.length("nOut"));
  add("pZXLogStd2", encoded, layer.length("nOut"));
  add("pXZ", add_all('d', "decoderLayerSizes", layer.length("nOut")),
      distribution_width(layer.object("outputDistribution"), layer.length("nIn")));
  return specs;
}

/// As a layer of a network, it gives the mean of the encoder's distribution.
Tensor VariationalAutoencoder(const Dl4jNode& node) {
  Tensor x = node.input(2);
  for (size_t i = 0; i < node.settings["encoderLayerSizes"].list().size(); ++i)
    x = node.activated(affine(node, x, 'e' + std::to_string(i)));
  return activation_of(node.settings, "pzxActivationFn")(affine(node, x, "pZXMean"));
}

ParameterSpecs elementwise_parameters(const JavaObject& layer) {
  return {{"W", {layer.length("nIn")}}, {"b", {layer.length("nIn")}}};
}

Tensor ElementwiseProduct(const Dl4jNode& node) {
  return node.activated(node.dropped(node.input(2)) * node.parameter("W") + node.parameter("b"));
}

/// DL4J's indices are floats, as all its features are.
Tensor look_up(const Dl4jNode& node, const Tensor& numbers) {
  const Tensor indices = astype(numbers, DType::kInt64);
  const Tensor rows =
      take(node.parameter("W"), ops::checked(indices, indices >= 0, "an index is negative"));
  const Tensor bias = node.optional_parameter("b");
  return bias.defined() ? rows + bias : rows;
}

Tensor Embedding(const Dl4jNode& node) {
  return node.activated(look_up(node, squeeze(node.input(2), 1)));
}

ExampleShape takes_tokens(const JavaObject& layer, const ExampleShape& /*gives*/) {
  if (layer.flag("inferInputLength", false) || !layer.has("inputLength")) return {LengthRange()};
  return {layer.length("inputLength", 0)};
}

Tensor EmbeddingSequence(const Dl4jNode& node) {
  const Tensor& x = node.input();
  const Tensor rows = look_up(node, x.has_rank() && x.rank() == 3 ? squeeze(x, 1) : node.input(2));
  const bool last = has_channels_last(node.settings);
  const Tensor y = node.activated(last ? rows : swapaxes(rows, 1, 2));
  return node.mask.defined() ? y * expand_dims(node.mask, last ? 2 : 1) : y;
}

/// Unlike other layers, a loss layer takes a softmax over the channels wherever they lie.
template <size_t kRank>
Tensor LossOverChannels(const Dl4jNode& node) {
  const Tensor x = node.input(kRank);
  const bool first =
      activation_name(node.settings) == "softmax" && !has_channels_last(node.settings);
  return first ? softmax(x, 1) : node.activated(x);
}

ExampleShape takes_channels(const JavaObject& layer, const ExampleShape& gives) {
  // DL4J takes note of the format only for images.
  ExampleShape shape = gives.empty() && has_channels_last(layer) ? ExampleShape(3) : gives;
  if (!shape.empty()) (has_channels_last(layer) ? shape.back() : shape[0]) = layer.length("nOut");
  return shape;
}

ParameterSpecs batch_norm_parameters(const JavaObject& layer) {
  using enum ParameterSpec::Role;
  const Dims shape{layer.length("nOut")};
  ParameterSpecs specs;
  if (!layer.flag("lockGammaBeta", false)) specs = {{"gamma", shape}, {"beta", shape}};
  specs.push_back({.name = "mean", .shape = shape, .role = kFixed});
  specs.push_back({.name = "var",
                   .shape = shape,
                   .role = layer.flag("useLogStd", false) ? kLogDeviation : kFixed});
  return specs;
}

Tensor BatchNorm(const Dl4jNode& node) {
  const JavaObject& layer = node.settings;
  const Tensor mean = node.parameter("mean");
  // DL4J uses locked values only if both differ from the usual ones.
  const bool has_own = layer.number("gamma", 1) != 1 && layer.number("beta", 0) != 0;
  const auto operand = [&](const char* name, double usual) {
    const Tensor learned = node.optional_parameter(name);
    return learned.defined()
               ? learned
               : full(mean.shape(), has_own ? layer.number(name) : usual, mean.dtype());
  };
  const Tensors operands{from_format(layer, node.input()), operand("gamma", 1), operand("beta", 0),
                         mean, node.parameter("var")};
  return to_format(layer, ops::batch_norm_with_momentum(operands, layer.number("eps", 1e-5),
                                                        layer.number("decay", 0.9)));
}

ParameterSpecs slope_parameters(const JavaObject& layer) {
  Dims shape = layer.lengths("inputShape", layer["inputShape"].list().size());
  for (const int64_t axis : layer["sharedAxes"].integers()) {
    if (axis < 1 || axis > std::ssize(shape)) fail("it has no axis {} to share", axis);
    shape[axis - 1] = 1;
  }
  return {{"W", shape, ParameterSpec::kColumnMajor}};
}

ExampleShape takes_slopes(const JavaObject& layer, const ExampleShape& gives) {
  const Dims slopes = slope_parameters(layer)[0].shape;
  ExampleShape shape = gives.size() == slopes.size() ? gives : ExampleShape(slopes.size());
  for (size_t axis = 0; axis < slopes.size(); ++axis) {
    if (slopes[axis] > 1) shape[axis] = slopes[axis];
  }
  return shape;
}

Tensor ParametricRelu(const Dl4jNode& node) {
  const Tensor slopes = node.parameter("W");
  return leaky_relu(node.dropped(node.input(slopes.rank() + 1)), slopes);
}

ExampleShape takes_as_wrapped(const JavaObject& wrapper, const ExampleShape& gives) {
  return shape_taken(wrapper.wrapped(), gives);
}

ParameterSpecs frozen_parameters(const JavaObject& wrapper) {
  ParameterSpecs specs = parameters_of(wrapper.wrapped());
  for (ParameterSpec& spec : specs) spec.freeze();
  return specs;
}

Tensor Frozen(const Dl4jNode& node) {
  Dl4jNode inner = node.inner(node.settings.wrapped(), node.input());
  inner.frozen = true;
  return inner.result();
}

Tensor Activation(const Dl4jNode& node) { return node.activated(node.input()); }
Tensor Dropout(const Dl4jNode& node) { return node.dropped(node.input()); }
Tensor AutoEncoder(const Dl4jNode& node) { return node.activated(affine(node, node.input(2))); }

}  // namespace

void add_dense_importers(Importers& table) {
  table.add({
      {"DenseLayer", Dense, takes_row, weight_and_bias},
      {"OutputLayer", Dense, takes_row, weight_and_bias},
      {"CenterLossOutputLayer", Dense, takes_row, center_loss_parameters},
      {"RnnOutputLayer", RnnOutput, takes_sequence, weight_and_bias},
      {"OCNNOutputLayer", OneClassOutput, takes_row, one_class_parameters},
      {"AutoEncoder", AutoEncoder, takes_row, pretrained_parameters},
      {"RBM", BoltzmannMachine, takes_row, pretrained_parameters},
      {"VariationalAutoencoder", VariationalAutoencoder, takes_row, variational_parameters},
      {"ElementWiseMultiplicationLayer", ElementwiseProduct, takes_row, elementwise_parameters},
      {"EmbeddingLayer", Embedding,
       [](const JavaObject&, const ExampleShape&) { return ExampleShape{{1}}; }, weight_and_bias},
      {"EmbeddingSequenceLayer", EmbeddingSequence, takes_tokens, weight_and_bias},
      {"LossLayer", Activation, takes_what_it_gives},
      {"RnnLossLayer", LossOverChannels<3>, takes_rank<3>},
      {"CnnLossLayer", LossOverChannels<4>, takes_rank<4>},
      {"Cnn3DLossLayer", LossOverChannels<5>, takes_rank<5>},
      {"ActivationLayer", Activation, takes_what_it_gives},
      {"DropoutLayer", Dropout, takes_what_it_gives},
      {"BatchNormalization", BatchNorm, takes_channels, batch_norm_parameters, &ops::kBatchNorm},
      {"PReLULayer", ParametricRelu, takes_slopes, slope_parameters},
      {"FrozenLayer", Frozen, takes_as_wrapped, frozen_parameters},
      {"FrozenLayerWithBackprop", Frozen, takes_as_wrapped, frozen_parameters},
  });
}

}  // namespace pullback::dl4j
