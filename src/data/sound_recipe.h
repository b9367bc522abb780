#pragma once

#include <optional>
#include <string>

#include "data/json.h"
#include "tensor/array.h"

// How a sound becomes an example.
namespace pullback::data {

/// Whisper's features. The defaults are those of all its models but the largest.
struct LogMel {
  int64_t bands = 80;
  /// The samples in one frame, and from one frame to the next.
  int64_t window = 400;
  int64_t hop = 160;
  /// A shorter sound is followed by silence up to this many samples.
  int64_t length = 480'000;

  [[nodiscard]] int64_t frames() const { return length / hop; }
};

struct SoundRecipe {
  /// Samples in a second, or 0 while that is open.
  int64_t rate = 0;
  /// Whether each sound gets a mean of 0 and a variance of 1, as for wav2vec2.
  bool normalize = false;
  /// Without it the model takes the waveform.
  std::optional<LogMel> mel = {};

  /// Fails for numbers that make no sense.
  void check() const;
};

Json to_json(const SoundRecipe& recipe);
SoundRecipe sound_recipe_from_json(const Json& json);

/// Such as "16000 Hz, the waveform, normalised".
std::string to_string(const SoundRecipe& recipe);

/// Gives contiguous samples of f32 a mean of 0 and a variance of 1.
void normalize_samples(const Array& samples);

/// f32[bands, frames] from the contiguous samples of one channel, at most `mel.length` of them.
Array log_mel(const Array& samples, int64_t rate, const LogMel& mel);

}  // namespace pullback::data
