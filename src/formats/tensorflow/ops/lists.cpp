// TensorList, which is a value as our lists are.
#include <algorithm>

#include "formats/tensorflow/node.h"
#include "graph/all_ops.h"
#include "ops/list.h"

namespace pullback::tensorflow {
namespace {

using namespace ops;

/// An element shape operand, which is the scalar -1 for an unknown rank. Then it is undefined.
Tensor shape_input(const TfNode& node, size_t i) {
  node.ignore({"shape_type", "element_dtype"});
  const Tensor shape = node.input(i);
  return shape.has_rank() && shape.rank() == 1 ? node.indices(i) : Tensor();
}

ListOptions list_options(const TfNode& node, size_t shape_index) {
  ListOptions options{.growing = false};
  const Tensor shape = shape_input(node, shape_index);
  if (shape.defined()) options.element_shape = ir::value_of(shape)->content;
  if (options.element_shape) {
    for (int64_t& length : *options.element_shape) length = std::max(length, kUnknown);
  }
  return options;
}

Tensor list_input(const TfNode& node) {
  node.ignore({"element_dtype"});
  return node.input();
}

TfOutputs TensorListReserve(const TfNode& node) {
  return list_new(node.input(1), node.dtype("element_dtype"), list_options(node, 0));
}

/// Input 1 limits the number of elements, which only a compiler needs.
TfOutputs EmptyTensorList(const TfNode& node) {
  return list_new(node.literal(0, DType::kInt64), node.dtype("element_dtype"),
                  list_options(node, 0));
}

TfOutputs TensorListFromTensor(const TfNode& node) {
  return list_unstack(node.input(), list_options(node, 1));
}

TfOutputs TensorListSplit(const TfNode& node) {
  return list_split(node.input(), node.indices(2), 0, list_options(node, 1));
}

TfOutputs TensorListLength(const TfNode& node) {
  return astype(list_size(node.input()), DType::kInt32);
}

TfOutputs TensorListGetItem(const TfNode& node) {
  return list_read(list_input(node), node.input(1, 0), shape_input(node, 2));
}

TfOutputs TensorListGather(const TfNode& node) {
  return list_read(list_input(node), node.input(1, 1), shape_input(node, 2));
}

TfOutputs TensorListStack(const TfNode& node) {
  const Tensor stacked = list_stack(list_input(node), shape_input(node, 1));
  const int64_t count = node.integer("num_elements", kUnknown);
  if (count < 0 || !stacked.has_rank()) return stacked;
  return ensure_shape(stacked, join({count}, Dims(stacked.rank() - 1, kUnknown)));
}

/// The list, long enough for these indices.
Tensor with_room(const Tensor& list, const Tensor& indices) {
  return list_resize(list, maximum(list_size(list), maximum(max(indices), -1) + 1));
}

TfOutputs TensorListSetItem(const TfNode& node) {
  Tensor list = list_input(node);
  if (node.flag("resize_if_index_out_of_bounds")) list = with_room(list, node.indices(1));
  return list_write(list, node.input(1, 0), node.input(2));
}

TfOutputs TensorListScatter(const TfNode& node) {
  const Tensor size =
      node.input_count() > 3 ? maximum(node.input(3), 0) : node.literal(0, DType::kInt64);
  const Tensor empty = list_new(size, node.input().dtype(), list_options(node, 2));
  return list_write(with_room(empty, node.indices(1)), node.input(1, 1), node.input());
}

TfOutputs TensorListScatterIntoExistingList(const TfNode& node) {
  return list_write(with_room(list_input(node), node.indices(2)), node.input(2, 1), node.input(1));
}

TfOutputs TensorListConcat(const TfNode& node) {
  Tensor shape =
      node.input_count() > 1 ? shape_input(node, 1) : node.shape_operand("element_shape");
  const Concatenation joined = list_concatenate(list_input(node), 0, shape);
  return {joined.values, joined.lengths};
}

TfOutputs TensorListPushBack(const TfNode& node) {
  return list_insert(list_input(node), node.input(1));
}

TfOutputs TensorListPopBack(const TfNode& node) {
  const Tensor list = list_input(node);
  return {list_erase(list), list_read(list, list_size(list) - 1, shape_input(node, 1))};
}

TfOutputs TensorListResize(const TfNode& node) {
  return list_resize(node.input(), node.indices(1));
}

}  // namespace

void add_lists_importers(Importers& table) {
  table.add({
      {"TensorListReserve", TensorListReserve, &ops::kListNew},
      {"EmptyTensorList", EmptyTensorList},
      {"TensorListFromTensor", TensorListFromTensor},
      {"TensorListSplit", TensorListSplit},
      {"TensorListLength", TensorListLength, &ops::kListSize},
      {"TensorListGetItem", TensorListGetItem, &ops::kListRead},
      {"TensorListGather", TensorListGather},
      {"TensorListStack", TensorListStack},
      {"TensorListSetItem", TensorListSetItem, &ops::kListWrite},
      {"TensorListScatter", TensorListScatter},
      {"TensorListScatterV2", TensorListScatter},
      {"TensorListScatterIntoExistingList", TensorListScatterIntoExistingList},
      {"TensorListConcat", TensorListConcat, nullptr, "tensor lengths"},
      {"TensorListConcatV2", TensorListConcat, nullptr, "tensor lengths"},
      {"TensorListPushBack", TensorListPushBack},
      {"TensorListPopBack", TensorListPopBack, nullptr, "output_handle tensor"},
      {"TensorListResize", TensorListResize},
  });
}

}  // namespace pullback::tensorflow
