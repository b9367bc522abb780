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

/// The same for a head that scores each pixel of `head.picture`, with the classes last.
std::optional<KerasContents> add_mask_head(const KerasContents& contents,
                                           const ValueSources& sources,
                                           const formats::NewHead& head);

}  // namespace pullback::keras
