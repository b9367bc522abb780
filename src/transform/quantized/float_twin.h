#pragma once

#include <memory>

#include "transform/low_rank.h"
#include "transform/quantized/activation_grid.h"
#include "transform/quantized/quantized_matrix.h"

namespace pullback::transform {

struct TwinOptions {
  enum Purpose : std::uint8_t {
    /// Weights are rounded as they will be written. An activation whose range will be fitted again
    /// is only clamped as that range says, so that a step costs what the float model's does.
    kTraining,
    /// Every activation is rounded and clipped as in the file.
    kGradient,
    /// For a look at its structure. It cannot run: a large master holds only its first rows.
    kSurvey,
  };

  Purpose purpose;
  ir::Values results;    ///< What a loss reads.
  ir::ValueSet trained;  ///< Stored floats and stored levels.
  /// With a rank, a quantised matrix among them gets LoRA, and other quantised weights are frozen.
  int64_t rank = 0;
  double lora_scale = 0;
  std::uint64_t seed = 0;
};

/// A copy of a quantised graph that computes in floats whatever follows from the trained weights,
/// with a float *master* for each of those. The rest stays as it is. Values keep their names, and
/// a master takes that of its levels.
struct FloatTwin {
  struct Adapted {
    const ir::Value* levels;
    QuantizedMatrix matrix;
    LowRank thin;
    Tensors inputs = {};  ///< Of its layers, as far as they can be fetched.
  };
  struct Watched {
    const ir::Value* levels;
    Tensor floats;
  };

  /// `quantization` covers the module's outputs and `options.results`.
  FloatTwin(ir::Module& source, const analysis::Quantization& quantization,
            const TwinOptions& options);

  std::shared_ptr<ir::Module> module;
  Tensors results;
  /// For each stored float of the source its copy, and for each trained weight its master.
  std::unordered_map<const ir::Value*, Tensor> stored;
  std::vector<Adapted> adapted;
  ActivationGrids grids;
  /// The quantisers among `grids` that it leaves out.
  std::vector<Watched> watched;
};

}  // namespace pullback::transform
