// The fused layers and norms that ONNX Runtime's optimisers write.
#include "formats/onnx/ops/shared.h"
#include "graph/all_ops.h"
#include "pullback/ops/linalg.h"

namespace pullback::onnx {
namespace {

OpOutputs FusedConv(const OnnxNode& node) {
  const Tensor y = plus(convolve(node, node.input(0), node.input(1), node.optional_input(2)),
                        node.optional_input(3));
  const std::vector<float> parameters = node.numbers("activation_params");
  if (!node.has("activation")) return y;
  NamedActivation activation = find_activation(node.text("activation"));
  if (!parameters.empty()) activation.alpha = parameters[0];
  if (parameters.size() > 1) activation.beta = parameters[1];
  return activation(y);
}

OpOutputs FusedGemm(const OnnxNode& node) {
  NamedActivation activation = find_activation(node.text("activation"));
  activation.alpha = node.number("activation_alpha", activation.alpha);
  activation.beta = node.number(activation.name == "Selu" ? "activation_gamma" : "activation_beta",
                                activation.beta);
  node.ignore("activation_beta");
  node.ignore("activation_gamma");
  return activation(gemm(node));
}

OpOutputs FusedMatMul(const OnnxNode& node) {
  const auto operand = [&](size_t i, std::string_view moved, std::string_view transposed) {
    const Tensor x = node.flag(moved) ? moveaxis(node.input(i), 0, -2) : node.input(i);
    return node.flag(transposed) && !(x.has_rank() && x.rank() == 1) ? swapaxes(x, -1, -2) : x;
  };
  return scaled(matmul(operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB")),
                node.number("alpha", 1));
}

template <Tensor (*kFunction)(const Tensor&)>
OpOutputs with_bias(const OnnxNode& node) {
  return kFunction(plus(node.input(), node.optional_input(1)));
}

OpOutputs QuickGelu(const OnnxNode& node) {
  return node.input() * sigmoid(scaled(node.input(), node.number("alpha", 1.702F)));
}

double epsilon_of(const OnnxNode& node) { return node.number("epsilon", 1e-12F); }

OpOutputs SkipLayerNormalization(const OnnxNode& node) {
  const Tensor x = plus(node.input(0), node.optional_input(4)) + node.input(1);
  return {layer_norm(x, node.input(2), node.optional_input(3), epsilon_of(node)),
          mean(widened(x), -1, true), rsqrt(var(widened(x), -1, true) + epsilon_of(node)), x};
}

OpOutputs SkipSimplifiedLayerNormalization(const OnnxNode& node) {
  const Tensor x = plus(node.input(0), node.optional_input(3)) + node.input(1);
  const Tensor factor = rsqrt(mean(square(widened(x)), -1, true) + epsilon_of(node));
  return {astype(widened(x) * factor, x.dtype()) * node.input(2), zeros_like(factor), factor, x};
}

OpOutputs EmbedLayerNormalization(const OnnxNode& node) {
  const Tensor words = node.input(0);
  node.ignore("mask_index_type");
  const Tensor positions = node.has_input(8) ? node.input(8) : arange(0, size_of(words, 1));
  Tensor x = take(node.input(2), words) + take(node.input(3), positions);
  if (node.has_input(1) || node.has_input(4)) x = x + take(node.input(4), node.input(1));
  const Tensor lengths = node.has_input(7) ? sum(astype(equal(node.input(7), 1), DType::kInt32), 1)
                                           : zeros(size_of(words, 0), DType::kInt32);
  return {layer_norm(x, node.input(5), node.input(6), epsilon_of(node)), lengths, x};
}

OpOutputs CDist(const OnnxNode& node) {
  const Tensor differences = expand_dims(node.input(0), 1) - node.input(1);
  return node.choice("metric", {"sqeuclidean", "euclidean"}) == 0 ? sum(square(differences), 2)
                                                                  : linalg::norm(differences, 2, 2);
}

}  // namespace

void add_microsoft_fused_importers(Importers& table) {
  table.add(kMicrosoftDomain,
            {
                {"BiasGelu", with_bias<gelu>},
                {"CDist", CDist},
                {"EmbedLayerNormalization", EmbedLayerNormalization},
                {"FastGelu", with_bias<gelu_tanh>},
                {"FusedConv", FusedConv},
                {"FusedGemm", FusedGemm},
                {"FusedMatMul", FusedMatMul},
                {"Gelu", unary<gelu>, &ops::kGelu},
                {"QuickGelu", QuickGelu},
                {"SkipLayerNormalization", SkipLayerNormalization},
                {"SkipSimplifiedLayerNormalization", SkipSimplifiedLayerNormalization},
                {"TransposeMatMul", FusedMatMul},
            });
}

}  // namespace pullback::onnx
