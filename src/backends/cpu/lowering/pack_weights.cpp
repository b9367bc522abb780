// Frozen weights that no float product reads: those of recurrences, of quantised products and of
// embeddings.
#include "backends/cpu/lowering/ops.h"
#include "backends/cpu/lowering/passes.h"
#include "graph/all_ops.h"
#include "graph/builder.h"
#include "ops/rules.h"
#include "passes/match.h"

namespace pullback::passes {
namespace {

using ir::Node;

bool is_frozen_recurrence(const Node& node) {
  return node.is(ops::kLstm, ops::kGru) && node.inputs[1]->node->fixed &&
         node.inputs[1]->type.dtype == DType::kFloat32;
}

/// An operand of a product that is astype(bytes) - zero, where the zero point may be missing.
struct Centered {
  /// `summed` is the axis of the product's sum, counted from the end.
  Centered(Match operand, size_t summed)
      : bytes((operand.as(ops::kSubtract) ? operand[0] : operand).as(ops::kAstype)[0]),
        zero(operand.as(ops::kSubtract)[1]) {
    const auto is_byte = [](DType dtype) {
      return dtype == DType::kUInt8 || dtype == DType::kInt8;
    };
    const auto is_constant_along_sum = [&](const Dims& shape) {
      return shape.size() < summed || shape[shape.size() - summed] == 1;
    };
    fits = bytes && is_byte(bytes->type.dtype) && bytes->type.shape &&
           (!zero || (broadcasts_to(zero.value(), operand[0].value()) && zero->type.is_static() &&
                      is_constant_along_sum(*zero->type.shape)));
  }

  Match bytes;
  Match zero;
  bool fits;
};

bool is_quantised_product(const Node& node) {
  if (!node.is(ops::kMatmul) || node.output()->type.dtype != DType::kInt32) return false;
  const Centered weight(node.inputs[1], 2);
  return Centered(node.inputs[0], 1).fits && weight.fits && weight.bytes->node->fixed &&
         weight.bytes->type.is_static() && weight.bytes->type.shape->size() == 2;
}

Tensor packed_once(Tensor (*pack)(const Tensor&), const Tensor& weight) {
  const ir::Scope scope(ir::module_of(weight)->root());
  return pack(weight);
}

Tensor quantised_product(ir::Rewriter& copies, const Node& node) {
  const Centered left(node.inputs[0], 1);
  const Centered right(node.inputs[1], 2);
  const auto zero_of = [&](const Centered& side) {
    return side.zero ? copies[side.zero.value()] : scalar(0, DType::kInt32);
  };
  return ops::matmul_int8(copies[left.bytes.value()],
                          packed_once(ops::pack_int8, copies[right.bytes.value()]), zero_of(left),
                          zero_of(right));
}

/// A run reads few rows of a large table. If it stays in its file, the others take no memory.
bool is_lookup(const Node& node) {
  constexpr int64_t kLeast = 1 << 20;
  if (!node.is(ops::kTake) || node.attributes.integer("axis") != 0) return false;
  const Match table = Match(node.inputs[0]).as(ops::kStored);
  return table && table->node->fixed && table->type.is_static() && table->type.shape->size() == 2 &&
         is_float(table->type.dtype) && product(*table->type.shape) >= kLeast &&
         node.inputs[1]->type.shape;
}

Tensor lookup(const Tensor& table, const Tensor& indices) {
  return ops::take_rows(packed_once(ops::pack_table, table),
                        ops::wrap_index(indices, scalar(table.dim(0), DType::kInt64)));
}

bool packs(const Node& node) {
  return !node.fixed &&
         (is_frozen_recurrence(node) || is_quantised_product(node) || is_lookup(node));
}

}  // namespace

Program pack_weights(const Program& program) {
  if (!any_node(program, [](const Node& node) { return packs(node); })) return program;
  return rewrite(
      program,
      [](ir::Rewriter& copies, const Node& node, const Tensors& inputs) -> std::optional<Tensors> {
        if (!packs(node)) return std::nullopt;
        if (node.is(ops::kMatmul)) return Tensors{quantised_product(copies, node)};
        if (node.is(ops::kTake)) return Tensors{lookup(inputs[0], inputs[1])};
        Tensors operands = inputs;
        operands[1] = packed_once(ops::pack_recurrent, inputs[1]);
        return copies.copy_node(node, operands);
      });
}

}  // namespace pullback::passes
