#include "data/sound_recipe.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "data/sound.h"
#include "graph/access.h"
#include "pullback/ops/fft.h"
#include "tensor/fail.h"

namespace pullback::data {
namespace {

/// Slaney's mel scale is linear up to 1 kHz, and logarithmic above.
constexpr double kKneeHertz = 1000;
constexpr double kKneeMels = 15;
double mels_per_log() { return 27 / std::log(6.4); }

double hertz_of(double mels) {
  return mels < kKneeMels ? mels * kKneeHertz / kKneeMels
                          : kKneeHertz * std::exp((mels - kKneeMels) / mels_per_log());
}

/// The weights of one band for the terms of a spectrum from `first` on.
struct MelFilter {
  int64_t first = 0;
  std::vector<double> weights;
};

/// Triangles of equal area, spaced evenly in mels up to 8 kHz whatever the rate, as Whisper's are.
std::vector<MelFilter> mel_filters(int64_t rate, const LogMel& mel) {
  const double top = kKneeMels + std::log(8000 / kKneeHertz) * mels_per_log();
  const auto edge = [&](int64_t i) {
    return hertz_of(top * static_cast<double>(i) / static_cast<double>(mel.bands + 1));
  };
  const int64_t last = mel.window / 2;
  const int64_t highest = rate / 2;
  std::vector<MelFilter> filters(mel.bands);
  for (int64_t band = 0; band < mel.bands; ++band) {
    const double low = edge(band);
    const double peak = edge(band + 1);
    const double high = edge(band + 2);
    for (int64_t term = 0; term <= last; ++term) {
      const double hertz = static_cast<double>(term * highest) / static_cast<double>(last);
      if (hertz <= low || hertz >= high) continue;
      if (filters[band].weights.empty()) filters[band].first = term;
      const double height = std::min((hertz - low) / (peak - low), (high - hertz) / (high - peak));
      filters[band].weights.push_back(height * 2 / (high - low));
    }
  }
  return filters;
}

/// f64[count, window]: the first frames under a Hann window. Each is centred on its first sample,
/// and the padded sound is mirrored at its ends.
Array windowed_frames(const Array& samples, const LogMel& mel, int64_t count) {
  const Array frames = Array::empty(DType::kFloat64, {count, mel.window});
  std::vector<double> hann;
  for (int64_t i = 0; i < mel.window; ++i) {
    const double turn = static_cast<double>(i) / static_cast<double>(mel.window);
    hann.push_back(0.5 - 0.5 * std::cos(2 * std::numbers::pi * turn));
  }
  const int64_t length = samples.size();
  auto* out = frames.as<double>();
  for (int64_t frame = 0; frame < count; ++frame) {
    for (int64_t i = 0; i < mel.window; ++i) {
      int64_t at = std::abs(frame * mel.hop + i - mel.window / 2);
      if (at >= mel.length) at = 2 * (mel.length - 1) - at;
      *out++ = at < length ? hann[i] * samples.as<float>()[at] : 0;
    }
  }
  return frames;
}

}  // namespace

void SoundRecipe::check() const {
  if (rate != 0 && (rate < kLowestSampleRate || rate > kHighestSampleRate))
    fail("a sound cannot have a rate of {} Hz", rate);
  if (!mel) return;
  constexpr int64_t kMostBands = 1024;
  constexpr int64_t kWidest = 1 << 16;
  if (mel->bands < 1 || mel->bands > kMostBands || mel->window < 2 || mel->window > kWidest ||
      mel->length < mel->window || mel->length > kMostSamples || mel->hop < 1 ||
      mel->hop > mel->length || mel->frames() > kMostSamples / std::max(mel->window, mel->bands)) {
    fail("{} samples cannot become {} mel bands by a window of {} and a hop of {}", mel->length,
         mel->bands, mel->window, mel->hop);
  }
}

Json to_json(const SoundRecipe& recipe) {
  Json json = Json::object({{"rate", recipe.rate}, {"normalize", recipe.normalize}});
  if (const std::optional<LogMel>& mel = recipe.mel) {
    json.set("log_mel", Json::object({{"bands", mel->bands},
                                      {"window", mel->window},
                                      {"hop", mel->hop},
                                      {"length", mel->length}}));
  }
  return json;
}

SoundRecipe sound_recipe_from_json(const Json& json) {
  SoundRecipe recipe{json["rate"].integer(), json["normalize"].flag()};
  if (const Json& mel = json["log_mel"]; !mel.is_null()) {
    recipe.mel = {mel["bands"].integer(), mel["window"].integer(), mel["hop"].integer(),
                  mel["length"].integer()};
  }
  recipe.check();
  return recipe;
}

std::string to_string(const SoundRecipe& recipe) {
  const std::string form = recipe.mel ? fmt::format("Whisper's log-mel features, {} by {}",
                                                    recipe.mel->bands, recipe.mel->frames())
                                      : "the waveform";
  return fmt::format("{} Hz{}, {}", recipe.rate, recipe.normalize ? ", normalised" : "", form);
}

void normalize_samples(const Array& samples) {
  const std::span all(samples.as<float>(), samples.size());
  const auto count = static_cast<double>(all.size());
  const double mean = std::accumulate(all.begin(), all.end(), 0.0) / count;
  double squares = 0;
  for (const float sample : all) squares += (sample - mean) * (sample - mean);
  const double gain = 1 / std::sqrt(squares / count + 1e-7);
  for (float& sample : all) sample = static_cast<float>((sample - mean) * gain);
}

Array log_mel(const Array& samples, int64_t rate, const LogMel& mel) {
  constexpr double kSilence = -10;
  constexpr float kRange = 8;
  // The later frames hold only the padding, and need no transform.
  const int64_t heard = std::min(mel.frames(), (samples.size() + mel.window) / mel.hop + 1);
  const Array spectra =
      contiguous(ir::array_of(fft::rfft(ir::wrap(windowed_frames(samples, mel, heard)))));
  const Array features =
      clone(Array::scalar(kSilence, DType::kFloat32).broadcast({mel.bands, mel.frames()}));
  auto* row = features.as<float>();
  for (const MelFilter& filter : mel_filters(rate, mel)) {
    for (int64_t frame = 0; frame < heard; ++frame) {
      const double* term = spectra.as<double>() + frame * spectra.strides[0] + 2 * filter.first;
      double power = 0;
      for (const double weight : filter.weights) {
        power += weight * (term[0] * term[0] + term[1] * term[1]);
        term += 2;
      }
      row[frame] = static_cast<float>(std::max(std::log10(power), kSilence));
    }
    row += mel.frames();
  }
  const std::span all(features.as<float>(), features.size());
  const float least = std::ranges::max(all) - kRange;
  for (float& value : all) value = (std::max(value, least) + 4) / 4;
  return features;
}

}  // namespace pullback::data
