#include "backends/gpu/lowering/lower_products.h"

#include <unordered_map>

#include "backends/gpu/conv.h"
#include "graph/all_ops.h"
#include "graph/builder.h"
#include "ops/rules.h"
#include "passes/fuse_epilogues.h"

namespace pullback::gpu {

passes::Program lower_products(const passes::Program& program) {
  // A convolution and its input's gradient share one copy.
  std::unordered_map<const ir::Value*, Tensor> filters;
  const auto arrange = [&](const ir::Node& product, const Tensor& weight) {
    const ir::Value* value = ir::value_of(weight);
    if (product.is(ops::kMatmul) || !value->type.is_static()) return weight;
    Tensor& arranged = filters[value];
    if (!arranged.defined()) {
      const Tensor order = Tensor::from(filter_order(*value->type.shape).to_vector());
      arranged = transpose(ops::kCopy({transpose(weight, order)}), ops::inverse_axes(order));
    }
    return arranged;
  };
  return passes::fuse_epilogues(program, arrange);
}

}  // namespace pullback::gpu
