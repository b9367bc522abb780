#pragma once

#include <optional>

#include "analysis/answer.h"
#include "data/sound_recipe.h"
#include "graph/module.h"

// How a model's makers prepared its sound.
namespace pullback::analysis {

inline constexpr const char* kSoundKey = "pullback.sound";

/// The recipe that came with the model, or that its metadata or the shape of its input implies.
std::optional<Answer<data::SoundRecipe>> sound_recipe(const ir::Module& module);

void store_sound_recipe(ir::Module& module, const Answer<data::SoundRecipe>& recipe);

}  // namespace pullback::analysis
