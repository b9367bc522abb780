#include "formats/keras/edits.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "analysis/embeddings.h"
#include "formats/common/new_head.h"
#include "graph/all_ops.h"
#include "tensor/elements.h"

namespace pullback::keras {
namespace {

using formats::NewHead;

Json lengths_json(const std::optional<Dims>& shape) {
  Json::List lengths;
  for (const int64_t length : shape.value_or(Dims()))
    lengths.push_back(length < 0 ? Json() : Json(length));
  return lengths;
}

bool is_port_of(const Json& value, const Json& port) {
  if (!value.is_list() || value.list().size() < 3) return false;
  return std::ranges::equal(std::span(value.list()).first(3), port.list(), {}, &Json::dump,
                            &Json::dump);
}

/// `value` with each mention of the tensor `from` turned into one of `to`.
Json redirected(const Json& value, const Json& from, const Json& to) {
  if (value.is_object()) {
    Json::Members members = value.members();
    for (auto& each : members) each.second = redirected(each.second, from, to);
    return members;
  }
  if (!value.is_list()) return value;
  Json::List items;
  for (const Json& item : value.list()) items.push_back(redirected(item, from, to));
  if (is_port_of(value, from)) std::ranges::copy(to.list(), items.begin());
  return items;
}

/// `value` with the key `from` of any dict called `to`.
Json rekeyed(const Json& value, const std::string& from, const std::string& to) {
  if (!value.is_object() || !value["class_name"].is_null()) return value;
  Json::Members members = value.members();
  for (auto& each : members) each.first = each.first == from ? to : each.first;
  return members;
}

Json port_json(const Layer& model, const LayerPort& port, size_t Layer::*first) {
  const Layer& layer = model.children[port.layer];
  return Json::List{layer.name, port.call + layer.*first, port.output};
}

void set_outputs(Json& entry, Json outputs) {
  Json config = entry["config"];
  config.set("output_layers", std::move(outputs));
  entry.set("config", std::move(config));
}

/// The entry of the InputLayer that the file of a Sequential model lacks.
Json input_entry(const Layer& input) {
  const Json& dtype = input.config["dtype"];
  const Json config = Json::object({{"name", input.name},
                                    {"batch_input_shape", input.config["batch_shape"]},
                                    {"dtype", dtype.is_text() ? dtype : "float32"}});
  return Json::object({{"class_name", "InputLayer"}, {"config", config}});
}

/// A model's `entry` with the value at `path` as its only output, and as that of each inner model
/// on the way.
Json cut(const Json& entry, const Layer& model, std::span<const LayerPort> path) {
  LayerPort port = path[0];
  const Layer& last = model.children[port.layer];
  Json::List layers = layer_entries(entry["config"]);
  const auto at = std::ranges::find(layers, last.name, entry_name);
  if (at == layers.end()) return with_layers(entry, Json::List(1, input_entry(last)));
  if (path.size() > 1) {
    *at = cut(*at, last, path.subspan(1));
    port.output = 0;
  }
  if (model.class_name == "Sequential") return with_layers(entry, {layers.begin(), at + 1});
  Json result = with_layers(entry, std::move(layers));
  set_outputs(result, Json::List(1, port_json(model, port, &Layer::first_output_call)));
  return result;
}

/// Changes the outermost model's entry.
class ModelSurgeon {
 public:
  explicit ModelSurgeon(const KerasContents& contents)
      : contents_(contents),
        entry_(contents.config),
        is_sequential_(contents.model.class_name == "Sequential") {
    for (const Layer& layer : contents.model.children) names_.insert(layer.name);
  }

  /// `stem`, with a number if that is taken.
  std::string new_name(const std::string& stem) {
    std::string name = stem;
    for (int i = 1; !names_.insert(name).second; ++i) name = fmt::format("{}_{}", stem, i);
    return name;
  }

  /// Adds a layer at the end that reads the tensor `port`, and returns its own.
  Json append(const std::string& class_name, const std::string& name, const Json& settings,
              const Json& port, const ValueSource& type) {
    Json::List layers = layer_entries(entry_["config"]);
    layers.push_back(layer_entry(class_name, name, settings, port, type));
    entry_ = with_layers(entry_, std::move(layers));
    return Json::List{name, 0, 0};
  }

  /// Adds a layer between an input and all that read it.
  void insert_after_input(const std::string& class_name, const std::string& name, Json settings,
                          const ValueSource& input) {
    const Json port = port_json(contents_.model, input.path[0], &Layer::first_call);
    Json::List layers = layer_entries(entry_["config"]);
    const bool has_input = has_class(layers[0], "InputLayer");
    if (!is_sequential_) {
      for (Json& layer : layers)
        layer.set("inbound_nodes",
                  redirected(layer["inbound_nodes"], port, Json::List{name, 0, 0}));
    } else if (!has_input) {
      // The input would be named after the new first layer.
      layers.insert(layers.begin(), input_entry(contents_.model.children[0]));
    }
    layers.insert(is_sequential_ ? layers.begin() + 1 : layers.end(),
                  layer_entry(class_name, name, std::move(settings), port, input));
    entry_ = with_layers(entry_, std::move(layers));
  }

  void redirect_output(const Json& from, const Json& to) {
    if (!is_sequential_)
      set_outputs(entry_, redirected(entry_["config"]["output_layers"], from, to));
  }

  void end_in(const Json& port) {
    if (!is_sequential_) set_outputs(entry_, Json::List(1, port));
  }

  [[nodiscard]] const Json& entry() const { return entry_; }

 private:
  [[nodiscard]] Json layer_entry(const std::string& class_name, const std::string& name,
                                 Json settings, const Json& port, const ValueSource& type) const {
    settings.set("name", name);
    if (settings["trainable"].is_null()) settings.set("trainable", true);
    // A mixed policy's values are float32 here.
    settings.set("dtype", type.dtype == DType::kFloat64 ? "float64" : "float32");
    Json entry = Json::object({{"class_name", class_name}, {"config", std::move(settings)}});
    if (contents_.is_archive) {
      entry.set("module", "keras.layers");
      entry.set("registered_name", {});
    }
    if (is_sequential_) return entry;
    entry.set("name", name);
    Json::List old_style = port.list();
    old_style.push_back(Json::object());
    const Json described = Json::object({{"shape", lengths_json(type.shape)},
                                         {"dtype", dtype_name(type.dtype)},
                                         {"keras_history", port}});
    const Json tensor = Json::object({{"class_name", "__keras_tensor__"}, {"config", described}});
    const Json call =
        contents_.version.major >= 3
            ? Json::object({{"args", Json::List(1, tensor)}, {"kwargs", Json::object()}})
            : Json(Json::List(1, Json(old_style)));
    entry.set("inbound_nodes", Json::List(1, call));
    return entry;
  }

  const KerasContents& contents_;
  Json entry_;
  bool is_sequential_;
  std::set<std::string> names_;
};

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
  if (version.major == 2 && version.minor < 6) {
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

struct HeadFeatures {
  const ValueSource* source = nullptr;
  /// Whether the head reads the layer's output with its channels moved to the front.
  bool is_transposed = false;
};

HeadFeatures find_features(const ValueSources& sources, const ir::Value* value) {
  const ir::Module& module = *value->node->region->module;
  HeadFeatures features;
  for (;; value = value->node->inputs[0]) {
    if (const auto found = sources.find(module.name_of(value)); found != sources.end()) {
      features.source = &found->second;
      return features;
    }
    const ir::Node& node = *value->node;
    if (node.is(ops::kTranspose) && !features.is_transposed &&
        value->type.shape.value_or(Dims()).size() > 2) {
      features.is_transposed = true;
    } else if (!node.is(ops::kIdentity, ops::kAstype)) {
      return features;
    }
  }
}

bool suits_keras(const std::string& name) {
  return !name.empty() && std::isalnum(name[0] & 0xff) != 0 &&
         std::ranges::all_of(name, [](unsigned char letter) {
           return std::isalnum(letter) != 0 || letter == '_' || letter == '.' || letter == '-';
         });
}

const char* activation_name(analysis::Head::Kind kind) {
  using Head = analysis::Head;
  return kind == Head::kSoftmax      ? "softmax"
         : kind == Head::kSigmoid    ? "sigmoid"
         : kind == Head::kLogSoftmax ? "log_softmax"
                                     : "linear";
}

}  // namespace

Json with_layers(Json entry, Json::List layers) {
  Json config = entry["config"];
  if (config.is_list()) {
    config = std::move(layers);
  } else {
    config.set("layers", std::move(layers));
  }
  entry.set("config", std::move(config));
  return entry;
}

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
    const Layer& model = contents.model;
    const Json port = port_json(model, value.path[0], &Layer::first_call);
    surgeon.redirect_output(port_json(model, value.path[0], &Layer::first_output_call),
                            surgeon.append(layer->class_name, name, layer->settings, port, value));
    // Losses and metrics may be given by the names of the last layers.
    for (const char* key : {"loss", "loss_weights", "metrics", "weighted_metrics"}) {
      if (model.output_keys.empty() && member(compilation, key).is_object())
        compilation.set(key, rekeyed(compilation[key], port.list()[0].text(), name));
    }
  }
  return rearranged(contents, surgeon.entry(), compilation, fresh);
}

std::optional<KerasContents> add_head(const KerasContents& contents, const ValueSources& sources,
                                      const NewHead& head) {
  const HeadFeatures features = find_features(sources, head.features);
  if (features.source == nullptr || !features.source->shape) return std::nullopt;
  ValueSource type = *features.source;
  const size_t rank = type.shape->size();
  const bool is_image = head.convolves || head.pooling == NewHead::kPixels;
  if (features.is_transposed && !is_image) return std::nullopt;
  const bool has_channels_first = is_image && !features.is_transposed && !head.has_channels_last;
  const bool is_keras1 = contents.version.major == 1;
  const auto with_layout = [&](Json settings) {
    if (is_keras1) {
      settings.set("dim_ordering", has_channels_first ? "th" : "tf");
    } else {
      settings.set("data_format", has_channels_first ? "channels_first" : "channels_last");
    }
    return settings;
  };

  const std::optional<KerasContents> rest =
      rearranged(contents, cut(contents.config, contents.model, type.path), {}, {});
  if (!rest) return std::nullopt;
  ModelSurgeon surgeon(*rest);
  FreshWeights fresh;
  Json port = port_json(rest->model, rest->model.outputs[0], &Layer::first_call);
  const auto append = [&](const std::string& class_name, const std::string& name,
                          const Json& settings) {
    fresh[name];
    port = surgeon.append(class_name, name, settings, port, type);
  };
  if (head.pooling == NewHead::kPixels) {
    if (rank < 3 || rank > 5) return std::nullopt;
    const bool has_layout = rank > 3 || has_channels_first;
    append(fmt::format("GlobalAveragePooling{}D", rank - 2), surgeon.new_name("head_pooling"),
           has_layout ? with_layout(Json::object()) : Json::object());
  } else if (head.pooling == NewHead::kTokens) {
    const bool is_mean = head.token_pool.empty() || head.token_pool == "mean";
    if ((!is_mean && head.token_pool != "max") ||
        analysis::token_mask_for(*head.features->node->region->module, head.features) != nullptr) {
      return std::nullopt;
    }
    // The head pools all steps, and a Permute is a layer that passes no mask on.
    if (type.is_masked)
      append("Permute", surgeon.new_name("head_unmasking"), Json::object({{"dims", Shape{1, 2}}}));
    append(is_mean ? "GlobalAveragePooling1D" : "GlobalMaxPooling1D",
           surgeon.new_name("head_pooling"), Json::object());
  }

  const bool convolves = head.pooling == NewHead::kNone && has_channels_first;
  if ((head.axis == 1) != convolves || (convolves && (is_keras1 || rank < 3 || rank > 5)))
    return std::nullopt;
  // The old last layer's name is free again, unless that layer is a model that stays.
  const bool is_free = suits_keras(head.name) && surgeon.new_name(head.name) == head.name;
  const std::string name = is_free ? head.name : surgeon.new_name("head");
  Json settings = Json::object({{"activation", activation_name(head.activation)}});
  Dims kernel{head.inputs, head.outputs};
  if (convolves) {
    settings = with_layout(settings);
    settings.set("filters", head.outputs);
    settings.set("kernel_size", Shape(rank - 2, 1));
    kernel = join(Dims(rank - 2, 1), kernel);
  } else {
    settings.set(is_keras1 ? "output_dim" : "units", head.outputs);
  }
  append(convolves ? fmt::format("Conv{}D", rank - 2) : "Dense", name, settings);
  const DType dtype = type.dtype == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
  fresh[name] = {Array::zeros(dtype, kernel), Array::zeros(dtype, {head.outputs})};
  surgeon.end_in(port);
  std::optional<KerasContents> result = rearranged(*rest, surgeon.entry(), {}, fresh);
  if (result) result->output_name = is_free ? "" : head.name;
  return result;
}

}  // namespace pullback::keras
