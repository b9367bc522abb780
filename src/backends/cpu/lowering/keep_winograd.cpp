#include "backends/cpu/lowering/keep_winograd.h"

#include <algorithm>

#include "backends/cpu/dense/convolution.h"
#include "backends/cpu/dense/pairs.h"
#include "graph/all_ops.h"
#include "graph/builder.h"
#include "passes/match.h"

namespace pullback::passes {
namespace {

bool prefers_winograd(const ir::Node& node) {
  if (!node.is(ops::kConvLayer) || !node.inputs[1]->node->is(ops::kPackFilter)) return false;
  const ir::Type& weight = node.inputs[1]->type;
  const std::optional<Dims>& image = node.inputs[0]->type.shape;
  if (!image || !weight.is_static() || weight.shape->contains(0) || image->contains(0))
    return false;
  const Dims& filter = *weight.shape;
  if (filter.sub(2) != Dims{3, 3}) return false;
  // Networks halve the sides of their images as they double the channels.
  constexpr int64_t kSideTimesChannels = 56 * 64;
  const int64_t usual_side = std::max<int64_t>(1, kSideTimesChannels / filter[1]);
  const cpu::Convolution shape{
      std::max<int64_t>((*image)[0], 1), node.attributes.integer("groups"), filter[1], filter[0],
      ops::resolve_window(
          node.attributes,
          image->sub(2).contains(kUnknown) ? Dims(2, usual_side + 2) : image->sub(2),
          filter.sub(2))};
  return cpu::suits_winograd(shape, cpu::pair_speedup());
}

}  // namespace

Program keep_winograd(const Program& program) {
  if (!any_node(program, [](const ir::Node& node) { return prefers_winograd(node); }))
    return program;
  return rewrite(program,
                 [](ir::Rewriter& copies, const ir::Node& node,
                    const Tensors& inputs) -> std::optional<Tensors> {
                   if (!prefers_winograd(node)) return std::nullopt;
                   const ir::Node& pack = *node.inputs[1]->node;
                   Tensors operands = inputs;
                   {
                     const ir::Scope scope(ir::module_of(inputs[1])->root());
                     operands[1] = ops::kPackFilter({copies[pack.inputs[0]]},
                                                    pack.attributes.with("exact", true));
                   }
                   return copies.copy_node(node, operands);
                 });
}

}  // namespace pullback::passes
