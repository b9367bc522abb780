#include "transform/low_rank.h"

#include <fmt/core.h>

#include <cmath>

#include "data/shuffle.h"
#include "pullback/ops/elementwise.h"
#include "pullback/ops/nn.h"
#include "transform/subgraph.h"

namespace pullback::transform {
namespace {

/// Uniform within 1 / sqrt(rows), as PyTorch starts a linear layer.
Array random_matrix(const Dims& shape, DType dtype, std::uint64_t seed) {
  const Array values = Array::empty(DType::kFloat64, shape);
  for (int64_t i = 0; i < values.size(); ++i) {
    const double unit = data::unit_interval(data::mix({seed, static_cast<std::uint64_t>(i)}));
    values.as<double>()[i] = (2 * unit - 1) / std::sqrt(shape[0]);
  }
  return clone(values, dtype);
}

}  // namespace

Tensor LowRank::of(const Tensor& x, double scale) const {
  return matmul(matmul(x, astype(a, x.dtype())) * scale, astype(b, x.dtype()));
}

LowRank add_low_rank(ir::Module& module, const std::string& name, const Dims& lengths, DType dtype,
                     std::uint64_t seed, bool variable) {
  return {
      add_weight(module, random_matrix(lengths.sub(0, 2), dtype, seed), name + ".lora_a", variable),
      add_weight(module, Array::zeros(dtype, lengths.sub(1)), name + ".lora_b", variable)};
}

double lora_scale(int64_t rank, std::optional<double> alpha) {
  return alpha ? *alpha / static_cast<double>(rank) : 2;
}

void record_lora_scale(ir::Module& module, double scale) {
  ir::set_metadata(module, "pullback.lora_scale", fmt::format("{}", scale));
}

}  // namespace pullback::transform
