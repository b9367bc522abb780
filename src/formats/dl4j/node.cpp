#include "formats/dl4j/node.h"

#include <algorithm>
#include <cmath>

#include "formats/dl4j/activations.h"
#include "ops/dropout.h"
#include "ops/internal.h"

namespace pullback::dl4j {
namespace {

/// A setting that may follow a schedule instead. It then has the schedule's first value.
double scheduled(const JavaObject& dropout, const std::string& key) {
  const JavaObject schedule(dropout[key + "Schedule"]);
  if (!schedule.defined()) return dropout.number(key, NAN);
  if (schedule.has("values") && !schedule["values"]["0"].is_null())
    return schedule["values"]["0"].number();
  return schedule.number(schedule.has("value") ? "value" : "initialValue", NAN);
}

/// DL4J gives the share that is kept, with 0 for all.
Tensor keeping(const Tensor& x, double kept, ops::NoiseKind kind, const Shape& shared_axes = {}) {
  return kept > 0 && kept < 1 ? ops::idle_dropout(x, 1 - kept, kind, shared_axes) : x;
}

}  // namespace

Tensor Dl4jNode::result() const {
  const Importers::Registered* importer = Importers::find(settings.type());
  if (importer == nullptr) throw Unsupported(settings.type());
  return importer->import(*this);
}

Dl4jNode Dl4jNode::inner(const JavaObject& object, const Tensor& x) const {
  return {network, vertex, prefix, object, {x}, frozen, mask};
}

void Dl4jNode::require_inputs(size_t count) const {
  if (inputs.size() != count) fail("it has {} inputs, not {}", inputs.size(), count);
}

const Tensor& Dl4jNode::input() const {
  require_inputs(1);
  return inputs[0];
}

Tensor Dl4jNode::input(size_t rank) const {
  const Tensor& x = input();
  if (!x.has_rank()) return ops::ensure_shape(x, Dims(rank, kUnknown));
  if (std::cmp_not_equal(x.rank(), rank))
    fail("it takes {} axes, but its input is {}", rank, to_string(ir::type_of(x)));
  return x;
}

Tensor Dl4jNode::dropped(const Tensor& x) const {
  using enum ops::NoiseKind;
  if (frozen) return x;
  const JavaObject dropout(settings["iDropout"]);
  if (!dropout.defined()) return keeping(x, settings.number("dropOut", 0), kDropout);
  const std::string& type = dropout.type();
  if (type == "Dropout") return keeping(x, scheduled(dropout, "p"), kDropout);
  if (type == "AlphaDropout") return keeping(x, scheduled(dropout, "p"), kAlphaDropout);
  if (type == "GaussianDropout")
    return keeping(x, 1 - scheduled(dropout, "rate"), kGaussianDropout);
  if (type == "SpatialDropout" && x.has_rank()) {
    const Dims axes = iota(x.rank());
    return keeping(x, scheduled(dropout, "p"), kDropout, axes.sub(2).to_vector());
  }
  const double deviation = type == "GaussianNoise" ? scheduled(dropout, "stddev") : 0;
  return deviation > 0 ? ops::idle_dropout(x, deviation, kGaussianNoise) : x;
}

Tensor Dl4jNode::as_features(const Tensor& x) const {
  const std::string name = std::string(vertex) + kFeaturesSuffix;
  if (network->module.find(name) == nullptr) network->module.bind(name, ir::value_of(x));
  return x;
}

Tensor Dl4jNode::optional_parameter(std::string_view name) const {
  const auto found = network->parameters.find(prefix + std::string(name));
  return found != network->parameters.end() ? found->second : Tensor();
}

Tensor Dl4jNode::parameter(std::string_view name) const {
  Tensor found = optional_parameter(name);
  if (!found.defined()) fail("it has no parameter \"{}\"", name);
  return found;
}

Tensor Dl4jNode::activated(const Tensor& x) const { return activation_of(settings)(x); }

ExampleShape shape_taken(const JavaObject& object, const ExampleShape& gives) {
  const Importers::Registered* importer = Importers::find(object.type());
  if (importer == nullptr || importer->takes == nullptr) return {};
  return importer->takes(object, gives);
}

ParameterSpecs parameters_of(const JavaObject& object) {
  const Importers::Registered* importer = Importers::find(object.type());
  if (importer == nullptr || importer->parameters == nullptr) return {};
  return importer->parameters(object);
}

ExampleShape takes_what_it_gives(const JavaObject& /*object*/, const ExampleShape& gives) {
  return gives;
}

ExampleShape takes_sequence(const JavaObject& layer, const ExampleShape& /*gives*/) {
  return with_channels({LengthRange()}, layer.length("nIn"), has_channels_last(layer));
}

ParameterSpecs dense_parameters(int64_t inputs, int64_t outputs, bool has_bias,
                                const std::string& prefix) {
  ParameterSpecs specs{{prefix + "W", {inputs, outputs}, ParameterSpec::kColumnMajor}};
  if (has_bias) specs.push_back({prefix + "b", {outputs}});
  return specs;
}

bool has_channels_last(const JavaObject& object) {
  // A layer inherits the later of these fields from a class for another number of axes.
  for (const char* key : {"rnnDataFormat", "outputFormat", "dataFormat", "format", "cnn2DFormat",
                          "cnn2dDataFormat"}) {
    if (object.has(key)) return object.text(key).ends_with('C');
  }
  return object.wrapped().defined() && has_channels_last(object.wrapped());
}

Tensor from_format(const JavaObject& object, const Tensor& x) {
  return has_channels_last(object) ? layers::channels_first(x) : x;
}

Tensor to_format(const JavaObject& object, const Tensor& x) {
  return has_channels_last(object) ? layers::channels_last(x) : x;
}

bool predates_m1(const JavaObject& layer) {
  return layer.flag(kBeforeM1, false) ||
         std::ranges::none_of(layer.fields(), [](const auto& field) {
           return field.first == "rnnDataFormat" || field.first == "format";
         });
}

Tensor root(const Tensor& total, double p) {
  const Tensor is_zero = equal(total, 0);
  return where(is_zero, 0, power(where(is_zero, 1, total), 1 / p));
}

}  // namespace pullback::dl4j
