// Convolutions, pools and other layers whose windows slide over sequences, images or volumes.
#include "formats/dl4j/activations.h"
#include "formats/dl4j/node.h"
#include "graph/all_ops.h"
#include "ops/internal.h"
#include "ops/shapes.h"

namespace pullback::dl4j {
namespace {

/// How a layer's window slides over `rank` axes.
struct LayerWindow {
  LayerWindow(const JavaObject& layer, size_t rank)
      : kernel(layer.lengths(layer.has("kernel") ? "kernel" : "kernelSize", rank)),
        window{.strides = layer.lengths("stride", rank),
               .dilations = layer.lengths("dilation", rank, 1, 1)} {
    const std::string mode = layer.text(layer.has("cm") ? "cm" : "convolutionMode", "Truncate");
    if (mode == "Same") {
      window.padding = Padding::kSameUpper;
    } else if (mode == "Causal" && layer.type().starts_with("Convolution1D")) {
      window.before = {span(0) - 1};
      window.after = {0};
    } else {
      window.before = window.after = layer.lengths("padding", rank, 0, 0);
    }
  }

  [[nodiscard]] int64_t span(size_t axis) const {
    return (kernel[axis] - 1) * window.dilations[axis] + 1;
  }

  /// The lengths of an input's axis from which the window makes one of these.
  [[nodiscard]] LengthRange input_lengths(size_t axis, const LengthRange& output) const {
    const int64_t stride = window.strides[axis];
    const int64_t first = window.padding == Padding::kExplicit
                              ? span(axis) - window.before[axis] - window.after[axis]
                              : 1;
    if (output.is_open() || first > LengthRange::kLongest) return {};
    return {(output.least - 1) * stride + first, output.most * stride + first - 1};
  }

  Shape kernel;
  Window window;
};

template <size_t kRank>
ExampleShape takes_windows(const JavaObject& layer, const ExampleShape& gives) {
  const LayerWindow sliding(layer, kRank);
  const bool last = has_channels_last(layer);
  const ExampleShape result = gives.size() == kRank + 1 ? gives : ExampleShape(kRank + 1);
  ExampleShape spatial;
  for (size_t axis = 0; axis < kRank; ++axis)
    spatial.push_back(sliding.input_lengths(axis, result[last ? axis : axis + 1]));
  const LengthRange kept = last ? result.back() : result[0];
  return with_channels(spatial, layer.has("poolingType") ? kept : layer.length("nIn"), last);
}

template <size_t kRank>
ExampleShape takes_any_size(const JavaObject& layer, const ExampleShape& /*gives*/) {
  return with_channels(ExampleShape(kRank), layer.length("nIn"), has_channels_last(layer));
}

/// The bias comes before a convolution's weights.
ParameterSpecs after_bias(const JavaObject& layer, ParameterSpecs weights) {
  if (layer.flag("hasBias", true)) weights.insert(weights.begin(), {"b", {layer.length("nOut")}});
  return weights;
}

/// The layer's result, from a convolution's with the channels first.
Tensor finished(const Dl4jNode& node, const Tensor& image) {
  const Tensor sum = layers::add_channel_bias(image, node.optional_parameter("b"));
  return node.activated(to_format(node.settings, sum));
}

Tensor image_of(const Dl4jNode& node, size_t rank) {
  return from_format(node.settings, node.dropped(node.input(rank + 2)));
}

/// Since 1.0.0-M1, a filter of one axis lies as [kernel, inputs, outputs].
bool has_kernel_first(const JavaObject& layer, size_t rank) {
  return rank == 1 && !predates_m1(layer);
}

template <size_t kRank>
ParameterSpecs filter_parameters(const JavaObject& layer) {
  const Dims kernel = layer.lengths("kernelSize", kRank);
  const int64_t inputs = layer.length("nIn");
  const int64_t outputs = layer.length("nOut");
  return after_bias(layer,
                    {{"W", has_kernel_first(layer, kRank) ? join(kernel, {inputs, outputs})
                                                          : join({outputs, inputs}, kernel)}});
}

template <size_t kRank>
Tensor Convolution(const Dl4jNode& node) {
  Tensor filter = node.parameter("W");
  if (has_kernel_first(node.settings, kRank)) filter = layers::filter_from_kernel(filter);
  return finished(node, conv(node.as_features(image_of(node, kRank)), filter,
                             LayerWindow(node.settings, kRank).window));
}

template <size_t kRank>
ParameterSpecs transposed_parameters(const JavaObject& layer) {
  const Dims kernel = layer.lengths("kernelSize", kRank);
  const int64_t inputs = layer.length("nIn");
  const int64_t outputs = layer.length("nOut");
  return after_bias(layer, {{"W", kRank == 2 ? join({inputs, outputs}, kernel)
                                             : join(kernel, {outputs, inputs})}});
}

template <size_t kRank>
Tensor Deconvolution(const Dl4jNode& node) {
  const Tensor weight = node.parameter("W");
  return finished(node,
                  layers::transposed_conv(image_of(node, kRank),
                                          kRank == 2 ? weight : layers::filter_from_kernel(weight),
                                          LayerWindow(node.settings, kRank).window));
}

ParameterSpecs depthwise_parameters(const JavaObject& layer) {
  const Dims channels{layer.length("nIn"), layer.length("depthMultiplier")};
  return after_bias(layer, {{"W", join(layer.lengths("kernelSize", 2), channels)}});
}

Tensor Depthwise(const Dl4jNode& node) {
  return finished(node, layers::depthwise_conv(image_of(node, 2), node.parameter("W"),
                                               LayerWindow(node.settings, 2).window));
}

ParameterSpecs separable_parameters(const JavaObject& layer) {
  const Dims channels{layer.length("depthMultiplier"), layer.length("nIn")};
  return after_bias(layer, {{"W", join(channels, layer.lengths("kernelSize", 2))},
                            {"pW", {layer.length("nOut"), product(channels), 1, 1}}});
}

Tensor Separable(const Dl4jNode& node) {
  const Tensor each =
      layers::depthwise_conv(image_of(node, 2), transpose(node.parameter("W"), {2, 3, 1, 0}),
                             LayerWindow(node.settings, 2).window);
  return finished(node, conv(each, node.parameter("pW")));
}

template <size_t kRank>
Tensor Subsampling(const Dl4jNode& node) {
  const JavaObject& layer = node.settings;
  const auto [kernel, window] = LayerWindow(layer, kRank);
  // Only the layer for volumes has dropout.
  const Tensor x = kRank == 3 ? image_of(node, kRank) : from_format(layer, node.input(kRank + 2));
  const std::string type = layer.text("poolingType");
  if (type == "MAX") return to_format(layer, max_pool(x, kernel, window));
  if (type == "AVG" || kRank == 3) {
    const bool counts_padding = kRank < 3 && layer.flag("avgPoolIncludePadInDivisor", true);
    return to_format(layer, average_pool(x, kernel, window, counts_padding));
  }
  if (type != "PNORM") throw Unsupported(fmt::format("poolingType=\"{}\"", type));
  const auto p = static_cast<double>(layer.length("pnorm"));
  return to_format(layer, root(ops::sum_pool(power(abs(x), p), kernel, window), p));
}

template <size_t kRank>
ExampleShape takes_its_size(const JavaObject& layer, const ExampleShape& /*gives*/) {
  const Shape size = layer.lengths("inputSize", kRank);
  return with_channels({size.begin(), size.end()}, layer.length("nIn"), has_channels_last(layer));
}

template <size_t kRank>
ParameterSpecs local_parameters(const JavaObject& layer) {
  ParameterSpecs specs{{"W",
                        {product(layer.lengths("outputSize", kRank)), layer.length("featureDim"),
                         layer.length("nOut")}}};
  if (layer.flag("hasBias", false)) specs.push_back({"b", {layer.length("nOut")}});
  return specs;
}

template <size_t kRank>
Tensor LocallyConnected(const Dl4jNode& node) {
  const JavaObject& layer = node.settings;
  const auto [kernel, window] = LayerWindow(layer, kRank);
  const Shape size = layer.lengths("outputSize", kRank);
  // A dilation shortens the result, but DL4J reads each window without gaps.
  const Shape before = layer.lengths("padding", kRank, 0);
  Shape after = layer.lengths("inputSize", kRank);
  for (size_t i = 0; i < kRank; ++i)
    after[i] = (size[i] - 1) * window.strides[i] + kernel[i] - before[i] - after[i];
  Tensor x = pad(from_format(layer, node.input(kRank + 2)), join({0, 0}, before).to_vector(),
                 join({0, 0}, after).to_vector());
  const Dims split = join(join({product(size), -1}, kernel), {layer.length("nOut")});
  Tensor weights = reshape(node.parameter("W"), split.to_vector());
  Shape strides = window.strides;
  // Since 1.0.0-M1 the windows are counted column by column, and laid out row by row.
  if (kRank == 2 && !predates_m1(layer)) {
    x = swapaxes(x, 2, 3);
    weights = swapaxes(weights, 2, 3);
    std::ranges::reverse(strides);
  }
  const Tensor y = reshape(layers::locally_connected(x, weights, {.strides = strides}),
                           ops::joined({size_of(x, 0), layer.length("nOut"), size}));
  const Tensor sum = layers::add_channel_bias(y, node.optional_parameter("b"));
  return enumerated_activation(layer)(to_format(layer, sum));
}

/// Shortens each vector along the last axis to a length below 1.
Tensor squash(const Tensor& x) {
  const Tensor squared = sum(square(x), -1, true);
  return x * (squared / ((squared + 1) * sqrt(squared + 1e-5)));
}

ExampleShape takes_capsule_image(const JavaObject& layer, const ExampleShape& /*gives*/) {
  return with_channels(ExampleShape(2), layer.length("inputChannels"), false);
}

ParameterSpecs primary_capsule_parameters(const JavaObject& layer) {
  const int64_t outputs = layer.length("capsuleDimensions") * layer.length("channels");
  ParameterSpecs specs{
      {"weight", join(layer.lengths("kernelSize", 2), {layer.length("inputChannels"), outputs})}};
  if (layer.flag("hasBias", false)) specs.push_back({"bias", {outputs}});
  return specs;
}

Tensor PrimaryCapsules(const Dl4jNode& node) {
  const JavaObject& layer = node.settings;
  Tensor y = conv(node.input(4), layers::filter_from_kernel(node.parameter("weight")),
                  LayerWindow(layer, 2).window);
  y = layers::add_channel_bias(y, node.optional_parameter("bias"));
  if (layer.flag("useRelu", false)) y = leaky_relu(y, layer.number("leak", 0));
  return squash(reshape(y, ops::joined({size_of(y, 0), layer.length("capsules"),
                                        layer.length("capsuleDimensions")})));
}

ExampleShape takes_capsules(const JavaObject& layer, const ExampleShape& /*gives*/) {
  return {layer.length("inputCapsules"), layer.length("inputCapsuleDimensions")};
}

ParameterSpecs capsule_parameters(const JavaObject& layer) {
  const Dims result{layer.length("capsules"), layer.length("capsuleDimensions")};
  ParameterSpecs specs{
      {"weight",
       {layer.length("inputCapsules"), product(result), layer.length("inputCapsuleDimensions")}}};
  if (layer.flag("hasBias", false)) specs.push_back({"bias", result});
  return specs;
}

/// The dynamic routing of Sabour et al. (2017).
Tensor Capsules(const Dl4jNode& node) {
  constexpr int64_t kMostRoutings = 100;
  const JavaObject& layer = node.settings;
  const int64_t routings = layer.length("routings");
  if (routings > kMostRoutings) throw Unsupported(fmt::format("over {} routings", kMostRoutings));
  const Tensor x = node.input(3);
  const Tensor votes =
      reshape(matmul(node.parameter("weight"), expand_dims(x, -1)),
              ops::joined({size_of(x, 0), layer.length("inputCapsules"), layer.length("capsules"),
                           layer.length("capsuleDimensions")}));
  const Tensor bias = node.optional_parameter("bias");
  Tensor agreement = zeros_like(slice(votes, 0, 1, 3));
  for (int64_t i = 1;; ++i) {
    const Tensor total = sum(softmax(agreement, 2) * votes, 1);
    Tensor capsules = squash(bias.defined() ? total + bias : total);
    if (i == routings) return capsules;
    agreement = agreement + sum(votes * expand_dims(capsules, 1), -1, true);
  }
}

Tensor CapsuleStrength(const Dl4jNode& node) { return root(sum(square(node.input(3)), 2), 2); }

}  // namespace

void add_windows_importers(Importers& table) {
  for (const char* name : {"Convolution1DLayer", "Convolution1D"})
    table.add({{name, Convolution<1>, takes_windows<1>, filter_parameters<1>, &ops::kConv}});
  for (const char* name : {"ConvolutionLayer", "Convolution2D"})
    table.add({{name, Convolution<2>, takes_windows<2>, filter_parameters<2>, &ops::kConv}});
  table.add({
      {"Convolution3D", Convolution<3>, takes_windows<3>, filter_parameters<3>, &ops::kConv},
      {"Deconvolution2D", Deconvolution<2>, takes_any_size<2>, transposed_parameters<2>,
       &ops::kConvTranspose},
      {"Deconvolution3D", Deconvolution<3>, takes_any_size<3>, transposed_parameters<3>,
       &ops::kConvTranspose},
      {"DepthwiseConvolution2D", Depthwise, takes_windows<2>, depthwise_parameters},
      {"SeparableConvolution2D", Separable, takes_windows<2>, separable_parameters},
      {"Subsampling1DLayer", Subsampling<1>, takes_windows<1>},
      {"Pooling1D", Subsampling<1>, takes_windows<1>},
      {"SubsamplingLayer", Subsampling<2>, takes_windows<2>},
      {"Pooling2D", Subsampling<2>, takes_windows<2>},
      {"Subsampling3DLayer", Subsampling<3>, takes_windows<3>},
      {"LocallyConnected1D", LocallyConnected<1>, takes_its_size<1>, local_parameters<1>},
      {"LocallyConnected2D", LocallyConnected<2>, takes_its_size<2>, local_parameters<2>},
      {"PrimaryCapsules", PrimaryCapsules, takes_capsule_image, primary_capsule_parameters},
      {"CapsuleLayer", Capsules, takes_capsules, capsule_parameters},
      {"CapsuleStrengthLayer", CapsuleStrength, takes_rank<3>},
  });
}

}  // namespace pullback::dl4j
