// What TensorFlow's own gradients of arithmetic add to a graph that was saved with its training
// step.
#include "formats/tensorflow/node.h"

namespace pullback::tensorflow {
namespace {

TfOutputs ReluGrad(const TfNode& node) { return where(node.input(1) > 0, node.input(0), 0); }
TfOutputs SigmoidGrad(const TfNode& node) {
  return node.input(1) * node.input() * (1 - node.input());
}
TfOutputs TanhGrad(const TfNode& node) { return node.input(1) * (1 - square(node.input())); }
TfOutputs SqrtGrad(const TfNode& node) { return node.input(1) / (2 * node.input()); }
TfOutputs RsqrtGrad(const TfNode& node) { return node.input(1) * power(node.input(), 3) / -2; }
TfOutputs ReciprocalGrad(const TfNode& node) { return -node.input(1) * square(node.input()); }
TfOutputs SoftplusGrad(const TfNode& node) { return node.input() * sigmoid(node.input(1)); }
TfOutputs SoftsignGrad(const TfNode& node) { return node.input() / square(1 + abs(node.input(1))); }
TfOutputs EluGrad(const TfNode& node) { return node.input() * minimum(node.input(1) + 1, 1); }

TfOutputs Relu6Grad(const TfNode& node) {
  return where((node.input(1) > 0) & (node.input(1) < 6), node.input(), 0);
}

TfOutputs LeakyReluGrad(const TfNode& node) {
  return where(node.input(1) > 0, node.input(), node.input() * node.number("alpha", 0.2));
}

TfOutputs BiasAddGrad(const TfNode& node) {
  const bool channels_first = node.choice("data_format", {"NHWC", "NCHW"}) == 1;
  const Tensor x = channels_first ? moveaxis(node.input(), 1, -1) : node.input();
  return sum(x, arange(0, rank_of(x) - 1));
}

/// For each of two shapes, the axes of their broadcast along which it has the length 1.
TfOutputs BroadcastGradientArgs(const TfNode& node) {
  const Tensor units = ones_like(broadcast_shapes(node.input(0), node.input(1)));
  const Tensor a = broadcast_shapes(node.input(0), units);
  const Tensor b = broadcast_shapes(node.input(1), units);
  const Tensor differ =
      any(not_equal(a, b)) | not_equal(size_of(node.input(0)), size_of(node.input(1)));
  const auto axes = [&](const Tensor& shape) {
    return astype(ravel(argwhere(equal(shape, 1) & differ)), node.input().dtype());
  };
  return {axes(a), axes(b)};
}

}  // namespace

void add_gradients_importers(Importers& table) {
  table.add({
      {"ReluGrad", ReluGrad},
      {"SigmoidGrad", SigmoidGrad},
      {"TanhGrad", TanhGrad},
      {"SqrtGrad", SqrtGrad},
      {"RsqrtGrad", RsqrtGrad},
      {"ReciprocalGrad", ReciprocalGrad},
      {"SoftplusGrad", SoftplusGrad},
      {"SoftsignGrad", SoftsignGrad},
      {"EluGrad", EluGrad},
      {"Relu6Grad", Relu6Grad},
      {"LeakyReluGrad", LeakyReluGrad},
      {"BiasAddGrad", BiasAddGrad},
      {"BroadcastGradientArgs", BroadcastGradientArgs, nullptr, "r0 r1"},
  });
}

}  // namespace pullback::tensorflow
