#pragma once

#include "graph/module.h"

namespace pullback::transform {

/// The two thin matrices that LoRA trains beside a weight.
struct LowRank {
  /// What they add to the product of `x` and the weight.
  [[nodiscard]] Tensor of(const Tensor& x, double scale) const;

  Tensor a;
  Tensor b;
};

/// Adds them to a graph, with a product of zero. `lengths` are the rows, the rank and the columns.
LowRank add_low_rank(ir::Module& module, const std::string& name, const Dims& lengths, DType dtype,
                     std::uint64_t seed, bool variable);

double lora_scale(int64_t rank, std::optional<double> alpha);
/// For checkpoints, whose thin matrices mean something else at another scale.
void record_lora_scale(ir::Module& module, double scale);

}  // namespace pullback::transform
