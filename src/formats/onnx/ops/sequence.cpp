// Sequences and optionals.
#include "formats/onnx/ops/shared.h"
#include "graph/all_ops.h"
#include "ops/containers.h"
#include "ops/list.h"

namespace pullback::onnx {
namespace {

Tensor position(const OnnxNode& node, size_t i) {
  return node.has_input(i) ? node.scalar_input(i) : Tensor();
}

OpOutputs SequenceEmpty(const OnnxNode& node) {
  return ops::list_new(scalar(0, DType::kInt64), node.dtype("dtype", DType::kFloat32));
}

OpOutputs SequenceConstruct(const OnnxNode& node) {
  Tensor list = ops::list_new(scalar(0, DType::kInt64), node.input().dtype());
  for (const Tensor& element : node.inputs()) list = ops::list_insert(list, element);
  return list;
}

OpOutputs SequenceAt(const OnnxNode& node) {
  return ops::list_read(node.input(),
                        ops::wrap_index(node.scalar_input(1), ops::list_size(node.input())));
}

OpOutputs SequenceInsert(const OnnxNode& node) {
  return ops::list_insert(node.input(), node.input(1), position(node, 2));
}

OpOutputs SequenceErase(const OnnxNode& node) {
  return ops::list_erase(node.input(), position(node, 1));
}

OpOutputs SplitToSequence(const OnnxNode& node) {
  const Tensor x = node.input();
  const int64_t axis = node.integer("axis", 0);
  if (!node.flag("keepdims", true) && !node.has_input(1))
    return ops::list_unstack(moveaxis(x, axis, 0));
  const Tensor given =
      node.has_input(1) ? astype(node.input(1), DType::kInt64) : scalar(1, DType::kInt64);
  // One number is the length of every piece but the last.
  const Tensor lengths =
      ops::once_ranked({given, size_of(x, axis)}, DType::kInt64, [](const Tensors& in) {
        return in[0].rank() != 0 ? in[0] : minimum(in[1] - arange(0, in[1], in[0]), in[0]);
      });
  return ops::list_split(x, lengths, axis);
}

OpOutputs ConcatFromSequence(const OnnxNode& node) {
  const int64_t axis = node.integer("axis");
  if (!node.flag("new_axis")) return ops::list_concatenate(node.input(), axis).values;
  return moveaxis(ops::list_stack(node.input()), 0, axis);
}

OpOutputs Optional(const OnnxNode& node) {
  node.ignore("type");
  return node.has_input(0) ? node.input() : Tensor::none();
}

OpOutputs OptionalHasElement(const OnnxNode& node) {
  return ops::optional_has(node.has_input(0) ? node.input() : Tensor::none());
}

}  // namespace

void add_sequence_importers(Importers& table) {
  table.add(kDefaultDomain,
            {
                {"ConcatFromSequence", ConcatFromSequence, &ops::kListConcatenate},
                {"Optional", Optional},
                {"OptionalGetElement", unary<ops::optional_get>, &ops::kOptionalGet},
                {"OptionalHasElement", OptionalHasElement, &ops::kOptionalHas},
                {"SequenceAt", SequenceAt, &ops::kListRead},
                {"SequenceConstruct", SequenceConstruct},
                {"SequenceEmpty", SequenceEmpty, &ops::kListNew},
                {"SequenceErase", SequenceErase, &ops::kListErase},
                {"SequenceInsert", SequenceInsert, &ops::kListInsert},
                {"SequenceLength", unary<ops::list_size>, &ops::kListSize},
                {"SplitToSequence", SplitToSequence, &ops::kListSplit},
            });
}

}  // namespace pullback::onnx
