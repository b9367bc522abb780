#pragma once

#include <optional>
#include <vector>

#include "graph/module.h"

// Quantised ops as they lie in a graph, whatever file they came from. A quantised array holds
// whole numbers, its *levels*, which stand for (level - zero point) * scale.
namespace pullback::analysis {

/// Where a scale, a zero point or levels come from, behind the nodes that spread and cast them.
struct SpreadSource {
  const ir::Value* value = nullptr;
  int64_t bits = 0;   ///< Of each number, if several are packed in a byte.
  int64_t block = 0;  ///< How many consecutive positions look up one entry, if that is several.
  bool is_looked_up = false;
};

/// Its `value` is null for null.
SpreadSource spread_source(const ir::Value* value);

/// The bytes whose bit fields `value` lists, lowest first; nothing if it does no such thing.
SpreadSource packed_source(const ir::Value* value);

/// What a literal or a stored constant holds; undefined for any other value.
Array constant_of(const ir::Value* value);

/// The nodes of `quantize`, to an integer type.
struct QuantizeSite {
  static std::optional<QuantizeSite> of(const ir::Node& node);

  const ir::Value* levels;
  const ir::Value* input;
  /// Both broadcast against the input.
  const ir::Value* scale;
  const ir::Value* zero;
  /// Whether `input` is a `DequantizeSite` that has divided by `scale` already.
  bool is_fused = false;
};

/// Levels less their zero point.
struct LevelOperand {
  const ir::Value* centered;
  const ir::Value* levels;
  const ir::Value* zero;             ///< Null for 0.
  const ir::Value* scale = nullptr;  ///< Of a layer's operand, the `spread_source`.
  /// Whether the levels come from weights or quantisers with this very scale and zero point.
  bool is_traced = false;
};

/// A product that gives floats from levels: either `dequantize`, or the sums of a layer of integers
/// times the scales of both of its operands.
struct DequantizeSite {
  /// `scales` has the sources of the scales of the graph's quantisers.
  static std::optional<DequantizeSite> of(const ir::Node& node, const ir::ValueSet& scales);

  const ir::Value* result;
  std::vector<LevelOperand> operands;
  /// The rest is for a layer.
  const ir::Node* layer = nullptr;
  const ir::Value* bias = nullptr;  ///< Integers that are added to the sums.
  bool is_bias_traced = false;
  const ir::Value* factor = nullptr;   ///< The product of the scales and `others`, over `divisor`.
  ir::Values others = {};              ///< Such as Gemm's alpha.
  const ir::Value* divisor = nullptr;  ///< The scale of a quantiser that follows.
};

/// How a value is made of other levels without a change to what they stand for.
struct LevelMove {
  /// Nothing if the node computes with its operands.
  static std::optional<LevelMove> of(const ir::Value& value);

  ir::Values parts;
  /// Whether it only converts or unpacks its one part.
  bool is_conversion = false;
  const ir::Value* padding = nullptr;
};

}  // namespace pullback::analysis
