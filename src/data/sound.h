#pragma once

#include <string>
#include <string_view>

#include "tensor/array.h"

namespace pullback::data {

inline constexpr int64_t kLowestSampleRate = 100;
inline constexpr int64_t kHighestSampleRate = 1'000'000;
/// In all channels of one sound, as its file holds it or after resampling.
inline constexpr int64_t kMostSamples = int64_t{1} << 28;

struct Sound {
  /// f32[length, channels]. Integers of a file are scaled to lie between -1 and 1.
  Array samples;
  int64_t rate = 0;

  /// Its length at another rate.
  [[nodiscard]] int64_t length_at(int64_t new_rate) const {
    return divide_up(samples.shape[0] * new_rate, rate);
  }
};

/// Whether a file starts as WAV, FLAC, Ogg, MP3, AIFF or another common format of sound does.
bool starts_like_sound(std::string_view start);

/// Any file that libsndfile reads. One that is truncated or empty is refused. Errors name the file.
Sound read_sound(const std::string& path);

/// With so many channels: the mean of all for one, and copies of a lone one for several.
Sound mixed(const Sound& sound, int64_t channels);

/// At another rate, by libsoxr in its high quality, as librosa does it.
Sound resampled(const Sound& sound, int64_t rate);

}  // namespace pullback::data
