#include "formats/onnx/export/any_opset.h"

#include "formats/onnx/tensors.h"
#include "graph/all_ops.h"

namespace pullback::onnx {
namespace {

using ir::Node;

/// Before this opset, arithmetic broadcast only when told to.
constexpr int64_t kOldestOpset = 7;

/// An op without attributes.
struct PlainForm {
  const ir::Op* op;
  std::string_view type;
  int64_t since = kOldestOpset;
};

constexpr PlainForm kPlainForms[] = {
    {&ops::kAdd, "Add"},         {&ops::kDivide, "Div"},        {&ops::kEnsureShape, "Identity"},
    {&ops::kExp, "Exp"},         {&ops::kIdentity, "Identity"}, {&ops::kLog, "Log"},
    {&ops::kMatmul, "MatMul"},   {&ops::kMaximum, "Max", 8},    {&ops::kMinimum, "Min", 8},
    {&ops::kMultiply, "Mul"},    {&ops::kNegative, "Neg"},      {&ops::kRelu, "Relu"},
    {&ops::kSigmoid, "Sigmoid"}, {&ops::kSqrt, "Sqrt"},         {&ops::kSubtract, "Sub"},
    {&ops::kTanh, "Tanh"},
};

/// Old opsets count axes only from the front.
Dims from_front(const Dims& axes, const ir::Value* of) {
  return of->type.shape ? normalize_axes(axes, of->type.shape->size()) : axes;
}

/// The second operand as axes of `of`, if it is known and lists any.
std::optional<Dims> known_axes(const Node& node, const ir::Value* of) {
  const std::optional<Dims> axes = ir::known_ints(ir::wrap(node.inputs[1]));
  if (!axes || axes->empty()) return std::nullopt;
  return from_front(*axes, of);
}

/// An op whose axes are an attribute in old opsets, and an operand in newer ones.
std::optional<Written> with_axes(const Node& node, Operator op, const ir::Value* of,
                                 bool as_operand) {
  const std::optional<Dims> axes = known_axes(node, of);
  if (!axes) return std::nullopt;
  if (as_operand) return Written{op, node.inputs};
  op.attributes = op.attributes.with("axes", *axes);
  return Written{op, {node.inputs[0]}};
}

std::optional<Written> with_axis(const Node& node, int64_t opset) {
  const ir::Value* x = node.inputs[0];
  const int64_t axis = from_front({node.attributes.integer("axis")}, x)[0];
  const auto as = [&](std::string_view type) {
    return Written{{type, {{"axis", axis}}}, node.inputs};
  };
  if (node.is(ops::kConcatenate)) return as("Concat");
  if (node.is(ops::kTake)) {
    const DType indices = node.inputs[1]->type.dtype;
    if (indices != DType::kInt32 && indices != DType::kInt64) return std::nullopt;
    return as("Gather");
  }
  // Until opset 13, a softmax ran over all axes from this one on.
  if (opset < 13 && axis != from_front({-1}, x)[0]) return std::nullopt;
  return as(node.is(ops::kSoftmax) ? "Softmax" : "LogSoftmax");
}

}  // namespace

std::optional<Written> written_in_opset(const Node& node, int64_t opset) {
  const ir::Type& type = node.output()->type;
  const bool is_usual = type.dtype == DType::kFloat16 || type.dtype == DType::kFloat32 ||
                        type.dtype == DType::kFloat64;
  if (opset < kOldestOpset || type.kind != Kind::kArray || !is_usual || !node.after.empty())
    return std::nullopt;
  for (const PlainForm& form : kPlainForms) {
    if (node.op == form.op && opset >= form.since) return Written{{form.type}, node.inputs};
  }
  if (node.is(ops::kAstype))
    return Written{{"Cast", {{"to", to_data_type(type.dtype)}}}, node.inputs};
  if (node.is(ops::kConcatenate, ops::kTake, ops::kSoftmax, ops::kLogSoftmax))
    return with_axis(node, opset);
  if (node.is(ops::kExpandDims)) return with_axes(node, {"Unsqueeze"}, node.output(), opset >= 13);
  if (node.is(ops::kSum, ops::kMean)) {
    const bool sums = node.is(ops::kSum);
    const Operator op{sums ? "ReduceSum" : "ReduceMean",
                      {{"keepdims", node.attributes.integer("keepdims")}}};
    return with_axes(node, op, node.inputs[0], opset >= (sums ? 13 : 18));
  }
  if (node.is(ops::kReshape)) {
    // In ONNX, a length of 0 stands for that of the operand's axis.
    const std::optional<Dims> shape = ir::known_ints(ir::wrap(node.inputs[1]));
    if (shape && !shape->contains(0)) return Written{{"Reshape"}, node.inputs};
  }
  if (!node.is(ops::kTranspose)) return std::nullopt;
  const std::optional<Dims> order = known_axes(node, node.output());
  if (!order) return std::nullopt;
  return Written{{"Transpose", {{"perm", *order}}}, {node.inputs[0]}};
}

}  // namespace pullback::onnx
