#include "formats/sound_configs.h"

#include "data/sound.h"
#include "tensor/fail.h"

namespace pullback::formats {

std::optional<data::SoundRecipe> transformers_sound_recipe(const data::Json& config) {
  const data::Json& named = config["feature_extractor_type"];
  const std::string type = named.is_null() ? "" : named.text();
  const bool is_whisper =
      type.starts_with("Whisper") || (type.empty() && !config["chunk_length"].is_null());
  if (config["sampling_rate"].is_null() && !is_whisper && !type.starts_with("Wav2Vec2"))
    return std::nullopt;
  const auto integer = [&](const char* key, int64_t otherwise) {
    const int64_t value = config[key].is_null() ? otherwise : config[key].integer();
    if (value < 1 || value > data::kMostSamples) fail("{} cannot be {}", key, value);
    return value;
  };
  data::SoundRecipe recipe{.rate = integer("sampling_rate", 16'000)};
  // The oldest configurations of wav2vec2 name no type.
  recipe.normalize = config["do_normalize"].is_null()
                         ? !is_whisper && (type.empty() || type.starts_with("Wav2Vec2"))
                         : config["do_normalize"].flag();
  if (is_whisper) {
    const data::LogMel usual;
    recipe.mel = {integer("feature_size", usual.bands), integer("n_fft", usual.window),
                  integer("hop_length", usual.hop), integer("chunk_length", 30) * recipe.rate};
  } else if (integer("feature_size", 1) > 2 || !config["num_mel_bins"].is_null()) {
    fail("the features of {} are not supported, only Whisper's and waveforms",
         type.empty() ? "this extractor" : type);
  }
  const data::Json& side = config["padding_side"];
  if ((!side.is_null() && side.text() != "right") ||
      (!config["padding_value"].is_null() && config["padding_value"].number() != 0)) {
    fail("sound can only be padded with zeros, at its end");
  }
  recipe.check();
  return recipe;
}

}  // namespace pullback::formats
