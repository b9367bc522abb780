#include "formats/keras/surgeon.h"

#include <fmt/core.h>
#include <algorithm>

namespace pullback::keras {
namespace {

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

void set_outputs(Json& entry, Json outputs) {
  Json config = entry["config"];
  config.set("output_layers", std::move(outputs));
  entry.set("config", std::move(config));
}

/// To Keras 3, a list of one output is not that output, unless the file has always had it so.
void set_only_output(Json& entry, const Json& port, const KerasVersion& version) {
  const Json& old = entry["config"]["output_layers"];
  const bool is_listed = version.major < 3 || (old.is_list() && old.list().size() == 1);
  set_outputs(entry, is_listed ? Json(Json::List(1, port)) : port);
}

/// The entry of the InputLayer that the file of a Sequential model lacks.
Json input_entry(const KerasLayer& input) {
  const Json& dtype = input.config["dtype"];
  const Json config = Json::object({{"name", input.name},
                                    {"batch_input_shape", input.config["batch_shape"]},
                                    {"dtype", dtype.is_text() ? dtype : "float32"}});
  return Json::object({{"class_name", "InputLayer"}, {"config", config}});
}

/// A model's `entry` with the value at `path` as its only output, and as that of each inner model
/// on the way.
Json cut(const Json& entry, const KerasLayer& model, std::span<const LayerPort> path,
         const KerasVersion& version) {
  LayerPort port = path[0];
  const KerasLayer& last = model.children[port.layer];
  Json::List layers = layer_entries(entry["config"]);
  const auto at = std::ranges::find(layers, last.name, entry_name);
  if (at == layers.end()) return with_layers(entry, Json::List(1, input_entry(last)));
  if (path.size() > 1) {
    *at = cut(*at, last, path.subspan(1), version);
    port.output = 0;
  }
  if (model.class_name == "Sequential") return with_layers(entry, {layers.begin(), at + 1});
  Json result = with_layers(entry, std::move(layers));
  set_only_output(result, port_json(model, port, &KerasLayer::first_output_call), version);
  return result;
}

}  // namespace

Json port_json(const KerasLayer& model, const LayerPort& port, size_t KerasLayer::*first) {
  const KerasLayer& layer = model.children[port.layer];
  return Json::List{layer.name, port.call + layer.*first, port.output};
}

std::optional<KerasContents> cut_at(const KerasContents& contents, const CallPath& path) {
  return rearranged(contents, cut(contents.config, contents.model, path, contents.version), {}, {});
}

ModelSurgeon::ModelSurgeon(const KerasContents& contents)
    : contents_(contents),
      entry_(contents.config),
      is_sequential_(contents.model.class_name == "Sequential") {
  for (const KerasLayer& layer : contents.model.children) names_.insert(layer.name);
}

std::string ModelSurgeon::new_name(const std::string& stem) {
  std::string name = stem;
  for (int i = 1; !names_.insert(name).second; ++i) name = fmt::format("{}_{}", stem, i);
  return name;
}

Json ModelSurgeon::append(const std::string& class_name, const std::string& name,
                          const Json& settings, const Json& port, const ValueSource& type) {
  Json::List layers = layer_entries(entry_["config"]);
  layers.push_back(layer_entry(class_name, name, settings, port, type));
  entry_ = with_layers(entry_, std::move(layers));
  return Json::List{name, 0, 0};
}

void ModelSurgeon::insert_after_input(const std::string& class_name, const std::string& name,
                                      Json settings, const ValueSource& input) {
  const Json port = port_json(contents_.model, input.path[0], &KerasLayer::first_call);
  Json::List layers = layer_entries(entry_["config"]);
  const bool has_input = has_class(layers[0], "InputLayer");
  if (!is_sequential_) {
    for (Json& layer : layers)
      layer.set("inbound_nodes", redirected(layer["inbound_nodes"], port, Json::List{name, 0, 0}));
  } else if (!has_input) {
    // The input would be named after the new first layer.
    layers.insert(layers.begin(), input_entry(contents_.model.children[0]));
  }
  layers.insert(is_sequential_ ? layers.begin() + 1 : layers.end(),
                layer_entry(class_name, name, std::move(settings), port, input));
  entry_ = with_layers(entry_, std::move(layers));
}

void ModelSurgeon::redirect_output(const Json& from, const Json& to) {
  if (!is_sequential_) set_outputs(entry_, redirected(entry_["config"]["output_layers"], from, to));
}

void ModelSurgeon::end_in(const Json& port) {
  if (!is_sequential_) set_only_output(entry_, port, contents_.version);
}

Json ModelSurgeon::layer_entry(const std::string& class_name, const std::string& name,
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

}  // namespace pullback::keras
