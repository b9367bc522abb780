#include "ops/chain.h"

#include "graph/all_ops.h"
#include "ops/rules.h"

namespace pullback::ops {

const Op kChain({.name = "chain",
                 .attributes = {{"chain", kObject}},
                 .flags = kLowered,
                 .infer = [](const Inference& in) {
                   const auto& chain = in.attributes.object<Chain>("chain");
                   Types types;
                   for (const size_t output : chain.outputs) {
                     types.push_back({chain.instructions[output - chain.input_count].dtype,
                                      broadcast_shape(in)});
                   }
                   return types;
                 }});

}  // namespace pullback::ops
