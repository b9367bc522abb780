#pragma once

#include "analysis/parameters.h"
#include "pullback/graph.h"

// The parameters of a graph, quantised ones included.
namespace pullback::transform {

struct StoredWeight : analysis::Weight {
  /// How many numbers it holds, which for packed levels is more than its bytes; or `kUnknown`.
  int64_t size;
  bool is_quantized = false;
  /// Whether it would be trainable if a gradient reached it.
  bool is_cut_off = false;
};

/// `analysis::classify_weights`, with the stored levels that stand for floats among them. These are
/// judged as they would be in the float model.
std::vector<StoredWeight> all_weights(ir::Module& module, const ir::Values& outputs);

/// A copy of `graph` in which each quantised parameter behind `output` is a float of the same name,
/// and in which gradients pass straight through quantisers. Nothing if it has no such parameter.
std::optional<Graph> with_float_parameters(const Graph& graph, const ir::Value* output);

}  // namespace pullback::transform
