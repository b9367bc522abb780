#pragma once

#include <optional>

#include "analysis/answer.h"
#include "data/picture_recipe.h"
#include "graph/module.h"

// How a model's makers prepared its pictures.
namespace pullback::analysis {

inline constexpr const char* kPicturesKey = "pullback.pictures";
/// Where the recognisers of PaddleOCR and RapidOCR list their characters, one a line.
inline constexpr const char* kPaddleAlphabetKey = "character";

/// The recipe that came with the model, if any did.
std::optional<Answer<data::PictureRecipe>> picture_recipe(const ir::Module& module);

void store_picture_recipe(ir::Module& module, const Answer<data::PictureRecipe>& recipe);

}  // namespace pullback::analysis
