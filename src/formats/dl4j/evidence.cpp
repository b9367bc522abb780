#include "formats/dl4j/evidence.h"

#include <algorithm>

#include "analysis/named_loss.h"
#include "analysis/pictures.h"
#include "analysis/stored_json.h"
#include "formats/dl4j/node.h"
#include "graph/access.h"

namespace pullback::dl4j {
namespace {

struct LossName {
  std::string_view dl4j;
  std::string_view own;
};

/// Losses that differ only by a factor share a name.
constexpr LossName kLossNames[] = {
    {"binaryxent", "binary_cross_entropy"},
    {"cosineproximity", "cosine"},
    {"hinge", "hinge"},
    {"kld", "kl_divergence"},
    {"l1", "mae"},
    {"l2", "mse"},
    {"mae", "mae"},
    {"mape", "mape"},
    {"mcxent", "cross_entropy"},
    {"mixturedensity", "mixture_density"},
    {"mse", "mse"},
    {"msle", "msle"},
    {"multilabel", "multi_label"},
    {"negativeloglikelihood", "cross_entropy"},
    {"poisson", "poisson"},
    {"sparsemcxent", "cross_entropy"},
    {"squaredhinge", "squared_hinge"},
    {"wasserstein", "wasserstein"},
};

/// The weights of a loss are a list in old files, and an array's fields in later ones.
std::vector<double> weights_of(const JavaObject& loss) {
  const Json& weights = loss["weights"];
  return (weights.is_object() ? weights["data"] : weights).numbers();
}

Json named_losses(const Dl4jNetwork& network) {
  Json::Members losses;
  const std::set<std::string> outputs(network.outputs().begin(), network.outputs().end());
  for (const Dl4jVertex& vertex : network.vertices()) {
    if (!outputs.contains(vertex.name)) continue;
    const JavaObject loss(vertex.body.innermost()["lossFn"]);
    const auto* name = std::ranges::find(kLossNames, loss.type_without("Loss"), &LossName::dl4j);
    if (name == std::end(kLossNames)) continue;
    Json entry = Json::object({{"name", name->own}});
    if (name->own == "cross_entropy") entry.set("class_weights", weights_of(loss));
    losses.emplace_back(vertex.name, std::move(entry));
  }
  return losses.empty() ? Json() : Json(std::move(losses));
}

/// Whether a vertex gives a row for each example, as the columns of a table's targets need.
bool gives_rows(const Dl4jNetwork& network, const std::string& name) {
  const auto vertex = std::ranges::find(network.vertices(), name, &Dl4jVertex::name);
  if (vertex == network.vertices().end()) return false;
  const std::string type = vertex->body.innermost().type();
  return type == "OutputLayer" || type == "LossLayer" || type == "DenseLayer";
}

Json folded_scaling(const Dl4jNetwork& network, const NeededShapes& shapes,
                    const Dl4jNormalizer& normalizer) {
  const auto described = [](const FeatureStatistics& statistics) {
    return Json::object({{"offsets", ir::wrap(statistics.offset()).to_vector<double>()},
                         {"scales", ir::wrap(statistics.scale()).to_vector<double>()}});
  };
  Json::Members inputs;
  Json::Members outputs;
  for (const auto& [position, statistics] : normalizer.inputs) {
    const std::string& name = network.inputs()[position];
    if (shapes.of_values.at(name).size() == 1 && !normalizer.scales_pixels() &&
        !statistics.changes_nothing())
      inputs.emplace_back(name, described(statistics));
  }
  for (const auto& [position, statistics] : normalizer.outputs) {
    const std::string& name = network.outputs()[position];
    if (gives_rows(network, name) && !statistics.changes_nothing())
      outputs.emplace_back(name, described(statistics));
  }
  if (inputs.empty() && outputs.empty()) return {};
  return Json::object(
      {{"version", 1}, {"inputs", inputs}, {"outputs", outputs}, {"in_weights", false}});
}

/// The lengths of the height and the width of the first input's pictures; empty if it takes none.
ExampleShape picture_extent(const Dl4jNetwork& network, const NeededShapes& shapes) {
  const std::string& input = network.inputs()[0];
  const ExampleShape& shape = shapes.of_values.at(input);
  const auto reader =
      std::ranges::find(network.vertices(), std::vector{input}, &Dl4jVertex::inputs);
  if (reader == network.vertices().end()) return {};
  if (reader->preprocessor.type() == "FeedForwardToCnnPreProcessor")
    return {reader->preprocessor.length("inputHeight", 0),
            reader->preprocessor.length("inputWidth", 0)};
  if (shape.size() != 3) return {};
  const bool last =
      has_channels_last(reader->preprocessor.defined() ? reader->preprocessor : reader->body);
  return {shape[last ? 0 : 1], shape[last ? 1 : 2]};
}

Json picture_sizes(const ExampleShape& extent) {
  if (extent.empty() || extent[0].is_open() || extent[1].is_open()) return {};
  return Json::object({{"version", analysis::kStoredVersion},
                       {"least", Json::List{extent[0].least, extent[1].least}},
                       {"most", Json::List{extent[0].most, extent[1].most}}});
}

/// The graph does the normaliser's work, so it takes pixels as DataVec's loader gives them: from 0
/// to 255, in OpenCV's order of colours. Statistics may show that they ran only up to 1.
Json picture_recipe(const Dl4jNormalizer& normalizer, bool takes_pictures,
                    const ExampleShape& input) {
  if (!normalizer.inputs.contains(0) || !(takes_pictures || normalizer.scales_pixels())) return {};
  const FeatureStatistics& statistics = normalizer.inputs.at(0);
  const bool has_bytes = any(ir::wrap(statistics.second) > 1.5).item<bool>();
  data::PictureRecipe recipe{.pixels = data::preset_named(has_bytes ? "raw" : "unit")};
  recipe.pixels.bgr = input.size() == 3 && (input[0].known() == 3 || input[2].known() == 3);
  Json json = to_json(recipe);
  json.set("version", analysis::kStoredVersion);
  json.set("source", "the archive's normaliser, and DataVec's way of loading them");
  return json;
}

}  // namespace

formats::Metadata evidence_in(const Dl4jNetwork& network, const NeededShapes& shapes,
                              const Dl4jNormalizer& normalizer) {
  formats::Metadata entries;
  const auto add = [&](const char* key, const Json& json) {
    if (!json.is_null()) entries[key] = json.dump();
  };
  const ExampleShape extent = picture_extent(network, shapes);
  add(analysis::kNamedLossesKey, named_losses(network));
  add(formats::kFoldedScalingKey, folded_scaling(network, shapes, normalizer));
  add(analysis::kPictureSizesKey, picture_sizes(extent));
  add(analysis::kPicturesKey,
      picture_recipe(normalizer, !extent.empty(), shapes.of_values.at(network.inputs()[0])));
  return entries;
}

}  // namespace pullback::dl4j
