#pragma once

#include <optional>

#include "data/picture_recipe.h"

// The ways in which libraries describe a model's pictures. Both fail for one that cannot be
// followed.
namespace pullback::formats {

/// From an image processor's configuration in transformers; nothing for that of sound or text.
std::optional<data::PictureRecipe> transformers_recipe(const data::Json& config);

/// From timm's `pretrained_cfg`, for a model whose input has this shape.
std::optional<data::PictureRecipe> timm_recipe(const data::Json& config, const Dims& input);

}  // namespace pullback::formats
