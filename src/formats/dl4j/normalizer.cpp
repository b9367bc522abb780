#include "formats/dl4j/normalizer.h"

#include <algorithm>

#include "graph/access.h"
#include "pullback/ops/elementwise.h"
#include "pullback/ops/reduce.h"
#include "pullback/ops/shape.h"
#include "tensor/fail.h"

namespace pullback::dl4j {
namespace {

using data::java_integer;
using data::JavaReader;
using Range = std::optional<std::pair<double, double>>;
using Side = Dl4jNormalizer::Side;

constexpr std::string_view kMark = "NORMALIZER";
constexpr int64_t kVersion = 1;
/// DL4J raises any deviation or range to this when it restores one.
constexpr double kLeastSpread = 1e-5;

/// How a MultiNormalizerHybrid numbers the kinds of statistics.
enum Strategy : std::uint8_t { kNoStrategy, kStandardize, kMinMax };

Tensor as_vector(const Array& array) { return astype(ravel(ir::wrap(array)), DType::kFloat64); }

Range read_range(JavaReader& reader) {
  const double low = reader.real();
  const double high = reader.real();
  if (!(low < high)) fail("it scales to the range from {} to {}", low, high);
  return std::pair(low, high);
}

FeatureStatistics read_statistics(JavaReader& reader, const Range& range) {
  FeatureStatistics statistics{read_nd4j_array(reader), read_nd4j_array(reader), range};
  if (statistics.first.size() != statistics.second.size() || statistics.first.size() == 0)
    fail("its statistics are {} and {}", describe(statistics.first), describe(statistics.second));
  return statistics;
}

void read_uniform(JavaReader& reader, Dl4jNormalizer& normalizer) {
  const bool is_multi = normalizer.type.starts_with("MULTI");
  const bool fits_labels = reader.integer(1) != 0;
  const int64_t inputs = is_multi ? reader.integer(4) : 1;
  const int64_t outputs = is_multi ? reader.integer(4) : 1;
  const Range range = normalizer.type.ends_with("MIN_MAX") ? read_range(reader) : Range();
  for (int64_t i = 0; i < inputs; ++i) normalizer.inputs[i] = read_statistics(reader, range);
  for (int64_t i = 0; fits_labels && i < outputs; ++i)
    normalizer.outputs[i] = read_statistics(reader, range);
}

/// The statistics of both sides, then a strategy for each whole side, and then those of single
/// inputs and outputs. What has no strategy is left alone.
void read_hybrid(JavaReader& reader, Dl4jNormalizer& normalizer) {
  using Choice = std::pair<bool, Range>;
  const auto read_strategy = [&] {
    const int64_t strategy = reader.integer(4);
    return Choice(strategy != kNoStrategy, strategy == kMinMax ? read_range(reader) : Range());
  };
  Side* const sides[] = {&normalizer.inputs, &normalizer.outputs};
  for (Side* side : sides) {
    for (int64_t left = reader.integer(4); left > 0; --left) {
      const int64_t position = reader.integer(4);
      reader.integer(4);
      (*side)[position] = read_statistics(reader, {});
    }
  }
  const Choice general[] = {read_strategy(), read_strategy()};
  for (size_t i = 0; i < std::size(sides); ++i) {
    std::map<size_t, Choice> own;
    for (int64_t left = reader.integer(4); left > 0; --left) {
      const int64_t position = reader.integer(4);
      own[position] = read_strategy();
    }
    for (auto& [position, statistics] : std::exchange(*sides[i], {})) {
      const Choice& choice = own[position].first ? own[position] : general[i];
      statistics.range = choice.second;
      if (choice.first) (*sides[i])[position] = statistics;
    }
  }
}

std::string range_bytes(const Range& range) {
  return range ? data::java_real(range->first) + data::java_real(range->second) : "";
}

std::string array_bytes(const FeatureStatistics& statistics, data::Nd4jVersion version) {
  return nd4j_bytes(statistics.first, version) + nd4j_bytes(statistics.second, version);
}

std::string hybrid_bytes(const Dl4jNormalizer& normalizer, data::Nd4jVersion version) {
  std::string arrays;
  std::string strategies = java_integer(kNoStrategy, 4) + java_integer(kNoStrategy, 4);
  for (const Side* side : {&normalizer.inputs, &normalizer.outputs}) {
    arrays += java_integer(std::ssize(*side), 4);
    strategies += java_integer(std::ssize(*side), 4);
    for (const auto& [position, statistics] : *side) {
      const std::string start = java_integer(static_cast<int64_t>(position), 4) +
                                java_integer(statistics.range ? kMinMax : kStandardize, 4);
      arrays += start + array_bytes(statistics, version);
      strategies += start + range_bytes(statistics.range);
    }
  }
  return arrays + strategies;
}

}  // namespace

Array FeatureStatistics::scale() const {
  if (!range) return ir::array_of(maximum(as_vector(second), kLeastSpread));
  const Tensor spread = maximum(as_vector(second) - as_vector(first), kLeastSpread);
  return ir::array_of(spread / (range->second - range->first));
}

Array FeatureStatistics::offset() const {
  return ir::array_of(as_vector(first) - ir::wrap(scale()) * (range ? range->first : 0.0));
}

bool FeatureStatistics::changes_nothing() const {
  return all(equal(ir::wrap(offset()), 0) & equal(ir::wrap(scale()), 1)).item<bool>();
}

std::optional<FeatureStatistics> FeatureStatistics::for_scaling(const Array& offset,
                                                                const Array& scale,
                                                                DType dtype) const {
  const Tensor unit = as_vector(scale);
  const Tensor start = as_vector(offset) + unit * (range ? range->first : 0.0);
  const Tensor spread = unit * (range ? range->second - range->first : 1.0);
  if (!all(spread >= kLeastSpread).item<bool>()) return std::nullopt;
  const auto row = [&](const Tensor& x) { return ir::array_of(astype(expand_dims(x, 0), dtype)); };
  return FeatureStatistics{row(start), row(range ? start + spread : spread), range};
}

Dl4jNormalizer Dl4jNormalizer::parse(std::string_view bytes) {
  Dl4jNormalizer normalizer;
  if (bytes.starts_with("\xac\xed")) {
    normalizer.type = "CUSTOM";
    normalizer.unsupported = "a serialised Java object";
    return normalizer;
  }
  JavaReader reader(bytes);
  if (reader.text() != kMark || reader.integer(4) != kVersion)
    fail("it is no normaliser of ND4J's");
  const std::string& type = normalizer.type = reader.text();
  if (normalizer.scales_pixels()) {
    const Range range = read_range(reader);
    normalizer.inputs[0] = {Array::scalar(0, DType::kFloat64),
                            Array::scalar(reader.real(), DType::kFloat64), range};
  } else if (type == "MULTI_HYBRID") {
    read_hybrid(reader, normalizer);
  } else if (type.ends_with("STANDARDIZE") || type.ends_with("MIN_MAX")) {
    read_uniform(reader, normalizer);
  } else {
    normalizer.unsupported = type == "CUSTOM" ? reader.text() : type;
  }
  return normalizer;
}

std::string Dl4jNormalizer::bytes(size_t input_count, size_t output_count,
                                  data::Nd4jVersion version) const {
  if (inputs.empty() && outputs.empty()) return "";
  const std::string header = data::java_text(kMark) + java_integer(kVersion, 4);
  const Range range = (inputs.empty() ? outputs : inputs).begin()->second.range;
  const auto is_alike = [&](const auto& entry) { return entry.second.range == range; };
  if (type == "MULTI_HYBRID" || inputs.size() != input_count ||
      (!outputs.empty() && outputs.size() != output_count) ||
      !std::ranges::all_of(inputs, is_alike) || !std::ranges::all_of(outputs, is_alike)) {
    return header + data::java_text("MULTI_HYBRID") + hybrid_bytes(*this, version);
  }
  const bool is_multi = type.starts_with("MULTI") || inputs.size() > 1 || outputs.size() > 1;
  std::string bytes =
      header +
      data::java_text(std::string(is_multi ? "MULTI_" : "") + (range ? "MIN_MAX" : "STANDARDIZE")) +
      java_integer(outputs.empty() ? 0 : 1, 1);
  if (is_multi) {
    bytes += java_integer(std::ssize(inputs), 4) +
             java_integer(outputs.empty() ? -1 : std::ssize(outputs), 4);
  }
  bytes += range_bytes(range);
  for (const Side* side : {&inputs, &outputs}) {
    for (const auto& entry : *side) bytes += array_bytes(entry.second, version);
  }
  return bytes;
}

}  // namespace pullback::dl4j
