#include "ops/fused.h"

#include "ops/rules.h"
#include "ops/window.h"

namespace pullback::ops {
namespace {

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

OpSpec layer_of(std::string_view name, std::vector<ir::AttributeSpec> attributes) {
  attributes.insert(attributes.end(), {{"bias", kInt},
                                       {"addend", kInt},
                                       {"gate", kInt},
                                       {"low", kFloat},
                                       {"high", kFloat},
                                       {"activation", kString}});
  return {.name = name,
          .attributes = std::move(attributes),
          .flags = kLowered,
          .infer = [](const Inference& in) {
            return ir::op_named(in.op.name.substr(0, in.op.name.rfind('_'))).infer(in);
          }};
}

const Op kMatmulLayer(layer_of("matmul_layer", {}));
const Op kConvLayer(layer_of("conv_layer", window_specs({"groups", kInt})));
const Op kConvTransposeLayer(layer_of("conv_transpose_layer", window_specs({"groups", kInt})));

const Op kSeparable({.name = "separable_layers",
                     .attributes = {{"layers", kObject}},
                     .flags = kLowered,
                     .infer = [](const Inference& in) -> Types {
                       return {{DType::kFloat32, in.attributes.object<Separable>("layers").shape}};
                     }});

const Op kPackMatrix({.name = "pack_matrix", .flags = kLowered, .infer = first_type});

const Op kPackFilter({.name = "pack_filter",
                      .attributes = {{"groups", kInt}},
                      .flags = kLowered,
                      .infer = first_type});

const Op kPackBytes({.name = "pack_bytes", .flags = kLowered, .infer = first_type});

const Op kMatmulBytes({.name = "matmul_bytes",
                       .flags = kLowered,
                       .infer = [](const Inference& in) -> Types {
                         Dims shape = *in.shape(0);
                         shape.back() = in.shape(1)->back();
                         return {{DType::kInt32, shape}};
                       }});

const Op kPackRecurrent({.name = "pack_recurrent", .flags = kLowered, .infer = first_type});

}  // namespace

Tensors run_chain(const Tensors& inputs, std::shared_ptr<Chain> chain) {
  return kChain.apply(inputs, {{"chain", std::move(chain)}});
}

Tensor layer(const Op& op, Tensors inputs, const Attributes& attributes, const Epilogue& epilogue) {
  if (epilogue.bias.defined()) inputs.push_back(epilogue.bias);
  if (epilogue.addend.defined()) inputs.push_back(epilogue.addend);
  if (epilogue.gate.defined()) inputs.push_back(epilogue.gate);
  return ir::op_named(std::string(op.name) + "_layer")(
      inputs, attributes.with("bias", epilogue.bias.defined())
                  .with("addend", epilogue.addend.defined())
                  .with("gate", epilogue.gate.defined())
                  .with("low", epilogue.low)
                  .with("high", epilogue.high)
                  .with("activation", epilogue.activation));
}

Tensor run_separable(const Tensors& inputs, std::shared_ptr<Separable> layers) {
  return kSeparable(inputs, {{"layers", std::move(layers)}});
}

Tensor pack_matrix(const Tensor& matrix) { return kPackMatrix({matrix}); }

Tensor pack_filter(const Tensor& filter, int64_t groups) {
  return kPackFilter({filter}, {{"groups", groups}});
}

Tensor pack_bytes(const Tensor& matrix) { return kPackBytes({matrix}); }

Tensor matmul_bytes(const Tensor& a, const Tensor& packed, const Tensor& a_zero,
                    const Tensor& b_zero) {
  return kMatmulBytes({a, packed, a_zero, b_zero});
}

Tensor pack_recurrent(const Tensor& weight) { return kPackRecurrent({weight}); }

}  // namespace pullback::ops
