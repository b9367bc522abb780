#pragma once

#include "backends/cpu/dense/microkernel.h"

// The transforms of Winograd's F(4 x 4, 3 x 3). With them, a 4 x 4 tile of results is
// output(filter(g) * input(d)), where d is 6 x 6 and the product is taken point by point.
// Each transforms `count` tiles side by side: those of neighbouring channels.
namespace pullback::cpu {

inline constexpr int64_t kResultSide = 4;
inline constexpr int64_t kSourceSide = 6;
inline constexpr int64_t kPoints = kSourceSide * kSourceSide;

/// Transformed tiles, a plane for each point. Planes are read and written in whole vectors.
struct Planes {
  float* data;
  int64_t step;

  [[nodiscard]] Planes at(int64_t offset) const { return {data + offset, step}; }
};

struct WinogradTransforms {
  /// From the 36 pixels of a tile.
  void (*input)(const float* const* pixels, int64_t count, Planes to);
  /// From the 9 taps, which are `tap_step` apart.
  void (*filter)(WeightPointer<float> taps, int64_t tap_step, int64_t count, Planes to);
  /// To 16 pixels at offsets from `result`. One with a negative offset is left out. Stops
  /// before a vector of tiles that is not finite, and returns how many tiles it wrote.
  int64_t (*output)(Planes from, int64_t count, const Epilogue<float>& epilogue, float* result,
                    const int64_t* offsets);
  /// The adjoint of `output`, from 16 pixels.
  void (*cotangent)(const float* const* pixels, int64_t count, Planes to);
  /// The adjoint of `filter`, which adds to the taps if `adds`. Returns whether all points were
  /// finite.
  bool (*gradient)(Planes from, int64_t count, bool adds, float* taps, int64_t tap_step);
};

const WinogradTransforms& transforms();

}  // namespace pullback::cpu
