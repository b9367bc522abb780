#include "ops/epilogue.h"

#include "graph/all_ops.h"
#include "ops/rules.h"
#include "ops/window.h"

namespace pullback::ops {
namespace {

/// The attribute "activation" is an index into `all_ops`, or -1.
template <const Op& kProduct>
OpSpec layer_of(std::string_view name, std::vector<ir::AttributeSpec> attributes) {
  attributes.insert(attributes.end(), {{"bias", kInt},
                                       {"slopes", kInt},
                                       {"addend", kInt},
                                       {"gate", kInt},
                                       {"low", kFloat},
                                       {"high", kFloat},
                                       {"activation", kInt}});
  return {.name = name,
          .attributes = std::move(attributes),
          .flags = kLowered,
          .infer =
              [](const Inference& in) {
                Types types = kProduct.infer(in);
                if (!in.attributes.flag("addend")) return types;
                const size_t addend = in.size() - (in.attributes.flag("gate") ? 2 : 1);
                types[0].shape = ir::broadcast(*types[0].shape, *in.shape(addend));
                return types;
              },
          .multiply_adds = [](const RunShapes& s) { return kProduct.multiply_adds(s); }};
}

}  // namespace

const Op kMatmulLayer(layer_of<kMatmul>("matmul_layer", {}));
const Op kConvLayer(layer_of<kConv>("conv_layer", window_specs({"groups", kInt})));
const Op kConvTransposeLayer(layer_of<kConvTranspose>("conv_transpose_layer",
                                                      window_specs({"groups", kInt})));

Tensor layer(const Op& op, Tensors inputs, const Attributes& attributes,
             const EpilogueOperands& epilogue) {
  if (epilogue.bias.defined()) inputs.push_back(epilogue.bias);
  if (epilogue.slopes.defined()) inputs.push_back(epilogue.slopes);
  if (epilogue.addend.defined()) inputs.push_back(epilogue.addend);
  if (epilogue.gate.defined()) inputs.push_back(epilogue.gate);
  const Op& fused = op.is(kMatmul) ? kMatmulLayer : op.is(kConv) ? kConvLayer : kConvTransposeLayer;
  const int64_t activation =
      epilogue.activation != nullptr ? static_cast<int64_t>(epilogue.activation->index) : -1;
  return fused(inputs, attributes.with("bias", epilogue.bias.defined())
                           .with("slopes", epilogue.slopes.defined())
                           .with("addend", epilogue.addend.defined())
                           .with("gate", epilogue.gate.defined())
                           .with("low", epilogue.low)
                           .with("high", epilogue.high)
                           .with("activation", activation));
}

}  // namespace pullback::ops
