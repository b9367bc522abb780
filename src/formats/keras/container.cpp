#include "formats/keras/container.h"

#include <algorithm>
#include <charconv>

#include "data/storage.h"
#include "formats/keras/weights.h"
#include "tensor/fail.h"

namespace pullback::keras {
namespace {

KerasVersion parse_version(std::string_view text) {
  KerasVersion version;
  const char* end = text.data() + text.size();
  const char* dot = std::from_chars(text.data(), end, version.major).ptr;
  if (dot != end) std::from_chars(dot + 1, end, version.minor);
  if (version.major < 1 || version.major > 3) fail("Keras \"{}\" is not supported", text);
  return version;
}

std::string text_at(const data::Hdf5File& file, const char* name) {
  std::string text;
  data::located(name, [&] {
    for (const char* group : {"model_weights", ""}) {
      if (const data::Hdf5Value* value = file.attribute(group, name)) text = value->text();
    }
  });
  return text;
}

Json parsed(const std::string& name, std::string_view text) {
  Json json;
  data::located(name, [&] { json = parse_config(text); });
  return json;
}

/// Until Keras 2.2, only the list of the weights' groups names a Sequential model within another.
Json with_named_layers(const Json& entry, const data::Hdf5File& file) {
  if (!entry["config"].is_list()) return entry;
  const std::string root = h5::weights_root(file);
  const std::vector<std::string> names =
      h5::read_names(file, root.substr(0, root.find('/')), "layer_names");
  Json::List layers = entry["config"].list();
  for (size_t i = 1; i <= std::min(layers.size(), names.size()); ++i) {
    Json& layer = layers[layers.size() - i];
    if (entry_name(layer).empty()) layer.set("name", names[names.size() - i]);
  }
  return with_layers(entry, std::move(layers));
}

void read_model(KerasContents& contents) {
  contents.model = parse_model(contents.config, contents.version);
  bind_weights(contents.model, contents.weights, contents.version, contents.is_archive);
}

}  // namespace

KerasContents read_h5(data::Hdf5File file) {
  const std::string config = text_at(file, "model_config");
  if (config.empty()) {
    if (file.attribute("", "layer_names") == nullptr && file.find("layers") == nullptr &&
        file.find("vars") == nullptr) {
      fail("this HDF5 file holds no Keras model");
    }
    fail(
        "this file holds only the weights of a Keras model, and no graph. Load them into their "
        "model, and call model.save(\"model.keras\")");
  }
  KerasContents contents;
  // The first version to save whole models did not name itself.
  const std::string version = text_at(file, "keras_version");
  contents.version = parse_version(version.empty() ? "1" : version);
  const std::string backend = text_at(file, "backend");
  // Keras 1 does not name its backend, but TensorFlow's names end in ":0".
  const auto is_from_tensorflow = [](const auto& entry) { return entry.first.ends_with(":0"); };
  contents.version.on_theano = backend.empty()
                                   ? std::ranges::none_of(file.objects, is_from_tensorflow)
                                   : backend == "theano";
  contents.config = with_named_layers(parsed("model_config", config), file);
  if (const std::string training = text_at(file, "training_config"); !training.empty())
    contents.compilation = parsed("training_config", training);
  contents.weights = std::move(file);
  read_model(contents);
  return contents;
}

KerasContents read_archive(std::map<std::string, std::string> files, data::Hdf5File weights) {
  KerasContents contents{
      .is_archive = true, .weights = std::move(weights), .files = std::move(files)};
  const auto json_in = [&](const char* name) {
    const auto found = contents.files.find(name);
    if (found == contents.files.end()) fail("it has no {}", name);
    return parsed(name, found->second);
  };
  contents.version = parse_version(json_in(kMetadataFile)["keras_version"].text());
  contents.config = json_in(kConfigFile);
  contents.compilation = contents.config["compile_config"];
  read_model(contents);
  return contents;
}

void store_config(KerasContents& contents) {
  const bool is_compiled = !contents.compilation.is_null();
  if (contents.is_archive) {
    contents.config = without(contents.config, "compile_config");
    if (is_compiled) contents.config.set("compile_config", contents.compilation);
    contents.files[kConfigFile] = dump_config(contents.config);
    return;
  }
  auto& attributes = contents.weights.objects[""].attributes;
  attributes["model_config"] = data::Hdf5Value::from_text(dump_config(contents.config));
  attributes.erase("training_config");
  if (is_compiled)
    attributes["training_config"] = data::Hdf5Value::from_text(dump_config(contents.compilation));
}

}  // namespace pullback::keras
