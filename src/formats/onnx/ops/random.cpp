// Random numbers and dropout.
#include "pullback/ops/random.h"

#include <bit>

#include "formats/onnx/ops/shared.h"
#include "graph/module.h"
#include "pullback/control.h"

namespace pullback::onnx {
namespace {

random::Generator generator_of(const OnnxNode& node) {
  std::optional<std::uint64_t> seed;
  if (node.has("seed")) {
    seed = node.op() == "Dropout" ? node.integer("seed")
                                  : std::bit_cast<std::uint64_t>(node.number("seed"));
  }
  return random::Generator(ir::wrap(node.module().shared_from_this()), seed);
}

/// The shape and the dtype of a draw: those of the input, if there is one.
Tensor drawn_shape(const OnnxNode& node) {
  return node.has_input(0) ? shape_of(node.input()) : node.tensor("shape");
}

DType drawn_dtype(const OnnxNode& node) {
  return node.dtype("dtype", node.has_input(0) ? node.input().dtype() : DType::kFloat32);
}

OpOutputs RandomNormal(const OnnxNode& node) {
  return random::normal(generator_of(node), drawn_shape(node), node.number("mean", 0),
                        node.number("scale", 1), drawn_dtype(node));
}

OpOutputs RandomUniform(const OnnxNode& node) {
  return random::uniform(generator_of(node), drawn_shape(node), node.number("low", 0),
                         node.number("high", 1), drawn_dtype(node));
}

OpOutputs Bernoulli(const OnnxNode& node) {
  return random::bernoulli(generator_of(node), drawn_shape(node), node.input(), drawn_dtype(node));
}

OpOutputs Multinomial(const OnnxNode& node) {
  const Tensor classes =
      random::categorical(generator_of(node), node.input(), node.count("sample_size", 1, 0));
  return astype(classes, node.dtype("dtype", DType::kInt32));
}

/// Before opset 12 the runtime chose whether it was training, and the graph runs as exported.
OpOutputs Dropout(const OnnxNode& node) {
  const Tensor x = node.input();
  const random::Generator generator = generator_of(node);
  node.ignore("is_test");
  node.ignore("ratio");
  const Tensor rate =
      scalar(node.has_input(1) ? Operand(node.input(1)) : Operand(0.5), compute_type(x.dtype()));
  const auto keep_all = [&] {
    return Tensors{x, ones(shape_of(x), node.opset() < 10 ? x.dtype() : DType::kBool)};
  };
  if (!node.has_input(2)) return keep_all();
  const auto drop = [&] {
    const Tensor kept = random::bernoulli(generator, shape_of(x), 1 - rate);
    return Tensors{where(kept, x * astype(1 / (1 - rate), x.dtype()), 0), kept};
  };
  return cond(node.input(2), drop, keep_all);
}

}  // namespace

void add_random_importers(Importers& table) {
  table.add(kDefaultDomain, {
                                {"Bernoulli", Bernoulli},
                                {"Dropout", Dropout},
                                {"Multinomial", Multinomial},
                                {"RandomNormal", RandomNormal},
                                {"RandomNormalLike", RandomNormal},
                                {"RandomUniform", RandomUniform},
                                {"RandomUniformLike", RandomUniform},
                            });
}

}  // namespace pullback::onnx
