#include "backends/cpu/lowering/ops.h"
#include "backends/cpu/lowering/passes.h"
#include "backends/cpu/lowering/small_weights.h"
#include "graph/all_ops.h"
#include "graph/builder.h"
#include "passes/fuse_epilogues.h"

namespace pullback::passes {

Program pack_products(const Program& program, bool rounds) {
  WeightPacker packer(rounds);
  const auto pack = [&](const ir::Node& node, const Tensor& weight) {
    if (weight.dtype() != DType::kFloat32 || node.is(ops::kConvTranspose)) return weight;
    if (node.is(ops::kMatmul)) {
      const Dims& shape = *node.output()->type.shape;
      return weight.rank() == 2 ? packer.pack(weight, product(shape.sub(0, shape.size() - 1)))
                                : weight;
    }
    const ir::Value* half = half_behind(ir::value_of(weight));
    return ops::pack_filter(half != nullptr ? wrap(half) : weight,
                            node.attributes.integer("groups"));
  };
  return fuse_epilogues(
      program, pack,
      [](const ir::Value* matrix) {
        return half_behind(matrix) != nullptr || int4_behind(matrix).has_value();
      },
      /*takes_slopes=*/true);
}

}  // namespace pullback::passes
