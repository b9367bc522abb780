#include "formats/dl4j/activations.h"

#include <algorithm>

#include "data/text.h"
#include "formats/common/importer.h"
#include "formats/layers/nd4j_gelu.h"
#include "pullback/ops/math.h"

namespace pullback::dl4j {
namespace {

using Settings = const JavaObject&;

template <Tensor (*kFunction)(const Tensor&)>
Tensor plain(const Tensor& x, Settings /*settings*/) {
  return kFunction(x);
}

Tensor general_relu(const Tensor& x, Settings settings) {
  const double threshold = settings.number("threshold", 0);
  const double slope = settings.number("negativeSlope", 0);
  if (threshold == 0 && slope == 0)
    return settings.has("max") ? clip(x, 0, settings.number("max")) : relu(x);
  const Tensor y = where(x < threshold, (x - threshold) * slope, x);
  return settings.has("max") ? minimum(y, settings.number("max")) : y;
}

/// Outside training, ND4J takes the mean of the slopes for a floor rather than for a slope.
Tensor randomized_relu(const Tensor& x, Settings settings) {
  return maximum(x, (settings.number("l", 1.0 / 8) + settings.number("u", 1.0 / 3)) / 2);
}

struct Dl4jActivation {
  std::string_view name;
  Tensor (*apply)(const Tensor&, Settings);
};

constexpr Dl4jActivation kActivations[] = {
    {"cube", [](const Tensor& x, Settings) { return square(x) * x; }},
    {"elu", [](const Tensor& x, Settings its) { return elu(x, its.number("alpha", 1)); }},
    {"gelu",
     [](const Tensor& x, Settings its) {
       return its.flag("precise", false) ? layers::precise_gelu(x) : layers::sigmoid_gelu(x);
     }},
    {"hardsigmoid", [](const Tensor& x, Settings) { return hard_sigmoid(x, 0.2); }},
    {"hardtanh", [](const Tensor& x, Settings) { return clip(x, -1, 1); }},
    {"identity", [](const Tensor& x, Settings) { return x; }},
    {"lrelu",
     [](const Tensor& x, Settings its) { return leaky_relu(x, its.number("alpha", 0.01)); }},
    {"mish", plain<mish>},
    {"rationaltanh", plain<rational_tanh>},
    {"rectifiedtanh", [](const Tensor& x, Settings) { return relu(tanh(x)); }},
    {"relu", general_relu},
    {"relu6", plain<relu6>},
    {"rrelu", randomized_relu},
    {"selu", plain<selu>},
    {"sigmoid", plain<sigmoid>},
    {"softmax", [](const Tensor& x, Settings) { return softmax(x); }},
    {"softplus", plain<softplus>},
    {"softsign", plain<softsign>},
    {"swish", plain<silu>},
    {"tanh", plain<tanh>},
    {"thresholdedrelu",
     [](const Tensor& x, Settings its) { return where(x > its.number("theta", 1), x, 0); }},
};

layers::Activation named(const std::string& name, const JavaObject& settings) {
  const auto* found = std::ranges::find(kActivations, name, &Dl4jActivation::name);
  if (found == std::end(kActivations))
    throw formats::Unsupported("the activation " + (settings.defined() ? settings.type() : name));
  return [found, settings](const Tensor& x) { return found->apply(x, settings); };
}

}  // namespace

std::string activation_name(const JavaObject& layer, std::string_view key) {
  if (!layer.has(key) && layer.has("activationFunction"))
    fail("it comes from a DL4J before 0.7.2; restore and save it with a later one");
  return layer.object(key).type_without("Activation");
}

layers::Activation activation_of(const JavaObject& layer, std::string_view key) {
  const std::string name = activation_name(layer, key);
  return named(name, layer.object(key));
}

layers::Activation enumerated_activation(const JavaObject& layer) {
  const std::string name = data::fold_case(layer.text("activation"));
  // DL4J gives this one a slope of 0.
  return named(name == "leakyrelu" ? "relu" : name, JavaObject());
}

}  // namespace pullback::dl4j
