#include "analysis/sounds.h"

#include "analysis/stored_json.h"
#include "data/records.h"
#include "data/sound.h"

namespace pullback::analysis {

std::optional<Answer<data::SoundRecipe>> sound_recipe(const ir::Module& module) {
  std::optional<Answer<data::SoundRecipe>> found;
  read_stored(module, kSoundKey, [&](const data::Json& json) {
    found = {data::sound_recipe_from_json(json), json["source"].text()};
  });
  if (found) return found;
  for (const ir::Value* input : module.inputs()) {
    const Dims shape = input->type.shape.value_or(Dims());
    if (shape.size() == 3 && (shape[1] == 80 || shape[1] == 128) &&
        shape[2] == data::LogMel().frames()) {
      return {{{.rate = 16'000, .mel = data::LogMel{.bands = shape[1]}},
               "the shape of the input, which is Whisper's"}};
    }
  }
  for (const char* key : {"sample_rate", "sampling_rate", "samplerate"}) {
    const std::optional<data::Numeral> rate =
        module.source ? data::parse_numeral(module.source->metadata(key), '.') : std::nullopt;
    if (!rate ||
        !(rate->value >= data::kLowestSampleRate && rate->value <= data::kHighestSampleRate))
      continue;
    return {{{static_cast<int64_t>(rate->value)}, std::string(key) + " in the model's metadata"}};
  }
  return std::nullopt;
}

void store_sound_recipe(ir::Module& module, const Answer<data::SoundRecipe>& recipe) {
  data::Json json = to_json(recipe.value);
  json.set("source", recipe.source);
  store(module, kSoundKey, std::move(json));
}

}  // namespace pullback::analysis
