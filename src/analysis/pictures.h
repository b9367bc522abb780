#pragma once

#include <optional>

#include "analysis/answer.h"
#include "data/picture_recipe.h"
#include "graph/module.h"

// How a model's makers prepared its pictures.
namespace pullback::analysis {

inline constexpr const char* kPicturesKey = "pullback.pictures";
/// For an input whose height and width are open but bounded: {"least": [h, w], "most": [h, w]}.
inline constexpr const char* kPictureSizesKey = "pullback.picture_sizes";
/// Where the recognisers of PaddleOCR and RapidOCR list their characters, one a line.
inline constexpr const char* kPaddleAlphabetKey = "character";

/// The recipe that came with the model, if any did.
std::optional<Answer<data::PictureRecipe>> picture_recipe(const ir::Module& module);

/// The height and width to which a picture of this `size` must be brought, if the model's file
/// bounds them. A length that is within its bounds stays, and any other becomes the roundest there.
std::optional<Dims> bounded_picture_size(const ir::Module& module, const Dims& size);

void store_picture_recipe(ir::Module& module, const Answer<data::PictureRecipe>& recipe);

}  // namespace pullback::analysis
