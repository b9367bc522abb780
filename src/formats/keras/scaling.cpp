// A fitted scaling as layers of Keras.
#include <algorithm>

#include "formats/keras/surgeon.h"
#include "tensor/elements.h"
#include "tensor/fail.h"

namespace pullback::keras {
namespace {

/// `value` with the key `from` of any dict called `to`.
Json rekeyed(const Json& value, const std::string& from, const std::string& to) {
  if (!value.is_object() || !value["class_name"].is_null()) return value;
  Json::Members members = value.members();
  for (auto& each : members) each.first = each.first == from ? to : each.first;
  return members;
}

struct ScalingLayer {
  std::string class_name;
  Json settings;
  std::vector<Array> weights = {};
};

Array mapped(const Array& values, double (*function)(double)) {
  const Array result = clone(values, DType::kFloat64);
  for (double& each : std::span(result.as<double>(), result.size())) each = function(each);
  return result;
}

std::optional<ScalingLayer> scaling_layer(const formats::ValueScaling& scaling,
                                          const ValueSource& value, const KerasVersion& version) {
  const auto rank = static_cast<int64_t>(scaling.scale.rank());
  if (!has_preprocessing(version)) {
    if (rank != 1) return std::nullopt;
    // With this epsilon and this variance, the norm itself divides by exactly 1.
    constexpr double kEpsilon = 0x1p-10;
    const Array zeros = Array::zeros(DType::kFloat64, scaling.scale.shape);
    const Array variance = mapped(zeros, [](double) { return 1 - kEpsilon; });
    ScalingLayer norm{"BatchNormalization",
                      Json::object({{"axis", -1}, {"epsilon", kEpsilon}, {"trainable", false}})};
    if (scaling.is_input) {
      norm.weights = {mapped(scaling.scale, [](double x) { return 1 / x; }), zeros, scaling.offset,
                      variance};
    } else {
      norm.weights = {scaling.scale, scaling.offset, zeros, variance};
    }
    for (Array& weight : norm.weights) weight = clone(weight, value.dtype);
    return norm;
  }
  const Json offset = lists_of(scaling.offset);
  if (!scaling.is_input)
    return ScalingLayer{"Rescaling",
                        Json::object({{"scale", lists_of(scaling.scale)}, {"offset", offset}})};
  // Keras divides by no less than 1e-7, and holds the variance in float32.
  const Array scales = clone(scaling.scale, DType::kFloat64);
  if (std::ranges::any_of(elements(scales), [](double x) { return !(x > 1e-7 && x < 1e18); })) {
    const Array factors = mapped(scales, [](double x) { return 1 / x; });
    const Array shifts = clone(scaling.offset, DType::kFloat64);
    for (int64_t i = 0; i < shifts.size(); ++i) shifts.as<double>()[i] *= -factors.as<double>()[i];
    return ScalingLayer{"Rescaling",
                        Json::object({{"scale", lists_of(factors)}, {"offset", lists_of(shifts)}})};
  }
  Json::List axes;
  for (int64_t axis = -rank; axis < 0; ++axis) axes.emplace_back(axis);
  const Json variance = lists_of(mapped(scales, [](double x) { return x * x; }));
  return ScalingLayer{"Normalization",
                      Json::object({{"axis", axes}, {"mean", offset}, {"variance", variance}})};
}

}  // namespace

std::optional<KerasContents> add_scaling(const KerasContents& contents, const ValueSources& sources,
                                         const std::vector<formats::ValueScaling>& scalings) {
  if (contents.version.major < 2) return std::nullopt;
  ModelSurgeon surgeon(contents);
  Json compilation = contents.compilation;
  FreshWeights fresh;
  for (const formats::ValueScaling& scaling : scalings) {
    const auto found = sources.find(scaling.name);
    if (found == sources.end() || found->second.path.size() != 1) return std::nullopt;
    const ValueSource& value = found->second;
    const std::optional<ScalingLayer> layer = scaling_layer(scaling, value, contents.version);
    if (!layer || (value.dtype != DType::kFloat32 && value.dtype != DType::kFloat64))
      return std::nullopt;
    const std::string name = surgeon.new_name(std::string(kScalingLayer));
    fresh[name] = layer->weights;
    if (scaling.is_input) {
      surgeon.insert_after_input(layer->class_name, name, layer->settings, value);
      continue;
    }
    const KerasLayer& model = contents.model;
    const Json port = port_json(model, value.path[0], &KerasLayer::first_call);
    surgeon.redirect_output(port_json(model, value.path[0], &KerasLayer::first_output_call),
                            surgeon.append(layer->class_name, name, layer->settings, port, value));
    // Losses and metrics may be given by the names of the last layers.
    for (const char* key : {"loss", "loss_weights", "metrics", "weighted_metrics"}) {
      if (model.output_keys.empty() && member(compilation, key).is_object())
        compilation.set(key, rekeyed(compilation[key], port.list()[0].text(), name));
    }
  }
  return rearranged(contents, surgeon.entry(), compilation, fresh);
}

}  // namespace pullback::keras
