// The processor has no arithmetic in float16 or bfloat16, so each op would convert its operands and
// its result. Here such ops become ops on f32, and a value is rounded only for a reader that needs
// it so. What is only moved, like a table of embeddings or a cache of keys, stays small.
#include <algorithm>
#include <unordered_set>

#include "backends/cpu/halves.h"
#include "backends/cpu/lowering/passes.h"
#include "graph/all_ops.h"
#include "graph/builder.h"
#include "ops/rules.h"
#include "passes/match.h"

namespace pullback::passes {
namespace {

using ir::Node;
using ir::Value;

bool is_half(const Value* value) {
  return value->type.kind == Kind::kArray && !value->type.optional &&
         cpu::is_half(value->type.dtype);
}

/// Whether the op's result follows its operands without jumps. The others, such as comparisons,
/// read rounded values, so that they decide as the file says.
bool is_arithmetic(const Node& node) {
  if (node.op->has(ir::kElementwise)) {
    return !node.is(ops::kAstype, ops::kFloor, ops::kCeil, ops::kRound, ops::kSign,
                    ops::kFloorDivide, ops::kTruncateDivide, ops::kRemainder, ops::kFmod);
  }
  return node.is(ops::kMatmul, ops::kConv, ops::kConvTranspose, ops::kConvWeightGrad,
                 ops::kAttention, ops::kAttentionBackward, ops::kLstm, ops::kLstmBackward,
                 ops::kGru, ops::kGruBackward, ops::kSoftmax, ops::kLogSoftmax,
                 ops::kSoftmaxBackward, ops::kStandardize, ops::kStandardizeBackward, ops::kRmsNorm,
                 ops::kRmsNormBackward, ops::kRope, ops::kLinearCrossEntropy,
                 ops::kLinearCrossEntropyBackward, ops::kSum, ops::kMean, ops::kSumToShape,
                 ops::kMax, ops::kMin, ops::kMaxPool, ops::kMaxSelect, ops::kMaxUnpool,
                 ops::kSumPool, ops::kSumUnpool, ops::kBlend);
}

bool moves_data(const Node& node) {
  return node.op->has(ir::kMovesData) || node.is(ops::kPad, ops::kEnsureShape, ops::kChecked);
}

/// Whether the cast only ends a normalisation with stored statistics, which a convolution can
/// absorb.
bool ends_batch_norm(Match cast) {
  const Match shifted = cast[0].as(ops::kAdd);
  const Match scaled = shifted[0].as(ops::kMultiply);
  const Match source = scaled[0].as(ops::kAstype)[0];
  return source && source->type.dtype == cast->type.dtype &&
         shifted->type.dtype == DType::kFloat32 && shifted[1]->node->fixed &&
         scaled[1]->node->fixed;
}

/// The operands of softmaxes. A large finite mask rounds the scores away, or overflows, and which
/// keys a wholly masked row attends to depends on that.
std::unordered_set<const Value*> masked_scores(const Program& program) {
  std::unordered_set<const Value*> scores;
  for (const Node* node : program->nodes()) {
    if (!node->is(ops::kSoftmax, ops::kLogSoftmax)) continue;
    const Match x = node->inputs[0];
    if (const Match sum = (x.as(ops::kAstype) ? x[0] : x).as(ops::kAdd)) scores.insert(sum.value());
  }
  return scores;
}

class HalfWidener {
 public:
  explicit HalfWidener(const Program& program) : rounded_(masked_scores(program)) {}

  std::optional<Tensors> operator()(ir::Rewriter& copies, const Node& node, const Tensors& inputs) {
    if (node.fixed || inputs.empty()) return std::nullopt;
    if (node.is(ops::kShapeOf) && is_computed(inputs[0]))
      return copies.copy_node(node, {wide(inputs[0])});
    if (node.is(ops::kAstype)) return cast(node, inputs[0]);
    if (node.outputs.empty() || !is_half(node.output()) ||
        !(is_arithmetic(node) || (moves_data(node) && moves_computed(inputs)))) {
      return std::nullopt;
    }
    Tensors operands = inputs;
    for (Tensor& operand : operands) {
      if (is_half(ir::value_of(operand))) operand = wide(operand);
    }
    Tensors results = copies.copy_node(node, operands);
    for (const Value& output : node.outputs) {
      if (is_half(&output)) results[output.index] = narrow(results[output.index], output);
    }
    return results;
  }

 private:
  /// A cast to half precision rounds, as its author may want.
  std::optional<Tensors> cast(const Node& node, const Tensor& x) {
    const Value& output = *node.output();
    if (is_half(&output) && ends_batch_norm(&output)) return Tensors{narrow(x, output)};
    if (output.type.dtype == DType::kFloat32 && is_half(node.inputs[0])) return Tensors{wide(x)};
    return std::nullopt;
  }

  [[nodiscard]] bool is_computed(const Tensor& x) const {
    return computed_.contains(ir::value_of(x));
  }

  /// Whether some operand exists in f32, and no other would be converted in each run.
  [[nodiscard]] bool moves_computed(const Tensors& inputs) const {
    return std::ranges::any_of(inputs, [&](const Tensor& x) { return is_computed(x); }) &&
           std::ranges::all_of(inputs, [&](const Tensor& x) {
             const Value* value = ir::value_of(x);
             return !is_half(value) || value->node->fixed || is_computed(x);
           });
  }

  /// The copy of `original`. Its cast does not run if every reader takes `result` instead.
  Tensor narrow(const Tensor& result, const Value& original) {
    Tensor half = astype(result, original.type.dtype);
    const bool rounds = rounded_.contains(&original);
    computed_.emplace(ir::value_of(half), rounds ? astype(half, DType::kFloat32) : result);
    return half;
  }

  Tensor wide(const Tensor& half) {
    const Value* value = ir::value_of(half);
    if (is_computed(half)) return computed_.at(value);
    Tensor& result = converted_[value];
    if (result.defined()) return result;
    // A value is converted once, where it is made. Patterns read the numbers of literals.
    const ir::Scope home(*value->node->region);
    const Array* array = literal_of(value);
    result = array != nullptr && array->size() == 1
                 ? literal(*ir::module_of(half), clone(*array, DType::kFloat32))
                 : astype(half, DType::kFloat32);
    return result;
  }

  std::unordered_set<const Value*> rounded_;  ///< Of the old program.
  /// For values of the new program: the f32 value that each is rounded from, or its own cast to
  /// f32.
  std::unordered_map<const Value*, Tensor> computed_;
  std::unordered_map<const Value*, Tensor> converted_;
};

}  // namespace

Program widen_halves(const Program& program) {
  const auto has_half = [](const Node& node) {
    return !node.fixed && !node.outputs.empty() && is_half(node.output());
  };
  return any_node(program, has_half) ? rewrite(program, HalfWidener(program)) : program;
}

}  // namespace pullback::passes
