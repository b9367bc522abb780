#pragma once

#include "analysis/pictures.h"
#include "dataset/media_feed.h"

namespace pullback::dataset {

/// The recipe that a model was trained with, or else the one that came with it.
std::optional<analysis::Answer<data::PictureRecipe>> known_picture_recipe(const ir::Module& module);

std::unique_ptr<MediaFeed> picture_feed(DatasetBuilder& builder, LabelKind kind);

}  // namespace pullback::dataset
