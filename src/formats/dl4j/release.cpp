#include "formats/dl4j/release.h"

#include <algorithm>
#include <set>

#include "data/storage.h"
#include "formats/dl4j/node.h"

namespace pullback::dl4j {
namespace {

bool is_convolution(const JavaObject& layer) { return layer.type().starts_with("Convolution1D"); }
bool is_local(const JavaObject& layer) { return layer.type() == "LocallyConnected2D"; }

/// Whether its own fields leave open how its weights lie.
bool lacks_mark(const JavaObject& layer) {
  return (is_convolution(layer) || is_local(layer)) && !layer.has(kBeforeM1) && !predates_m1(layer);
}

/// The two layouts are the same for weights that have only one long axis.
bool layouts_differ(const JavaObject& layer) {
  const Shape axes = is_local(layer) ? layer.lengths("outputSize", 2)
                                     : Shape{layer.lengths("kernelSize", 1)[0], layer.length("nIn"),
                                             layer.length("nOut")};
  return std::ranges::count_if(axes, [](int64_t length) { return length > 1; }) > 1;
}

/// Whether only a release before M1 writes and runs this layer so, or only a later one.
std::optional<bool> shown_by(const JavaObject& layer) {
  if (layer.has(kBeforeM1)) return layer.flag(kBeforeM1, false);
  if (const JavaObject dropout(layer["idropout"]); dropout.type() == "Dropout")
    return dropout.has("initializedHelper");
  if (layer.type() == "MergeVertex") return !layer.has("modified");
  if (!lacks_mark(layer) || !layouts_differ(layer)) return std::nullopt;
  // Before M1, a kernel of one axis had a second of length 1, and a local layer's result was
  // square.
  const Dims lengths = layer[is_local(layer) ? "outputSize" : "kernelSize"].integers();
  if (lengths.size() == 2 && lengths[1] != (is_local(layer) ? lengths[0] : 1)) return false;
  return std::nullopt;
}

/// M1 takes the pool of a sequence for a sequence, and adds a preprocessor that beta7 cannot run.
bool flattens_a_pool(const Dl4jNetwork& network) {
  std::set<std::string_view> pools;
  for (const Dl4jVertex& vertex : network.vertices()) {
    if (vertex.preprocessor.type() == "RnnToFeedForwardPreProcessor" && !vertex.inputs.empty() &&
        pools.contains(vertex.inputs[0]))
      return true;
    const JavaObject layer = vertex.body.innermost();
    if (layer.type() == "GlobalPoolingLayer" && layer.flag("collapseDimensions", true))
      pools.insert(vertex.name);
  }
  return false;
}

std::optional<bool> is_before_m1(const Dl4jNetwork& network, std::time_t written) {
  if (const Json& mark = network.configuration()[kBeforeM1]; !mark.is_null()) return mark.flag();
  for (const Dl4jVertex& vertex : network.vertices()) {
    std::optional<bool> shown;
    data::located(fmt::format("\"{}\"", vertex.name),
                  [&] { shown = shown_by(vertex.body.innermost()); });
    if (shown) return shown;
  }
  if (flattens_a_pool(network)) return false;
  // A later date says nothing, since beta7 is still in use.
  constexpr std::time_t kBeta6 = 1'575'158'400;  // 1 December 2019.
  constexpr std::time_t kM1 = 1'621'209'600;     // 17 May 2021.
  if (written >= kBeta6 && written < kM1) return true;
  return std::nullopt;
}

Json marked(const Json& json, bool before_m1) {
  if (json.is_list()) {
    Json::List items;
    for (const Json& item : json.list()) items.push_back(marked(item, before_m1));
    return items;
  }
  if (!json.is_object()) return json;
  Json::Members members;
  for (const auto& [key, value] : json.members())
    members.emplace_back(key, marked(value, before_m1));
  if (json["@class"].is_text() && lacks_mark(JavaObject(json)))
    members.emplace_back(kBeforeM1, before_m1);
  return members;
}

}  // namespace

Json with_release_marked(const Dl4jNetwork& network, std::time_t written) {
  for (const Dl4jVertex& vertex : network.vertices()) {
    const JavaObject layer = vertex.body.innermost();
    bool matters = false;
    data::located(fmt::format("\"{}\"", vertex.name),
                  [&] { matters = lacks_mark(layer) && layouts_differ(layer); });
    if (!matters) continue;
    if (const std::optional<bool> before_m1 = is_before_m1(network, written))
      return marked(network.configuration(), *before_m1);
    fail(
        "DL4J 1.0.0-beta7 orders the weights of \"{0}\" ({1}) in one way, and M1 to M2 in another, "
        "and nothing shows which made this archive. After this member's first brace, add "
        "\"{2}\": true, for beta7, or \"{2}\": false, for a later release",
        vertex.name, layer.type(), kBeforeM1);
  }
  return network.configuration();
}

}  // namespace pullback::dl4j
