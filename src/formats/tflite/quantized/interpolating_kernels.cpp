// Kernels that interpolate in fixed point: between pixels, or between the entries of a table.
#include <algorithm>
#include <cmath>

#include "formats/tflite/quantized/kernels.h"
#include "ops/shapes.h"

namespace pullback::tflite {
namespace {

/// Probabilities of 16 bits count this many steps.
constexpr int kOne = 1 << 15;

Tensor int32s(const Tensor& x) { return astype(x, DType::kInt32); }
Tensor int64s(const Tensor& x) { return astype(x, DType::kInt64); }

/// Reads a table at positions that have `bits` behind the point, and so has the result.
Tensor interpolate(std::vector<int> table, const Tensor& position, int bits) {
  table.push_back(table.back());
  const Tensor entries = Tensor::from(table);
  const Tensor index = right_shift(position, bits);
  const Tensor base = take(entries, index);
  return base * (1 << bits) + (take(entries, index + 1) - base) * (position - index * (1 << bits));
}

/// 512 chords of a function from `low` to `high`, each moved by half of its error in the middle.
std::vector<int> chords_of(double (*function)(double), double low, double high) {
  constexpr int kChords = 512;
  const double step = (high - low) / kChords;
  const auto at = [&](double x) { return function(x) * kOne; };
  const auto level = [](double y) { return std::min(static_cast<int>(y), kOne - 1); };
  std::vector<int> table;
  for (int i = 0; i < kChords; ++i) {
    const double x = low + i * step;
    const double start = std::round(at(x));
    const double end = at(low + (i + 1) * step);
    const double error = std::round((start + end) / 2) - std::round(at(x + step / 2));
    table.push_back(level(start - std::round(error / 2)));
  }
  table.push_back(level(std::round(at(high))));
  return table;
}

/// `position` runs through the function's range from 0 to 65,535.
Tensor read_chords(std::vector<int> chords, const Tensor& position) {
  constexpr int kBits = 7;
  const Tensor found = interpolate(std::move(chords), clip(position, 0, UINT16_MAX), kBits);
  return right_shift(found + (1 << (kBits - 1)), kBits);
}

Tensors softmax_levels(float beta, const KernelOperands& operands) {
  constexpr double kReach = 10;  // Of the table, below the largest logit.
  const Tensor x = int32s(operands.inputs[0].values);
  const Tensor factor = doubles(operands.inputs[0].scale * beta) / (kReach / UINT16_MAX);
  // All beyond the table's end are alike, and their products could overflow.
  const Tensor farthest = ops::round_away(minimum(UINT16_MAX / factor, UINT16_MAX)) + 1;
  const Tensor below = FixedPoint::of(factor)(maximum(x - max(x, -1, true), -farthest));
  const Tensor powers = int64s(
      read_chords(chords_of([](double y) { return std::exp(y); }, -kReach, 0), below + UINT16_MAX));

  // The sum is a number from 1 to 2, times a power of two.
  const Tensor total = maximum(sum(powers, -1, true), 1);
  const Tensor exponent = sum(int64s(right_shift(total, arange(1, 48)) > 0), -1, true);
  const Tensor fraction = ops::rounding_shift(total * (2 * kOne), exponent) - 2 * kOne;
  const Tensor reciprocal =
      read_chords(chords_of([](double y) { return 1 / (1 + y); }, 0, 1), int32s(fraction));
  const Tensor shares = ops::rounding_shift(powers * int64s(reciprocal), exponent);
  return {astype(minimum(shares, kOne - 1), DType::kInt16)};
}

constexpr int kLastSigmoid = 255;

/// sigmoid(i / 24) in 16 bits, each raised by half of what a chord would lack there.
std::vector<int> sigmoid_entries() {
  const auto at = [](double i) { return 2 * kOne / (1 + std::exp(-i / 24)); };
  std::vector<int> table(kLastSigmoid + 1, UINT16_MAX);
  for (int i = 0; i < kLastSigmoid; ++i) {
    const double lack = at(i) - (at(i - 0.5) + at(i + 0.5)) / 2;
    table[static_cast<size_t>(i)] = static_cast<int>(std::lround(at(i) + lack / 2));
  }
  return table;
}

/// The input in 512ths of that table's step, by a multiplier of 15 bits. Scales very near to
/// 2^-12, and for a tanh to 2^-11, are taken for those.
Tensor sigmoid_position(const QuantizedTensor& x, bool is_tanh) {
  Tensor factor = doubles(x.scale) * (24 * 512);
  const double slack = std::exp2(1e-3);
  for (const double exact : {3.0, is_tanh ? 6.0 : 3.0})
    factor = where(abs(factor / exact - (slack + 1 / slack) / 2) < (slack - 1 / slack) / 2, exact,
                   factor);
  const Tensor powers = left_shift(scalar(1, DType::kInt64), arange(0, 31));
  const Tensor shift = sum(int64s(factor * doubles(powers) <= INT16_MAX / 2.0));
  const Tensor unit = left_shift(scalar(1, DType::kInt64), shift);
  const Tensor multiplier = int64s(minimum(factor * doubles(unit), INT32_MAX));
  const Tensor position = right_shift(int64s(x.values) * multiplier + right_shift(unit, 1), shift);
  return int32s(clip(position, -(1 << 20), 1 << 20));
}

Tensors sigmoid_levels(const KernelOperands& operands) {
  constexpr int kBits = 9;
  constexpr int kEnd = kLastSigmoid << kBits;
  const Tensor x = sigmoid_position(operands.inputs[0], false);
  const Tensor upper =
      where(abs(x) < kEnd, interpolate(sigmoid_entries(), minimum(abs(x), kEnd), kBits),
            (UINT16_MAX - 1) << kBits);
  const Tensor y = where(x < 0, ((2 * kOne) << kBits) - 1 - upper, upper);
  return {astype(right_shift(y + (1 << kBits), kBits + 1), DType::kInt16)};
}

/// 2 sigmoid(2 x) - 1.
Tensors tanh_levels(const KernelOperands& operands) {
  constexpr int kBits = 8;
  const Tensor x = sigmoid_position(operands.inputs[0], true);
  const Tensor upper =
      interpolate(sigmoid_entries(), minimum(abs(x), kLastSigmoid << kBits), kBits) -
      (kOne << kBits);
  return {astype(ops::rounding_shift(where(x < 0, -upper, upper), kBits), DType::kInt16)};
}

constexpr int kPixelBits = 10;

/// The step between two of its outputs is rounded to 1/1024 of a pixel, so their places drift.
struct FixedPointResize {
  /// The result has `kPixelBits` more behind the point.
  [[nodiscard]] Tensor along(const Tensor& x, int64_t axis, const Tensor& length) const {
    constexpr int kPixel = 1 << kPixelBits;
    const Tensor last = size_of(x, axis) - 1;
    const Tensor ends = int64s(length > 1) * (aligns_corners ? 1 : 0);
    const Tensor gaps = maximum(length - ends, 1);
    const Tensor step = floor_divide((last + 1 - ends) * kPixel + floor_divide(gaps, 2), gaps);
    Tensor places = arange(0, length) * step;
    if (aligns_centers) places = places + floor_divide(step, 2) - kPixel / 2;
    places = minimum(maximum(places, 0), last * kPixel);
    const Tensor before = right_shift(places, kPixelBits);
    const Tensor share =
        ops::with_trailing_axes(astype(places - before * kPixel, x.dtype()), 3 - axis);
    return take(x, before, axis) * (kPixel - share) +
           take(x, minimum(before + 1, last), axis) * share;
  }

  Tensors operator()(const KernelOperands& operands) const {
    const Tensor& x = operands.inputs[0].values;
    const Tensor size = int64s(ravel(operands.inputs[1].values));
    const Tensor wide = item_size(x.dtype()) == 1 ? int32s(x) : int64s(x);
    const Tensor sums = along(along(wide, 2, take(size, 1)), 1, take(size, 0));
    return {astype(ops::rounding_shift(sums, 2 * kPixelBits), x.dtype())};
  }

  bool aligns_corners;
  bool aligns_centers;
};

}  // namespace

LevelKernel interpolating_kernel(const LiteNode& node) {
  if (!is_activation(node, 0) || !has_levels(node.output_def())) return {};
  const DType dtype = node.input().dtype();
  // The reference resizes unsigned bytes in floats.
  if (node.is("RESIZE_BILINEAR") && dtype != DType::kUInt8 &&
      have_one_grid(node.input_def(), node.output_def())) {
    return FixedPointResize{node.flag("align_corners"), node.flag("half_pixel_centers")};
  }
  const TensorQuantization& output = node.output_def().quantization;
  if (dtype != DType::kInt16 || node.output_dtype() != dtype || output.scales.size() != 1 ||
      std::abs(output.scales[0] * kOne - 1) > 1e-3F || output.zero_points[0] != 0 ||
      node.input_def().quantization.zero_points[0] != 0) {
    return {};
  }
  if (node.is("SOFTMAX") && node.option<float>("beta") > 0)
    return std::bind_front(softmax_levels, node.option<float>("beta"));
  if (node.is("LOGISTIC")) return sigmoid_levels;
  return node.is("TANH") ? tanh_levels : LevelKernel();
}

}  // namespace pullback::tflite
