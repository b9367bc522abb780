// Random numbers and dropout.
#include "pullback/ops/random.h"
#include "ops/dropout.h"

#include <bit>

#include "formats/onnx/ops/shared.h"
#include "graph/all_ops.h"
#include "graph/builder.h"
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

/// The ratio of a Dropout, unless the graph computes it.
std::optional<double> stored_ratio(const OnnxNode& node) {
  if (!node.has_input(1)) return node.number("ratio", 0.5);
  const Tensor ratio = node.input(1);
  const ir::Slot* slot = ratio.has_data() ? nullptr : ir::slot_of(ir::value_of(ratio));
  if (slot == nullptr || ratio.size() != 1) return std::nullopt;
  return node.module().read(*slot).item();
}

/// Before opset 12 the runtime chose whether it was training, and the graph runs as exported. The
/// ratio stays in the graph, for a trainer that switches the dropout on.
OpOutputs Dropout(const OnnxNode& node) {
  const Tensor x = node.input();
  const random::Generator generator = generator_of(node);
  node.ignore("is_test");
  const std::optional<double> ratio = stored_ratio(node);
  const auto all_kept = [&] {
    return ones(shape_of(x), node.opset() < 10 ? x.dtype() : DType::kBool);
  };
  if (!node.has_input(2) && !is_float(x.dtype())) return Tensors{x, all_kept()};
  if (!node.has_input(2) && ratio) return Tensors{ops::idle_dropout(x, *ratio), all_kept()};
  const Tensor rate =
      scalar(node.has_input(1) ? Operand(node.input(1)) : Operand(*ratio), compute_type(x.dtype()));
  const auto drop = [&] {
    const Tensor kept = random::bernoulli(generator, shape_of(x), 1 - rate);
    return Tensors{where(kept, x * astype(1 / (1 - rate), x.dtype()), 0), kept};
  };
  const Tensor is_training = node.has_input(2)
                                 ? node.input(2)
                                 : ir::literal(node.module(), Array::scalar(0, DType::kBool));
  return cond(is_training, drop, [&] { return Tensors{x, all_kept()}; });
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
