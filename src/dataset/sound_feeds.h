#pragma once

#include "analysis/sounds.h"
#include "dataset/media_feed.h"

namespace pullback::dataset {

/// The recipe that a model was trained with, or else the one that came with it.
std::optional<analysis::Answer<data::SoundRecipe>> known_sound_recipe(const ir::Module& module);

std::unique_ptr<MediaFeed> sound_feed(DatasetBuilder& builder, LabelKind kind);

}  // namespace pullback::dataset
