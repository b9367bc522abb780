#pragma once

#include <map>
#include <span>
#include <unordered_map>

#include "analysis/quantized_ops.h"

namespace pullback::analysis {

/// The constants that say what some levels stand for. They can only change together.
struct SharedGrid {
  ir::Values scales;  ///< They hold the same numbers.
  ir::Values zeros;
  /// Whether they are stored, and nothing but this grid's quantisers or its one weight needs them.
  bool owns_scale = true;
  bool owns_zero = true;
};

/// A stored array that the graph reads as levels.
struct QuantizedWeight {
  /// Whether its levels are as wide as a layer's sums.
  [[nodiscard]] bool is_bias() const { return dtype == DType::kInt32 || dtype == DType::kInt64; }

  /// The levels, or the floats that the file itself quantises in each run.
  const ir::Value* stored;
  DType dtype;       ///< Of a level.
  int64_t bits = 0;  ///< Of a level, if they are packed in bytes.
  Dims shape = {};   ///< Of the levels.
  /// For each axis, how many consecutive levels share a scale.
  Dims blocks = {};
  const ir::Value* scale = nullptr;  ///< Null for a bias that has only `layer_scales`.
  SpreadSource zero = {};
  /// Of a bias that is added to a layer's integer sums: the scales of that layer's input and
  /// weight, whose product its own scale must be.
  ir::Values layer_scales = {};
  /// Whether something reads the stored numbers as they are, so that they must not change.
  bool is_exposed = false;
};

/// All that is quantised behind some values of a graph.
class Quantization {
 public:
  Quantization(ir::Module& module, const ir::Values& roots);

  [[nodiscard]] bool empty() const { return dequantizers.empty(); }
  /// The grid that a constant scale belongs to.
  [[nodiscard]] const SharedGrid& grid_of(const ir::Value* scale) const;
  [[nodiscard]] std::span<const ir::Node* const> readers_of(const ir::Value* value) const;
  /// The weights and quantisers that some levels come from, as keys of the maps below.
  [[nodiscard]] std::span<const ir::Value* const> sources_of(const ir::Value* levels) const;

  /// Each after its operands, with the nodes of a loop or a branch before their owner.
  std::vector<const ir::Node*> nodes;
  /// By their levels. The quantiser of a stored float counts as a weight.
  std::unordered_map<const ir::Value*, QuantizedWeight> weights;
  std::unordered_map<const ir::Value*, QuantizeSite> quantizers;
  /// By their results.
  std::unordered_map<const ir::Value*, DequantizeSite> dequantizers;
  /// What lies between those, by its results.
  std::unordered_map<const ir::Value*, LevelMove> moves;

 private:
  struct Flow {
    ir::Values sources;
    ir::Values paddings;
  };
  /// A scale and a zero point by which levels are read.
  struct Reading {
    const ir::Value* source;
    const ir::Value* scale;
    const ir::Value* zero;
  };

  void find_sites();
  void follow(const ir::Value& value);
  bool trace(const DequantizeSite& site, size_t side);
  bool trace_bias(const DequantizeSite& site);
  [[nodiscard]] std::optional<QuantizedWeight> weight_read_by(const DequantizeSite& site,
                                                              size_t side) const;
  void tie_bias(const DequantizeSite& site);
  void find_exposed(const ir::Values& roots);
  void make_grids();

  std::unordered_map<const ir::Value*, std::vector<const ir::Node*>> readers_;
  std::unordered_map<const ir::Value*, Flow> flows_;
  std::vector<Reading> readings_;
  /// What the graph would still compute if it had floats in place of all traced levels.
  ir::ValueSet exposed_;
  std::vector<SharedGrid> grids_;
  std::unordered_map<const ir::Value*, size_t> grid_numbers_;
};

}  // namespace pullback::analysis
