#pragma once

#include <optional>

#include "data/sound_recipe.h"

namespace pullback::formats {

/// From a feature extractor's configuration in transformers; nothing for that of pictures. It fails
/// for features that cannot be computed.
std::optional<data::SoundRecipe> transformers_sound_recipe(const data::Json& config);

}  // namespace pullback::formats
