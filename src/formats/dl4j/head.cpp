#include "formats/dl4j/head.h"

#include <algorithm>
#include <deque>
#include <set>

#include "formats/dl4j/node.h"

namespace pullback::dl4j {
namespace {

using analysis::Head;
using formats::NewHead;
using Names = std::set<std::string>;

/// The fields of a layer that say how DL4J trains it, in any version, by how they begin.
constexpr std::string_view kTrainingFields[] = {
    "adam",     "bias",     "dist",    "epsilon",      "gainInit", "gradientNormalization",
    "iupdater", "l1",       "l2",      "learningRate", "momentum", "regularization",
    "rho",      "rmsDecay", "updater", "weightInit"};

/// `names`, and those of all that they are computed from.
Names with_sources(const Dl4jNetwork& network, Names names) {
  for (size_t i = network.vertices().size(); i-- > 0;) {
    const Dl4jVertex& vertex = network.vertices()[i];
    if (!names.contains(vertex.name)) continue;
    names.insert(vertex.inputs.begin(), vertex.inputs.end());
    for (const char* key : {"inputName", "maskArrayInputName"}) {
      if (vertex.body.has(key)) names.insert(vertex.body.text(key));
    }
  }
  return names;
}

/// Where a head begins: in place of a vertex, or behind it.
struct HeadPlace {
  const Dl4jVertex* vertex = nullptr;
  bool replaces = false;
};

HeadPlace find_place(const Dl4jNetwork& network, const NewHead& head) {
  const ir::Module& module = *head.features->node->region->module;
  Names old_output;
  for (const Dl4jVertex& vertex : network.vertices()) {
    const std::string unscaled = scaled_name(vertex.name);
    if (module.find(module.find(unscaled) != nullptr ? unscaled : vertex.name) == head.output)
      old_output.insert(vertex.name);
  }
  const Names on_the_way = with_sources(network, old_output);
  HeadPlace place;
  for (const Dl4jVertex& vertex : network.vertices()) {
    if (!head.replaces && old_output.contains(vertex.name) && head.features == head.output)
      return {&vertex, false};
    if (module.find(vertex.name + kFeaturesSuffix) == head.features &&
        (on_the_way.empty() || on_the_way.contains(vertex.name)))
      place = {&vertex, true};
  }
  return place;
}

/// Writes layers in the form of the file, which DL4J is to train as it did the last of the old.
class HeadLayers {
 public:
  HeadLayers(const NewHead& head, const HeadPlace& place, const Dl4jVertex& model)
      : head_(head),
        old_(place.vertex->body.innermost()),
        replaces_(place.replaces),
        model_(model),
        old_form_(model.body.has_old_form()) {}

  /// The head's layers by name; none if it cannot be written.
  [[nodiscard]] Json::Members layers() const {
    if (head_.activation == Head::kLogSoftmax) return {};
    if (head_.pooling != NewHead::kNone) return pooled();
    if (head_.features->type.shape.value_or(Dims()).size() == 2) return {output("OutputLayer")};
    const bool last = has_channels_last(old_);
    if (!replaces_ || last != (head_.axis == -1)) return {};
    if (old_.type() == "RnnOutputLayer")
      return {output("RnnOutputLayer", {{"rnnDataFormat", last ? "NWC" : "NCW"}})};
    return old_.type().starts_with("Convolution") ? per_pixel(last) : Json::Members();
  }

  /// A NeuralNetConfiguration for a layer. DL4J lists its variables when it restores it.
  [[nodiscard]] Json holder(const Json& layer) const {
    Json json = *model_.holder;
    json.set("layer", layer);
    json.set("variables", Json::List());
    return json;
  }

 private:
  using Layer = Json::Members::value_type;

  [[nodiscard]] Json nd4j_object(const std::string& name, Json::Members fields = {}) const {
    return make_object("org.nd4j.linalg." + name, std::move(fields), old_form_);
  }

  [[nodiscard]] Json activation(Head::Kind kind) const {
    return nd4j_object(kind == Head::kSoftmax   ? "activations.impl.ActivationSoftmax"
                       : kind == Head::kSigmoid ? "activations.impl.ActivationSigmoid"
                                                : "activations.impl.ActivationIdentity");
  }

  [[nodiscard]] Json loss() const {
    if (head_.activation == Head::kNone) return nd4j_object("lossfunctions.impl.LossMSE");
    return head_.activation == Head::kSoftmax
               ? nd4j_object("lossfunctions.impl.LossMCXENT", {{"softmaxClipEps", 1e-10}})
               : nd4j_object("lossfunctions.impl.LossBinaryXENT", {{"clipEps", 1e-5}});
  }

  [[nodiscard]] Layer layer(const std::string& name, const std::string& type,
                            Json::Members fields) const {
    fields.emplace_back("layerName", name);
    const JavaObject trained = model_.body.innermost();
    for (const auto& field : trained.fields()) {
      const auto begins = [&](std::string_view start) { return field.first.starts_with(start); };
      if (std::ranges::any_of(kTrainingFields, begins)) fields.push_back(field);
    }
    return {name, make_object("org.deeplearning4j.nn.conf.layers." + type, fields, old_form_)};
  }

  [[nodiscard]] Layer weighted(const std::string& name, const std::string& type,
                               Json::Members fields) const {
    fields.insert(fields.end(),
                  {{"nin", head_.inputs}, {"nout", head_.outputs}, {"hasBias", true}});
    for (const char* key : {"idropout", "dropOut"}) {
      if (replaces_ && old_.has(key)) fields.emplace_back(key, old_[key]);
    }
    return layer(name, type, std::move(fields));
  }

  [[nodiscard]] Layer output(const std::string& type, Json::Members fields = {}) const {
    fields.insert(fields.end(),
                  {{"activationFn", activation(head_.activation)}, {"lossFn", loss()}});
    return weighted(head_.name, type, std::move(fields));
  }

  [[nodiscard]] Json::Members pooled() const {
    const size_t rank = head_.features->type.shape.value_or(Dims()).size();
    // The features of a replaced layer are a view, with the channels first and the steps second.
    const bool last = replaces_ && has_channels_last(old_);
    Dims axes = last ? iota(rank - 1).sub(1) : iota(rank).sub(2);
    if (head_.pooling == NewHead::kTokens) axes = {replaces_ && !last ? 2 : 1};
    const std::string& how = head_.token_pool;
    if (!how.empty() && how != "mean" && how != "max") return {};
    return {layer(head_.name + "_pool", "GlobalPoolingLayer",
                  {{"poolingType", how == "max" ? "MAX" : "AVG"},
                   {"poolingDimensions", axes.to_vector()},
                   {"collapseDimensions", true}}),
            output("OutputLayer")};
  }

  [[nodiscard]] Json::Members per_pixel(bool channels_last) const {
    if (head_.features->type.shape.value_or(Dims()).size() != 4) return {};
    const char* format = channels_last ? "NHWC" : "NCHW";
    const Json ones = Json::List{1, 1};
    return {weighted(head_.name + "_scores", "ConvolutionLayer",
                     {{"activationFn", activation(Head::kNone)},
                      {"kernelSize", ones},
                      {"stride", ones},
                      {"dilation", ones},
                      {"padding", Json::List{0, 0}},
                      {"convolutionMode", "Truncate"},
                      {"cnn2dDataFormat", format}}),
            layer(head_.name, "CnnLossLayer",
                  {{"activationFn", activation(head_.activation)},
                   {"lossFn", loss()},
                   {"format", format}})};
  }

  const NewHead& head_;
  JavaObject old_;
  bool replaces_;
  const Dl4jVertex& model_;
  bool old_form_;
};

/// The holder of a layer that a head follows. DL4J cannot train through a layer with a loss, so
/// that becomes one without. Null if there is none like it.
Json as_hidden(const Dl4jVertex& vertex) {
  Json holder = *vertex.holder;
  const JavaObject& layer = vertex.body;
  if (!layer.innermost().has("lossFn")) return holder;
  if (layer.type() != "OutputLayer" && !layer.type().ends_with("LossLayer")) return {};
  const char* type = layer.type() == "OutputLayer" ? "DenseLayer" : "ActivationLayer";
  Json::Members fields = layer.fields();
  std::erase_if(
      fields, [](const auto& field) { return field.first == "@class" || field.first == "lossFn"; });
  holder.set("layer", make_object(std::string("org.deeplearning4j.nn.conf.layers.") + type, fields,
                                  layer.has_old_form()));
  return holder;
}

Json layer_vertex(const Json& holder, const JavaObject& preprocessor) {
  return make_object(
      "org.deeplearning4j.nn.conf.graph.LayerVertex",
      {{"layerConf", holder}, {"outputVertex", false}, {"preProcessor", preprocessor.json()}},
      JavaObject(holder["layer"]).has_old_form());
}

/// Without the places of the parameters that the file may have listed, which DL4J finds again.
Json graph_with(const Dl4jNetwork& network, const std::vector<Dl4jVertex>& vertices,
                const Names& kept) {
  const Json& old = network.configuration();
  std::map<std::string_view, const Json*> unchanged;
  for (const auto& [name, json] : old["vertices"].members()) unchanged[name] = &json;
  Json::Members listed;
  Json::Members inputs_of;
  for (const Dl4jVertex& vertex : vertices) {
    const bool is_new = !kept.contains(vertex.name) || (vertex.holder != nullptr && !vertex.frozen);
    listed.emplace_back(vertex.name, is_new ? layer_vertex(*vertex.holder, vertex.preprocessor)
                                            : *unchanged.at(vertex.name));
    inputs_of.emplace_back(vertex.name, vertex.inputs);
  }
  std::vector<std::string> inputs = network.inputs();
  std::erase_if(inputs, [&](const std::string& name) { return !kept.contains(name); });
  Json::Members fields = old.members();
  std::erase_if(fields, [](const auto& field) { return field.first.starts_with("topological"); });
  Json json = Json::object(std::move(fields));
  json.set("vertices", std::move(listed));
  json.set("vertexInputs", std::move(inputs_of));
  json.set("networkInputs", inputs);
  json.set("networkOutputs", Json::List{vertices.back().name});
  return json;
}

Json layers_with(const Dl4jNetwork& network, const std::vector<Dl4jVertex>& vertices) {
  Json::List holders;
  Json::Members preprocessors;
  for (const Dl4jVertex& vertex : vertices) {
    if (vertex.preprocessor.defined())
      preprocessors.emplace_back(std::to_string(holders.size()), vertex.preprocessor.json());
    holders.push_back(*vertex.holder);
  }
  Json json = network.configuration();
  json.set("confs", std::move(holders));
  json.set("inputPreProcessors", std::move(preprocessors));
  return json;
}

}  // namespace

std::optional<HeadedNetwork> with_head_layers(const Dl4jNetwork& network, const NewHead& head) {
  const HeadPlace place = find_place(network, head);
  const Dl4jVertex* model = nullptr;
  for (const Dl4jVertex& vertex : network.vertices()) {
    if (vertex.holder != nullptr && vertex.body.innermost().has("activationFn") &&
        (model == nullptr || !parameters_of(vertex.body).empty()))
      model = &vertex;
  }
  if (place.vertex == nullptr || model == nullptr) return std::nullopt;
  const HeadLayers writer(head, place, *model);
  const Json::Members layers = writer.layers();
  if (layers.empty()) return std::nullopt;

  std::vector<std::string> read{place.vertex->name};
  if (place.replaces) read = place.vertex->inputs;
  const Names kept = with_sources(network, {read.begin(), read.end()});
  std::deque<Json> holders;
  std::vector<Dl4jVertex> vertices;
  for (const Dl4jVertex& vertex : network.vertices()) {
    if (!kept.contains(vertex.name)) continue;
    vertices.push_back(vertex);
    if (vertex.holder == nullptr) continue;
    vertices.back().holder = &holders.emplace_back(as_hidden(vertex));
    if (holders.back().is_null()) return std::nullopt;
  }
  JavaObject preprocessor = place.replaces ? place.vertex->preprocessor : JavaObject();
  std::vector<std::string> added;
  for (const auto& [name, layer] : layers) {
    if (kept.contains(name)) return std::nullopt;
    added.push_back(name);
    vertices.push_back({.name = name,
                        .inputs = std::exchange(read, {name}),
                        .preprocessor = std::exchange(preprocessor, {}),
                        .holder = &holders.emplace_back(writer.holder(layer))});
  }
  return HeadedNetwork{Dl4jNetwork(network.is_graph() ? graph_with(network, vertices, kept)
                                                      : layers_with(network, vertices)),
                       added};
}

}  // namespace pullback::dl4j
