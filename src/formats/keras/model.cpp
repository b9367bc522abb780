#include "formats/keras/model.h"

#include <algorithm>
#include <map>
#include <set>

#include "formats/keras/call.h"

namespace pullback::keras {
namespace {

bool is_from_keras(const Json& entry) {
  const Json& module = entry["module"];
  if (!module.is_text()) return true;
  const std::string package = module.text().substr(0, module.text().find('.'));
  return package == "keras" || package == "tf_keras" || package == "tensorflow";
}

/// The shape of a Sequential model's input, wherever the file has it; or null.
const Json& input_shape_of(const Json& entry) {
  const Json& config = entry["config"];
  for (const char* key : {"batch_shape", "batch_input_shape"}) {
    if (!member(config, key).is_null()) return config[key];
  }
  if ((config.is_list() || member(config, "layers").is_list()) && !layer_entries(config).empty()) {
    const Json& inner = input_shape_of(layer_entries(config)[0]);
    if (!inner.is_null()) return inner;
  }
  const Json& built = member(config, "build_input_shape");
  return built.is_null() ? member(entry["build_config"], "input_shape") : built;
}

/// The InputLayer that Keras puts before the `first` layer of a Sequential model that lacks one.
KerasLayer implied_input(const Json& entry, const KerasLayer& first) {
  const KerasLayer* reader = &first;
  while (reader->is_model()) reader = &reader->children[reader->inputs.at(0).layer];
  const Json& old_dtype = reader->config["input_dtype"];
  Json dtype = old_dtype.is_null() ? reader->config["dtype"] : old_dtype;
  if (reader->class_name == "TextVectorization" || reader->class_name == "StringLookup")
    dtype = reader->has_flag("invert") ? "int64" : "string";
  return {.class_name = "InputLayer",
          .name = first.name + "_input",
          .config = Json::object({{"batch_shape", input_shape_of(entry)}, {"dtype", dtype}}),
          .calls = {{}}};
}

void wire_in_sequence(KerasLayer& model, const Json& entry) {
  if (model.children.empty()) fail("the model \"{}\" has no layers", model.name);
  if (!model.children[0].is_input()) {
    KerasLayer input = implied_input(entry, model.children[0]);
    input.path = model.path.empty() ? input.name : model.path + '/' + input.name;
    model.children.insert(model.children.begin(), std::move(input));
  }
  model.children[0].calls = {{}};
  for (size_t i = 1; i < model.children.size(); ++i)
    model.children[i].calls = {{.positional = {{.form = CallWire::kTensor, .port = {i - 1}}}}};
  model.inputs = {{0}};
  model.outputs = {{model.children.size() - 1}};
}

class LayerParser {
 public:
  explicit LayerParser(const KerasVersion& version) : version_(version) {}

  /// `parent` is null for the model itself, whose name is no part of any path.
  [[nodiscard]] KerasLayer parse(const Json& entry, const KerasLayer* parent,
                                 std::string name = {}) const {
    KerasLayer layer{.class_name = entry["class_name"].text(),
                     .name = name.empty() ? entry_name(entry) : std::move(name),
                     .is_custom = !is_from_keras(entry)};
    if (parent != nullptr)
      layer.path = parent->path.empty() ? layer.name : parent->path + '/' + layer.name;
    const Json& config = entry["config"];
    if (config.is_object()) layer.config = without(config, "layers");
    for (const Json* id : {&entry["shared_object_id"], &member(config, "shared_object_id")}) {
      if (!id->is_null()) layer.shared_id = id->dump();
    }
    layer.trainable = layer.has_flag("trainable", true);
    if (layer.is_custom) return layer;
    // Keras 2 began with the old Merge still among its layers.
    if (version_.major == 1 || layer.class_name == "Merge") upgrade_from_keras1(layer);

    if (layer.class_name == "Sequential") {
      add_children(layer, layer_entries(config), "layers");
      wire_in_sequence(layer, entry);
    } else if ((layer.class_name == "Functional" || layer.class_name == "Model") &&
               !config["output_layers"].is_null()) {
      add_children(layer, layer_entries(config), "layers");
      read_wiring(layer, config, version_);
    } else {
      describe(layer, config);
    }
    return layer;
  }

 private:
  void add_child(KerasLayer& parent, const Json& entry, const char* attribute,
                 std::string name = {}) const {
    KerasLayer child = parse(entry, &parent, std::move(name));
    child.attribute = attribute;
    parent.children.push_back(std::move(child));
  }

  void add_children(KerasLayer& parent, const Json::List& entries, const char* attribute) const {
    std::set<std::string> names;
    for (const Json& entry : entries) {
      // Until Keras 2.2, a Sequential model had no name in its own entry.
      add_child(parent, entry, attribute,
                entry_name(entry).empty() ? fmt::format("unnamed_{}", parent.children.size()) : "");
      const std::string& name = parent.children.back().name;
      if (!names.insert(name).second) fail("two layers are called \"{}\"", name);
    }
  }

  void add_directions(KerasLayer& layer, const Json& config) const {
    // Each is parsed twice, so layers of this kind within each other would take exponential time.
    if (dump_config(config["layer"]).find("\"class_name\": \"Bidirectional\"") != std::string::npos)
      fail("\"{}\" wraps another Bidirectional layer", layer.name);
    const bool is_mirrored = config["backward_layer"].is_null();
    add_child(layer, config["layer"], "forward_layer", "forward");
    add_child(layer, config[is_mirrored ? "layer" : "backward_layer"], "backward_layer",
              "backward");
    KerasLayer& backward = layer.children[1];
    if (is_mirrored) backward.config.set("go_backwards", !backward.has_flag("go_backwards"));
    for (KerasLayer& each : layer.children) {
      each.config.set("zero_output_for_mask", each.has_flag("return_sequences"));
      each.shared_id.clear();
    }
  }

  /// Finds the weights and the inner layers of what is no model.
  void describe(KerasLayer& layer, const Json& config) const {
    layer.is_function = version_.major >= 3 && layer.config["trainable"].is_null() &&
                        Importers::find(layer.class_name, kKerasFunctions) != nullptr;
    if (layer.is_function) return;
    const auto* importer = Importers::find(layer.class_name);
    layer.is_custom = importer == nullptr;
    if (layer.is_custom) return;
    if (importer->weights != nullptr) layer.weights = importer->weights(layer, version_);
    if (layer.class_name == "Bidirectional") {
      add_directions(layer, config);
    } else if (layer.class_name == "TimeDistributed" ||
               layer.class_name == "SpectralNormalization") {
      add_child(layer, config["layer"], "layer");
    } else if (layer.class_name == "RNN") {
      add_child(layer, config["cell"], "cell", "cell");
    } else if (layer.class_name == "StackedRNNCells") {
      for (const Json& cell : config["cells"].list())
        add_child(layer, cell, "cells", std::to_string(layer.children.size()));
    } else if (layer.class_name == "Pipeline") {
      add_children(layer, config["layers"].list(), "layers");
    }
    for (const char* key : {"layer", "backward_layer", "cell", "cells"})
      layer.config = without(layer.config, key);
  }

  const KerasVersion& version_;
};

/// Some old layers leave out their layout, which was then a global setting of Keras.
void complete_layouts(KerasLayer& model) {
  std::set<std::string> layouts;
  for_each_layer(model, [&](const KerasLayer& layer) {
    if (layer.class_name.starts_with("Conv") && layer.config["data_format"].is_text())
      layouts.insert(layer.config["data_format"].text());
  });
  if (layouts.size() != 1) return;
  for_each_layer(model, [&](KerasLayer& layer) {
    const std::string& name = layer.class_name;
    if (layer.is_custom || !layer.config["data_format"].is_null() || name.ends_with("1D")) return;
    for (const char* kind : {"ZeroPadding", "Cropping", "UpSampling", "SpatialDropout"}) {
      if (name.starts_with(kind)) layer.config.set("data_format", *layouts.begin());
    }
  });
}

/// A Sequential model that holds the first copy of a shared layer writes it without its id.
void complete_shared_ids(KerasLayer& model) {
  std::map<std::string, KerasLayer*> first_by_name;
  std::set<std::string> ids;
  for_each_layer(model, [&](KerasLayer& layer) {
    KerasLayer& first =
        *first_by_name.emplace(layer.class_name + ' ' + layer.name, &layer).first->second;
    if (!layer.shared_id.empty() && ids.insert(layer.shared_id).second && first.shared_id.empty())
      first.shared_id = layer.shared_id;
  });
}

}  // namespace

bool KerasLayer::has_flag(std::string_view key, bool otherwise) const {
  return config[key].is_null() ? otherwise : number_of(config[key]) != 0;
}

const Json::List& layer_entries(const Json& config) {
  return config.is_list() ? config.list() : config["layers"].list();
}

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

std::string entry_name(const Json& entry) {
  const Json& name = entry["name"].is_text() ? entry["name"] : member(entry["config"], "name");
  return name.is_text() ? name.text() : "";
}

KerasLayer parse_model(const Json& entry, const KerasVersion& version) {
  KerasLayer model = LayerParser(version).parse(entry, nullptr);
  if (!model.is_model()) {
    fail(
        "its model is of the class {}, whose computation is Python code that the file lacks; only "
        "Sequential and Functional models can be loaded. Where that code is, call "
        "model.export(FOLDER) and load the SavedModel",
        model.class_name);
  }
  complete_layouts(model);
  complete_shared_ids(model);
  return model;
}

}  // namespace pullback::keras
