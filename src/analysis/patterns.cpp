#include "analysis/patterns.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace pullback::analysis {
namespace {

using Signal = std::vector<float>;
using Signals = std::vector<Signal>;

constexpr int64_t kMostLines = 32;
constexpr int64_t kLongestLine = 4096;

/// A sample of the parts of `array` that span its last `rank` axes, each flattened.
Signals blocks_of(const Array& array, size_t rank) {
  const size_t leading = array.rank() - rank;
  const int64_t count = product(array.shape.sub(0, leading));
  const int64_t taken = std::min(count, kMostLines);
  Signals lines;
  for (int64_t i = 0; i < taken; ++i) {
    // The remainder keeps the sample out of step with the lengths of the axes.
    int64_t index = i * (count / taken) + i % (count / taken);
    Array block = array;
    for (size_t axis = leading; axis-- > 0; index /= array.shape[axis])
      block = block.at(axis, index % array.shape[axis]);
    if (rank == 1) block = block.narrowed(0, 0, std::min(block.size(), kLongestLine));
    const Array floats = clone(block, DType::kFloat32);
    lines.emplace_back(floats.as<float>(), floats.as<float>() + floats.size());
  }
  return lines;
}

/// `array` with its first `count` axes moved to the end.
Array rotated(const Array& array, size_t count) {
  Dims axes;
  for (size_t i = 0; i < array.rank(); ++i)
    axes.push_back(static_cast<int64_t>((i + count) % array.rank()));
  return array.transposed(axes);
}

double mean_square(const Signal& line) {
  return std::inner_product(line.begin(), line.end(), line.begin(), 0.0) /
         static_cast<double>(line.size());
}

bool is_constant(const Signal& line) {
  return std::ranges::adjacent_find(line, std::not_equal_to()) == line.end();
}

/// Whether `holds` for the lines that vary along some axis of at least `shortest` elements.
bool along_some_axis(const Array& array, int64_t shortest, bool (*holds)(const Signals&)) {
  for (size_t axis = 0; array.defined() && axis < array.rank(); ++axis) {
    if (array.shape[axis] < shortest) continue;
    Signals lines = blocks_of(rotated(array, axis + 1), 1);
    // A Fourier basis has a row of rounding errors, where the sine is of multiples of pi.
    const double strongest = mean_square(std::ranges::max(lines, {}, mean_square));
    std::erase_if(lines, [&](const Signal& line) {
      return is_constant(line) || mean_square(line) < 1e-9 * strongest;
    });
    if (!lines.empty() && holds(lines)) return true;
  }
  return false;
}

/// A sinusoid satisfies x[n - 1] + x[n + 1] = c x[n], and so do arithmetic and geometric series.
/// This is the c that fits best.
double recurrence_of(const Signal& line) {
  double products = 0;
  double squares = 0;
  for (size_t n = 1; n + 1 < line.size(); ++n) {
    products += (double{line[n - 1]} + line[n + 1]) * line[n];
    squares += double{line[n]} * line[n];
  }
  return squares > 0 ? products / squares : 0;
}

Signal residuals(const Signal& line, double c) {
  Signal rest;
  for (size_t n = 1; n + 1 < line.size(); ++n)
    rest.push_back(static_cast<float>(double{line[n - 1]} + line[n + 1] - c * line[n]));
  return rest;
}

bool is_progression(const Signal& line) {
  // Eight random numbers are in order once in 20,000 times.
  constexpr size_t kTooManyForChance = 8;
  Signal steps = line;
  steps.erase(std::unique(steps.begin(), steps.end()), steps.end());
  if (!std::ranges::is_sorted(steps) && !std::ranges::is_sorted(steps, std::greater()))
    return false;
  if (steps.size() >= kTooManyForChance) return true;
  return steps.size() >= 4 && steps.size() == line.size() &&
         std::sqrt(mean_square(residuals(line, recurrence_of(line)))) <
             1e-5 * std::abs(line.back() - line.front());
}

/// The recurrence is applied twice, which all but removes a window and amplifies any noise.
bool is_wave(const Signal& line) {
  constexpr double kWindowError = 0.02;
  constexpr double kRoundingError = 2e-4;  // That of bfloat16.
  const double c = recurrence_of(line);
  const double mean =
      std::accumulate(line.begin(), line.end(), 0.0) / static_cast<double>(line.size());
  const double power = mean_square(line);
  return mean_square(residuals(residuals(line, c), c)) <
         kWindowError * (power - mean * mean) + kRoundingError * power;
}

bool oscillates(const Signal& line) {
  int crossings = 0;
  for (size_t n = 1; n < line.size(); ++n) crossings += (line[n - 1] < 0) != (line[n] < 0) ? 1 : 0;
  return crossings >= 2;
}

/// Sines and the cosines of the same angles have a mean square of one half, in any order.
bool pairs_sines_with_cosines(const Signal& line) {
  constexpr size_t kShortest = 8;
  return line.size() >= kShortest && std::abs(mean_square(line) - 0.5) < 2e-3 &&
         std::ranges::all_of(line, [](float x) { return std::abs(x) <= 1; });
}

bool is_mirrored(const Signal& filter) {
  const float tolerance = 1e-5F * static_cast<float>(std::sqrt(mean_square(filter)));
  return std::ranges::any_of(std::array{1.0F, -1.0F}, [&](float sign) {
    return std::equal(filter.begin(), filter.end(), filter.rbegin(),
                      [&](float a, float b) { return std::abs(a - sign * b) <= tolerance; });
  });
}

}  // namespace

Patterns::Patterns(Array array) {
  if (!array.defined() || array.size() == 0) return;
  array_ = array.rank() == 0 ? array.reshaped({1}) : std::move(array);
  for (const Signal& line : blocks_of(array_, array_.size() <= kLongestLine ? array_.rank() : 1))
    sample_.insert(sample_.end(), line.begin(), line.end());
}

int64_t Patterns::long_axes() const {
  return std::ranges::count_if(array_.shape, [](int64_t length) { return length > 1; });
}

float Patterns::largest_magnitude() const {
  float largest = 0;
  for (const float x : sample_) largest = std::max(largest, std::abs(x));
  return largest;
}

bool Patterns::is_uniform() const { return !sample_.empty() && is_constant(sample_); }

bool Patterns::is_binary() const {
  return !is_constant(sample_) &&
         std::ranges::all_of(sample_, [](float x) { return x == 0 || x == 1; });
}

bool Patterns::is_additive_mask() const {
  constexpr float kMaskedOut = -50;
  return largest_magnitude() > 0 &&
         std::ranges::all_of(sample_, [](float x) { return x == 0 || x <= kMaskedOut; });
}

bool Patterns::is_grid() const {
  return (!is_constant(sample_) || largest_magnitude() > 1) &&
         std::ranges::all_of(sample_, [](float x) { return std::fmod(x, 0.25F) == 0; });
}

bool Patterns::is_sparse() const {
  return long_axes() >= 2 && !is_constant(sample_) && std::ranges::min(sample_) == 0 &&
         2 * std::ranges::count(sample_, 0.0F) >= std::ssize(sample_);
}

bool Patterns::is_identity() const {
  if (array_.rank() != 2 || array_.shape[0] != array_.shape[1] || !is_binary()) return false;
  const Patterns diagonal(array_.view({array_.shape[0]}, {array_.strides[0] + array_.strides[1]}));
  return diagonal.is_uniform() && !diagonal.is_zero() &&
         std::ranges::count(sample_, 1.0F) * std::min(array_.shape[0], kLongestLine) <=
             std::ssize(sample_);
}

bool Patterns::is_series() const {
  return along_some_axis(
      array_, 4, [](const Signals& all) { return std::ranges::all_of(all, is_progression); });
}

bool Patterns::is_sinusoids() const {
  const auto are_waves = [](const Signals& all) {
    const auto [highest, lowest] = std::ranges::minmax(all, {}, recurrence_of);
    const bool has_several_frequencies = recurrence_of(lowest) - recurrence_of(highest) > 1e-2;
    return has_several_frequencies && std::ranges::all_of(all, is_wave) &&
           std::ranges::any_of(all, oscillates);
  };
  // The rows for padding and for a class token are zero, and so do not count.
  const auto are_pairs = [](const Signals& all) {
    return all.size() > 1 && std::ranges::all_of(all, pairs_sines_with_cosines);
  };
  return !is_binary() &&
         (along_some_axis(array_, 16, are_waves) || along_some_axis(array_, 8, are_pairs));
}

bool Patterns::may_be_rotary() const {
  return long_axes() >= 2 && !is_constant(sample_) && largest_magnitude() <= 1 &&
         std::ranges::any_of(sample_, [](float x) { return x == 0 || x == 1; });
}

bool Patterns::has_symmetric_filters() const {
  if (!array_.defined()) return false;
  const size_t spatial = array_.rank() > 2 ? array_.rank() - 2 : array_.rank();
  // The axes of the channels come first in ONNX, and last in TensorFlow.
  return std::ranges::any_of(std::array{array_, rotated(array_, spatial)}, [&](const Array& all) {
    if (product(all.shape.sub(all.rank() - spatial)) > kLongestLine) return false;
    const Signals filters = blocks_of(all, spatial);
    const auto has_several_taps = [](const Signal& filter) {
      return filter.size() > 2 && std::ssize(filter) - std::ranges::count(filter, 0.0F) > 1;
    };
    return std::ranges::all_of(filters, is_mirrored) &&
           std::ranges::any_of(filters, has_several_taps);
  });
}

}  // namespace pullback::analysis
