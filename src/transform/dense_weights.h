#pragma once

#include <map>
#include <vector>

#include "graph/module.h"
#include "pullback/graph.h"

namespace pullback::transform {

/// A stored weight as the matrix that dense layers multiply by.
struct DenseWeight {
  Dims shape;
  /// With its axes in this order, the weight reshapes to [rows, columns].
  Dims order;
  int64_t rows = 0;
  int64_t columns = 0;
  /// The products that read it, if each has just that matrix on its right, in any float dtype.
  std::vector<const ir::Node*> layers;
};

/// Those of `weights` that the graph's outputs read only through matrix products. On its way there,
/// a weight may be cast, rearranged, scaled, cut up or joined with others.
std::map<const ir::Value*, DenseWeight> dense_weights(ir::Module& module,
                                                      const ir::ValueSet& weights);

/// Whether LoRA of this rank would adapt any of `weights`.
bool has_lora_layers(const Graph& graph, const Tensors& weights, int64_t rank);

}  // namespace pullback::transform
