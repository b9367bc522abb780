// Spectrograms of sound.
#include <cmath>
#include <numbers>

#include "formats/keras/call.h"
#include "pullback/ops/array.h"
#include "pullback/ops/fft.h"
#include "pullback/ops/math.h"

namespace pullback::keras {
namespace {

constexpr double kEpsilon = 1e-7;

/// The real and imaginary parts of each frame's spectrum, as [..., frames, bins].
Tensors short_time_spectrum(const LayerCall& call, const Tensor& signal, bool is_centered) {
  const Tensor length = call.literal(call.integer("fft_length"));
  const Tensor used = call.literal(call.integer("sequence_length", call.integer("fft_length")));
  const int64_t stride = call.integer("sequence_stride");
  Tensor x = signal;
  if (is_centered) {
    const Tensor margin = joined({Shape(x.rank() - 1, 0), floor_divide(length, 2)});
    x = pad(x, margin, margin, {.mode = PadMode::kReflect});
  }
  const Tensor starts = arange(0, size_of(x, -1) - length + 1, stride);
  Tensor frames = take(x, expand_dims(starts, 1) + arange(0, length), -1);
  if (call.has("window")) {
    const double level = call.choice("window", {"hann", "hamming"}) == 0 ? 0.5 : 0.54;
    // As in TensorFlow, a window of odd length is symmetric, and one of even length periodic.
    const Tensor period = astype(used - used % 2, DType::kFloat64);
    const Tensor angles = 2 * std::numbers::pi * astype(arange(0, used), DType::kFloat64) / period;
    const Tensor before = floor_divide(length - used, 2);
    frames = frames * pad(astype(level - (1 - level) * cos(angles), x.dtype()), before,
                          length - used - before);
  }
  const Tensor spectrum = fft::rfft(frames);
  return {take(spectrum, 0, -1), take(spectrum, 1, -1)};
}

/// Triangles that are evenly spaced on the mel scale, as [bins, bands].
Tensor mel_filters(const LayerCall& call, const Tensor& bins) {
  const auto mel = [](const Tensor& hertz) { return 1127 * log1p(hertz / 700); };
  const auto hertz = [&](double value) { return call.literal(scalar(value, DType::kFloat64)); };
  const double highest = call.number("sampling_rate", 16000) / 2;
  const Tensor at = expand_dims(mel(linspace(0, hertz(highest), bins, true, DType::kFloat64)), 1);
  const Tensor edges =
      linspace(mel(hertz(call.number("min_freq", 20))),
               mel(hertz(call.number("max_freq", std::floor(highest)))),
               call.literal(call.integer("num_mel_bins", 128)) + 2, true, DType::kFloat64);
  const Tensor low = slice(edges, 0, -2, 0);
  const Tensor peak = slice(edges, 1, -1, 0);
  const Tensor high = slice(edges, 2, INT64_MAX, 0);
  return where(at > 0, relu(minimum((at - low) / (peak - low), (high - at) / (high - peak))), 0);
}

LayerOutputs MelSpectrogram(const LayerCall& call) {
  call.ignore({"top_db", "min_power", "ref_power"});
  const Tensor x = call.floats();
  if (x.rank() == 0) fail("its input has no samples");
  const Tensors parts = short_time_spectrum(call, x, true);
  Tensor energy = square(parts[0]) + square(parts[1]);
  if (const double exponent = call.number("mag_exp", 2); exponent != 2)
    energy = power(energy, exponent / 2);
  Tensor y = matmul(energy, astype(mel_filters(call, size_of(energy, -1)), x.dtype()));
  if (call.flag("power_to_db", true)) {
    const double least = call.number("min_power", 1e-10);
    y = 10 * log10(maximum(y, least)) -
        10 * std::log10(std::max(std::abs(call.number("ref_power", 1)), least));
    // Keras measures from the loudest of the whole batch.
    y = maximum(y, max(y) - call.number("top_db", 80));
  }
  return swapaxes(y, -1, -2);
}

LayerWeights stft_weights(const KerasLayer& layer, const KerasVersion& /*version*/) {
  const Json& mode = layer.config["mode"];
  LayerWeights weights;
  if (!mode.is_text() || mode.text() != "imag") weights.push_back({"real_kernel"});
  if (!mode.is_text() || mode.text() != "real") weights.push_back({"imag_kernel"});
  return weights;
}

LayerOutputs STFTSpectrogram(const LayerCall& call) {
  call.ignore({"fft_length", "window", "periodic", "scaling"});
  const bool first = call.has_channels_first();
  const Tensor image = call.to_image(LayerCall::ranked(call.floats(), 3));
  const Tensor leading = shape_part(image, 0, 2);
  const Window window{.strides = {call.integer("frame_step", call.integer("frame_length") / 2)},
                      .padding = call.choice("padding", {"valid", "same"}) == 1
                                     ? Padding::kSameUpper
                                     : Padding::kExplicit};
  // These are [batch, channels, bins, frames].
  const auto part = [&](const char* name) {
    const Tensor y = conv(reshape(image, joined({prod(leading), 1, size_of(image, 2)})),
                          layers::filter_from_kernel(call.weight(name, 3)), window);
    return reshape(y, joined({leading, shape_part(y, 1)}));
  };
  const std::string mode = call.text("mode", "log");
  Tensor y;
  if (mode == "real" || mode == "imag") {
    y = part(mode == "real" ? "real_kernel" : "imag_kernel");
  } else if (mode == "angle") {
    y = atan2(part("imag_kernel"), part("real_kernel"));
  } else if (mode == "stft") {
    y = concatenate({part("real_kernel"), part("imag_kernel")}, 2);
  } else {
    const size_t kind = call.choice("mode", {"log", "magnitude", "psd"});
    y = square(part("real_kernel")) + square(part("imag_kernel"));
    y = kind == 2 ? y + pad(slice(y, 1, -1, 2), {0, 0, 1, 0}, {0, 0, 1, 0})
                  : sqrt(maximum(y, kEpsilon));
    if (kind == 0) y = log(y);
  }
  if (call.flag("expand_dims")) return first ? swapaxes(y, 2, 3) : transpose(y, {0, 3, 2, 1});
  return call.from_image(
      reshape(y, joined({size_of(y, 0), prod(shape_part(y, 1, 3)), size_of(y, 3)})));
}

}  // namespace

void add_spectrograms_importers(Importers& table) {
  table.add(
      {{"MelSpectrogram", MelSpectrogram}, {"STFTSpectrogram", STFTSpectrogram, stft_weights}});
  add_function(table, "STFT", "", [](const LayerCall& call) -> LayerOutputs {
    if (call.floats().rank() == 0) fail("its input has no samples");
    return short_time_spectrum(call, call.floats(), call.flag("center"));
  });
  add_function(table, "RFFT", "", [](const LayerCall& call) -> LayerOutputs {
    std::optional<Operand> length;
    if (call.has("fft_length")) length = call.integer("fft_length");
    const Tensor spectrum = fft::rfft(call.floats(), length);
    return Tensors{take(spectrum, 0, -1), take(spectrum, 1, -1)};
  });
}

}  // namespace pullback::keras
