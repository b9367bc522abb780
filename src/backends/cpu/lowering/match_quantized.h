// What quantisers and dequantisers look like once they are expanded into arithmetic.
#pragma once

#include <array>

#include "backends/cpu/lowering/int8_ops.h"
#include "graph/rewrite.h"
#include "passes/match.h"

namespace pullback::passes {

inline bool is_byte(DType dtype) { return dtype == DType::kUInt8 || dtype == DType::kInt8; }

/// What is added to bytes of this type to make them u8.
inline int64_t unsigned_shift(DType dtype) { return dtype == DType::kInt8 ? 128 : 0; }

/// Whether `operand` is one number, or one for each index of `axis`, and adds no axes to `shape`.
bool is_per_channel(Match operand, const Dims& shape, std::optional<size_t> axis);

/// (bytes - zero) * scale in f32, or bytes - zero in f32, f64 or i32.
struct Dequantizer {
  /// The zero point and the scale may vary along `axis` alone.
  static std::optional<Dequantizer> of(Match value, std::optional<size_t> axis = {});

  Match bytes;  ///< Of known rank.
  Match zero;   ///< Whole numbers in the range of the bytes. It may be empty.
  Match scale;  ///< Frozen. It may be empty.
};

/// A dequantiser in f32 whose parameters are literals.
struct LiteralDequantizer {
  static std::optional<LiteralDequantizer> of(Match value);

  Match bytes;
  float zero;  ///< Of the bytes as u8.
  float scale;
};

/// The levels of input / scale, as u8 or shifted to i8.
struct Quantizer {
  static std::optional<Quantizer> of(Match bytes);

  /// The u8 for an input.
  [[nodiscard]] int64_t level_of(float x) const;

  Match input;  ///< In f32 and of known rank, before any relu or clip.
  float scale = 1;
  ops::Levels levels;
};

/// Integers times an `ops::FixedPoint` whose members are frozen.
struct ScaledIntegers {
  static std::optional<ScaledIntegers> of(Match value);

  /// Whether the factor is one number, or one for each index of `axis`.
  [[nodiscard]] bool is_per_channel(std::optional<size_t> axis) const;

  Match input;  ///< In i32 and of known rank.
  std::array<Match, 4> members;
};

/// clip(scaled + zero, low, high), as u8 or i8.
struct IntegerQuantizer {
  static std::optional<IntegerQuantizer> of(Match bytes);

  /// With a channel for each of `factors` in turn, or `channels` for just one.
  [[nodiscard]] ops::Requantization build(ir::Rewriter& copies,
                                          const std::vector<ScaledIntegers>& factors,
                                          int64_t channels = 1) const;

  ScaledIntegers scaled;
  int64_t shift;  ///< From the bytes to u8.
  int64_t zero;
  Match low;  ///< One frozen number.
  Match high;
};

/// The u8 levels of input / scale + zero, where the run decides the scale and the zero point.
struct DynamicQuantizer {
  static std::optional<DynamicQuantizer> of(Match bytes);

  Match input;  ///< In f32 and of known rank.
  Match scale;
  Match zero;
};

}  // namespace pullback::passes
