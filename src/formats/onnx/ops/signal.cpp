// Fourier transforms and their windows.
#include <numbers>

#include "formats/onnx/ops/shared.h"
#include "pullback/ops/fft.h"

namespace pullback::onnx {
namespace {

/// The transform along the axis before the last, which has length 1 for real numbers.
Tensor spectrum(const Tensor& x, const Tensor& length, bool one_sided) {
  if (one_sided && x.has_rank() && x.dim(-1) == 1) return fft::rfft(squeeze(x, -1), length);
  const Tensor whole = fft::fft(pad_last(x, 0, 2 - size_of(x, -1)), length);
  return one_sided ? slice(whole, 0, floor_divide(length, 2) + 1, -2) : whole;
}

OpOutputs DFT(const OnnxNode& node) {
  const Tensor axis = node.has_input(2)
                          ? node.scalar_input(2)
                          : scalar(node.opset() < 20 ? node.integer("axis", 1) : -2, DType::kInt64);
  const Tensor x = swap_axes(node.input(), axis, -2);
  const bool inverse = node.flag("inverse");
  const bool one_sided = node.flag("onesided");
  Tensor length = inverse && one_sided ? 2 * (size_of(x, -2) - 1) : size_of(x, -2);
  if (node.has_input(1)) length = scalar(node.input(1), DType::kInt64);
  if (!inverse) return swap_axes(spectrum(x, length, one_sided), axis, -2);
  const Tensor terms = pad_last(x, 0, 2 - size_of(x, -1));
  return swap_axes(
      one_sided ? expand_dims(fft::irfft(terms, length), -1) : fft::ifft(terms, length), axis, -2);
}

OpOutputs STFT(const OnnxNode& node) {
  // PyTorch leaves out the last axis of a real signal.
  const Tensor x = node.input().has_rank() && node.input().rank() == 2
                       ? expand_dims(node.input(), 2)
                       : node.input();
  const Tensor length = node.has_input(3)   ? scalar(node.input(3), DType::kInt64)
                        : node.has_input(2) ? size_of(node.input(2))
                                            : size_of(x, 1);
  const Tensor starts = arange(0, size_of(x, 1) - length + 1, scalar(node.input(1), DType::kInt64));
  Tensor frames = take(x, expand_dims(starts, 1) + arange(0, length), 1);
  if (node.has_input(2)) frames = frames * expand_dims(node.input(2), 1);
  return spectrum(frames, length, node.flag("onesided", true));
}

Tensor exact_input(const OnnxNode& node, size_t i) {
  return scalar(node.input(i), DType::kFloat64);
}

Tensor cosine_window(const OnnxNode& node, double constant, double first, double second) {
  const Tensor size = exact_input(node, 0);
  const Tensor angles =
      2 * std::numbers::pi * arange(0, size) / (node.flag("periodic", true) ? size : size - 1);
  return astype(constant - first * cos(angles) + second * cos(2 * angles),
                node.dtype("output_datatype", DType::kFloat32));
}

OpOutputs HannWindow(const OnnxNode& node) { return cosine_window(node, 0.5, 0.5, 0); }
OpOutputs BlackmanWindow(const OnnxNode& node) { return cosine_window(node, 0.42, 0.5, 0.08); }

OpOutputs HammingWindow(const OnnxNode& node) {
  if (node.opset() < 29) return cosine_window(node, 25.0 / 46, 21.0 / 46, 0);
  return cosine_window(node, node.number("alpha", 0.54F), node.number("beta", 0.46F), 0);
}

OpOutputs MelWeightMatrix(const OnnxNode& node) {
  constexpr double kCorner = 700;  // Hertz. The mel scale is the logarithm of 1 + f / kCorner.
  const Tensor count = exact_input(node, 0) + 2;
  const Tensor length = exact_input(node, 1);
  const Tensor low = log1p(exact_input(node, 3) / kCorner);
  const Tensor high = log1p(exact_input(node, 4) / kCorner);
  const Tensor hertz = kCorner * expm1(low + arange(0, count) * (high - low) / count);
  const Tensor edges = floor((length + 1) * hertz / exact_input(node, 2));
  const Tensor center = slice(edges, 1, -1, 0);
  const Tensor offsets = expand_dims(arange(0, floor(length / 2) + 1), 1) - center;
  const Tensor reach =
      where(offsets < 0, center - slice(edges, 0, -2, 0), slice(edges, 2, INT64_MAX, 0) - center);
  return astype(maximum(1 - abs(offsets) / maximum(reach, 1), 0),
                node.dtype("output_datatype", DType::kFloat32));
}

}  // namespace

void add_signal_importers(Importers& table) {
  table.add(kDefaultDomain, {
                                {"BlackmanWindow", BlackmanWindow},
                                {"DFT", DFT},
                                {"HammingWindow", HammingWindow},
                                {"HannWindow", HannWindow},
                                {"MelWeightMatrix", MelWeightMatrix},
                                {"STFT", STFT},
                            });
}

}  // namespace pullback::onnx
