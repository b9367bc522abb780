#pragma once

#include <cstdint>
#include <string>

#include "analysis/queries.h"

namespace pullback::formats {

/// A dense layer that is to give a model's only output. Its values belong to the graph that the
/// file was loaded into, and last only for the call of `ModelFile::with_head`.
struct NewHead {
  /// The keys under which its weight, of [inputs, outputs], and its bias reach `ModelFile::save`.
  static constexpr const char* kWeightKey = "head.weight";
  static constexpr const char* kBiasKey = "head.bias";

  enum Pooling : std::uint8_t {
    kNone,
    kPixels,  ///< The mean over all axes after the first two.
    kTokens,  ///< Over the second of three axes, as `token_pool` says.
  };

  /// What it reads, before any pooling. Without pooling, the features lie along the last axis,
  /// unless it `convolves`.
  const ir::Value* features;
  /// The old output, before any scaling.
  const ir::Value* output;
  /// Whether it takes the place of a layer that read `features`. Otherwise it follows them.
  bool replaces;
  /// Whether the layer that it replaces is a 1x1 convolution.
  bool convolves;
  Pooling pooling;
  /// One of `analysis::pooling_names()`, or empty for the mean.
  std::string token_pool;
  int64_t inputs;
  int64_t outputs;
  /// The axis of the new output along which its `outputs` lie: 1 or -1.
  int64_t axis;
  analysis::Head::Kind activation;
  std::string name;  ///< Of the new output.
  /// For a head for masks: the input to whose size its scores are resized.
  const ir::Value* picture = nullptr;
  /// For `kPixels`: whether the mean is over the axes between the first and the last instead.
  bool has_channels_last = false;
};

}  // namespace pullback::formats
