#pragma once

#include "formats/common/model_file.h"
#include "formats/keras/contents.h"

// Changes to a model's layers. Each gives nothing if Keras has no way to say it.
namespace pullback::keras {

/// Adds a Normalization after each scaled input, and a Rescaling after each scaled output. Before
/// Keras 2.6, which has neither, they are frozen batch norms.
std::optional<KerasContents> add_scaling(const KerasContents& contents, const ValueSources& sources,
                                         const std::vector<formats::ValueScaling>& scalings);

/// Cuts the model off at the head's features, and ends it in a layer whose weights are zeros.
std::optional<KerasContents> add_head(const KerasContents& contents, const ValueSources& sources,
                                      const formats::NewHead& head);

/// By the name of a new layer, the values of its weights.
using FreshWeights = std::map<std::string, std::vector<Array>>;

/// `old` with the model in `config`. Keras matches weights to layers by their order, which it works
/// out from the graph, so this sorts the layers likewise and moves their weights.
std::optional<KerasContents> rearranged(const KerasContents& old, const Json& config,
                                        Json compilation, const FreshWeights& fresh);

/// A model's entry with another list of layers.
Json with_layers(Json entry, Json::List layers);

}  // namespace pullback::keras
