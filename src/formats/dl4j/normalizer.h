#pragma once

#include <map>
#include <string>

#include "data/nd4j_arrays.h"

// normalizer.bin: what a program is to do to the features before the network runs, and to undo on
// its outputs.
namespace pullback::dl4j {

/// How one input or output is scaled along its axis 1.
struct FeatureStatistics {
  /// Those of this kind that give (x - offset) / scale. Nothing if DL4J would not restore them so.
  [[nodiscard]] std::optional<FeatureStatistics> for_scaling(const Array& offset,
                                                             const Array& scale, DType dtype) const;
  /// As vectors of f64.
  [[nodiscard]] Array offset() const;
  [[nodiscard]] Array scale() const;
  [[nodiscard]] bool changes_nothing() const;

  /// The means and the deviations; or with a `range`, the least and the largest values.
  Array first;
  Array second;
  /// What those two become.
  std::optional<std::pair<double, double>> range = {};
};

struct Dl4jNormalizer {
  /// By the position of an input or output.
  using Side = std::map<size_t, FeatureStatistics>;

  static Dl4jNormalizer parse(std::string_view bytes);
  /// Of the same class if that can hold these statistics, for a network with so many inputs and
  /// outputs. Empty if it would do nothing.
  [[nodiscard]] std::string bytes(size_t input_count, size_t output_count,
                                  data::Nd4jVersion version) const;

  /// Whether it is an ImagePreProcessingScaler.
  [[nodiscard]] bool scales_pixels() const { return type == "IMAGE_MIN_MAX"; }

  /// One of ND4J's NormalizerType; empty if the archive has no normaliser.
  std::string type;
  Side inputs;
  Side outputs;
  /// If it cannot be applied: what it is.
  std::string unsupported;
};

}  // namespace pullback::dl4j
