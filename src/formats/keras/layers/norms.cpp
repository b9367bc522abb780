// Layers that normalise or rescale.
#include <algorithm>

#include "analysis/claims.h"
#include "formats/keras/call.h"
#include "formats/keras/contents.h"
#include "ops/batch_norm.h"
#include "pullback/grad.h"
#include "pullback/ops/linalg.h"
#include "tensor/convert.h"

namespace pullback::keras {
namespace {

/// Keras's `epsilon()`.
constexpr double kEpsilon = 1e-7;

/// In rising order, and by default the last.
Shape axes_of(const LayerCall& call, const Tensor& x) {
  Dims axes = normalize_axes(call.has("axis") ? call.integers("axis") : Shape{-1}, x.rank());
  std::ranges::sort(axes);
  return axes.to_vector();
}

Shape other_axes(const Tensor& x, const Shape& axes) {
  Shape others = iota(x.rank()).to_vector();
  std::erase_if(others, [&](int64_t axis) { return std::ranges::count(axes, axis) > 0; });
  return others;
}

/// `x * scale + bias` along `axes`. Either may be undefined.
Tensor affine(Tensor x, const Tensor& scale, const Tensor& bias, const Shape& axes) {
  const auto spread = [&](const Tensor& values) {
    return values.rank() == std::ssize(axes) ? layers::along_axes(values, x, axes) : values;
  };
  if (scale.defined()) x = x * spread(scale);
  return bias.defined() ? x + spread(bias) : x;
}

LayerWeights gamma_and_beta(const KerasLayer& layer, const KerasVersion& /*version*/) {
  const bool only_scales = layer.has_flag("rms_scaling");
  LayerWeights weights;
  if (layer.has_flag("scale", true) || only_scales) weights.push_back({"gamma"});
  if (layer.has_flag("center", true) && !only_scales) weights.push_back({"beta"});
  return weights;
}

LayerWeights batch_norm_weights(const KerasLayer& layer, const KerasVersion& version) {
  LayerWeights weights = gamma_and_beta(layer, version);
  for (const char* name : {"moving_mean", "moving_variance"}) weights.push_back({name, false});
  if (layer.has_flag("renorm")) {
    for (const char* name : {"moving_stddev", "renorm_mean", "renorm_stddev"})
      weights.push_back({.name = name, .trainable = false, .is_unused = true});
  }
  return weights;
}

bool is_folded_scaling(const LayerCall& call) {
  return call.layer().name.starts_with(kScalingLayer);
}

/// A constant under the name by which the rest of the library knows a folded scaling.
Tensor constant(const LayerCall& call, const Tensor& data, std::string_view role) {
  Tensor value = call.literal(astype(data, call.dtype()));
  const std::string name =
      fmt::format("{}{}/{}", analysis::kScalingPrefix, call.layer().name, role);
  if (is_folded_scaling(call) && call.module().find(name) == nullptr)
    call.module().bind(name, ir::value_of(value));
  return value;
}

/// Before Keras had layers for it, a scaling goes into a frozen batch norm.
Tensor scaling_in_norm(const LayerCall& call, const Tensor& x, const Shape& axes, double epsilon) {
  const auto data = [&](const char* name) {
    const ir::Slot* slot = ir::slot_of(ir::value_of(call.weight(name, std::ssize(axes))));
    if (slot == nullptr) fail("its {} has another dtype than its input", name);
    return layers::along_axes(ir::wrap(call.module().read(*slot)), x, axes);
  };
  const Tensor scale = data("gamma") * rsqrt(data("moving_variance") + epsilon);
  return (x - constant(call, data("moving_mean"), "mean")) * constant(call, scale, "scale") +
         constant(call, data("beta"), "offset");
}

LayerOutputs BatchNormalization(const LayerCall& call) {
  call.ignore({"center", "scale", "fused", "renorm", "renorm_clipping", "renorm_momentum",
               "virtual_batch_size", "adjustment"});
  const Tensor x = call.floats();
  const Shape axes = axes_of(call, x);
  const double epsilon = call.number("epsilon", 1e-3);
  const double momentum = call.number("momentum", 0.99);
  if (is_folded_scaling(call)) return scaling_in_norm(call, x, axes, epsilon);
  const Tensor gamma = call.weight("gamma");
  const Tensor beta = call.weight("beta");
  Tensor center = call.weight("moving_mean");
  const Tensor variance = call.weight("moving_variance");
  const std::optional<bool> training = call.arguments().training;
  if (training == true && !call.arguments().is_frozen)
    return affine(layers::standardize(x, other_axes(x, axes), epsilon), gamma, beta, axes);
  if (axes.size() != 1 || center.rank() != 1)
    return affine(affine(affine(x, {}, -center, axes), rsqrt(variance + epsilon), {}, axes), gamma,
                  beta, axes);
  // With its mean out of sight, the layer keeps its statistics when a trainer updates the others'.
  if (training == false) center = stop_gradient(center);
  const auto or_else = [&](const Tensor& weight, double value) {
    return weight.defined() ? weight : call.literal(full(variance.shape(), value, x.dtype()));
  };
  const auto moved = [](const Tensor& value, int64_t from, int64_t to) {
    return from == to ? value : moveaxis(value, from, to);
  };
  const Tensors operands{moved(x, axes[0], 1), or_else(gamma, 1), or_else(beta, 0), center,
                         variance};
  return moved(ops::batch_norm_with_momentum(operands, epsilon, momentum), 1, axes[0]);
}

/// A layer's weight, or a function's operand.
Tensor parameter(const LayerCall& call, std::string_view name, size_t position) {
  if (!call.layer().is_function) return call.weight(name);
  const Tensor given = call.tensor(call.argument({name}, position));
  return given.defined() ? call.autocast(given) : given;
}

LayerOutputs LayerNormalization(const LayerCall& call) {
  call.ignore({"center", "scale"});
  const Tensor x = call.floats();
  const Shape axes = axes_of(call, x);
  const double epsilon = call.number("epsilon", call.layer().is_function ? kEpsilon : 1e-3);
  const Tensor y = call.flag("rms_scaling") ? x * rsqrt(var(x, Ints(axes), true) + epsilon)
                                            : layers::standardize(x, axes, epsilon);
  return affine(y, parameter(call, "gamma", 1), parameter(call, "beta", 2), axes);
}

LayerOutputs RMSNormalization(const LayerCall& call) {
  const Tensor x = call.floats();
  const Shape axes = axes_of(call, x);
  const Tensor y = x * rsqrt(mean(square(x), Ints(axes), true) + call.number("epsilon", kEpsilon));
  return affine(y, parameter(call, "scale", 1), {}, axes);
}

LayerOutputs GroupNormalization(const LayerCall& call) {
  call.ignore({"center", "scale"});
  const Tensor x = call.floats();
  const Shape axes = axes_of(call, x);
  if (axes.size() != 1 || axes[0] == 0) fail("it needs one axis of channels");
  const int64_t axis = axes[0];
  const Tensor channels = size_of(x, axis);
  const int64_t said = call.integer("groups", 32);
  const Tensor groups = said == -1 ? channels : call.literal(said);
  const Tensor grouped =
      reshape(x, joined({shape_part(x, 0, axis), groups, floor_divide(channels, groups),
                         shape_part(x, axis + 1)}));
  const Tensor y =
      layers::standardize(grouped, other_axes(grouped, {0, axis}), call.number("epsilon", 1e-3));
  return affine(reshape(y, shape_of(x)), call.weight("gamma"), call.weight("beta"), axes);
}

LayerOutputs UnitNormalization(const LayerCall& call) {
  const Tensor x = call.floats();
  return layers::l2_normalize(x, axes_of(call, x), call.is_keras3() ? 1e-24 : 1e-12);
}

LayerWeights normalization_weights(const KerasLayer& layer, const KerasVersion& /*version*/) {
  if (!layer.config["mean"].is_null()) return {};
  return {{"mean", false}, {"variance", false}, {"count", false}};
}

LayerOutputs Normalization(const LayerCall& call) {
  const Tensor x = call.floats();
  const Shape axes = call.has("axis") ? axes_of(call, x) : Shape();
  // Statistics that were given may have fewer axes, which are then the last of them.
  const auto spread = [&](const Tensor& values) {
    const int64_t missing = std::ssize(axes) - values.rank();
    return missing < 0 ? values
                       : layers::along_axes(values, x, Shape(axes.begin() + missing, axes.end()));
  };
  const auto statistic = [&](const char* name) {
    return spread(call.has(name) ? astype(ir::wrap(array_of(call.setting(name))), DType::kFloat64)
                                 : call.weight(name));
  };
  Tensor center = statistic("mean");
  Tensor scale = maximum(sqrt(statistic("variance")), kEpsilon);
  if (center.has_data()) center = constant(call, center, "offset");
  if (scale.has_data()) scale = constant(call, scale, "scale");
  return call.flag("invert") ? x * scale + center : (x - center) / scale;
}

LayerOutputs Rescaling(const LayerCall& call) {
  Tensor y = call.floats() * constant(call, ir::wrap(array_of(call.setting("scale"))), "scale");
  if (!call.has("offset")) return y;
  const Tensor offset = ir::wrap(array_of(call.setting("offset")));
  return offset.rank() == 0 && !any(offset).item<bool>() ? y : y + constant(call, offset, "offset");
}

LayerOutputs Normalize(const LayerCall& call) {
  const Tensor x = call.floats();
  const Shape axes = call.has("axis") ? call.integers("axis") : iota(x.rank()).to_vector();
  if (!call.is_keras3()) return layers::l2_normalize(x, axes, call.number("epsilon", 1e-12));
  const double epsilon = call.number("epsilon", kEpsilon);
  const double order = call.number("order", 2);
  if (order == 2) return layers::l2_normalize(x, axes, epsilon * epsilon);
  return x / maximum(linalg::norm(x, order, Ints(axes), true), epsilon);
}

LayerOutputs BatchNorm(const LayerCall& call) {
  const Tensor x = call.floats();
  const Shape axes = axes_of(call, x);
  const Tensor factor = rsqrt(call.operand({"variance"}, 2) + call.number("epsilon", 1e-3));
  const Tensor y = affine(affine(x, {}, -call.operand({"mean"}, 1), axes), factor, {}, axes);
  return affine(y, parameter(call, "scale", 4), parameter(call, "offset", 3), axes);
}

}  // namespace

void add_norms_importers(Importers& table) {
  table.add(
      {
          {"BatchNormalization", BatchNormalization, batch_norm_weights},
          {"BatchNormalizationV1", BatchNormalization, batch_norm_weights},
          {"SyncBatchNormalization", BatchNormalization, batch_norm_weights},
          {"GroupNormalization", GroupNormalization, gamma_and_beta},
          {"LayerNormalization", LayerNormalization, gamma_and_beta},

          {"UnitNormalization", UnitNormalization},
      },
      MaskRule::kKept);
  table.add({{"Normalization", Normalization, normalization_weights}, {"Rescaling", Rescaling}},
            MaskRule::kKeptByKeras3);
  table.add({{"RMSNormalization", RMSNormalization,
              [](const KerasLayer&, const KerasVersion&) { return LayerWeights{{"scale"}}; }}});
  add_function(table, "Normalize", "math.l2_normalize", Normalize);
  add_function(table, "BatchNorm", "", BatchNorm);
  add_function(table, "LayerNorm", "", LayerNormalization);
  add_function(table, "RMSNorm", "", RMSNormalization);
}

}  // namespace pullback::keras
