// TensorArray, whose flow is our list and whose handle is never read, and TensorList.
#include <algorithm>

#include "formats/tensorflow/node.h"
#include "ops/list_edit.h"

namespace pullback::tensorflow {
namespace {

using namespace ops;

Tensor int32(const Tensor& x) { return astype(x, DType::kInt32); }

Tensor zero(const Node& node) {
  return ir::literal(node.module(), Array::scalar(0, DType::kInt64));
}

Outputs TensorArray(const Node& node) {
  // Reading an element twice is an error in TensorFlow, unless it is told to keep it.
  node.ignore({"clear_after_read", "tensor_array_name"});
  const ListOptions options{.element_shape = node.shape("element_shape"),
                            .growing = node.flag("dynamic_size"),
                            .write_once = true,
                            .uniform = node.flag("identical_element_shapes")};
  return {ir::token(node.module()), list_new(node.input(), node.dtype("dtype"), options)};
}

Tensor flow(const Node& node) {
  node.ignore({"dtype"});
  return node.input(node.input_count() - 1);
}

/// A shape attribute as an operand, which is undefined if the rank is unknown.
Tensor shape_attribute(const Node& node, std::string_view name, const Dims& before = {}) {
  const std::optional<Dims> shape = node.shape(name);
  return shape ? Tensor::from(join(before, *shape).to_vector()) : Tensor();
}

Outputs TensorArraySize(const Node& node) { return int32(list_size(flow(node))); }
Outputs TensorArrayRead(const Node& node) { return list_read(flow(node), node.input(1, 0)); }

Outputs TensorArrayGather(const Node& node) {
  return list_read(flow(node), node.input(1, 1), shape_attribute(node, "element_shape"));
}

Outputs TensorArrayPack(const Node& node) {
  return list_stack(flow(node), shape_attribute(node, "element_shape"));
}

Outputs TensorArrayWrite(const Node& node) {
  return list_write(flow(node), node.input(1, 0), node.input(2));
}

Outputs TensorArrayScatter(const Node& node) {
  return list_write(flow(node), node.input(1, 1), node.input(2));
}

Outputs TensorArrayUnpack(const Node& node) {
  return list_write(flow(node), arange(0, size_of(node.input(1), 0)), node.input(1));
}

Outputs TensorArrayConcat(const Node& node) {
  const Concatenation joined =
      list_concatenate(flow(node), 0, shape_attribute(node, "element_shape_except0", {kUnknown}));
  return {joined.values, joined.lengths};
}

/// The pieces are written one by one, so that the array keeps its own rules.
Outputs TensorArraySplit(const Node& node) {
  const Tensor pieces = list_split(node.input(1), node.indices(2));
  return scan_steps(list_size(pieces), {flow(node)}, {}, {},
                    [&](const Tensor& i, const Tensors& state) -> Tensors {
                      return {list_write(state[0], i, list_read(pieces, i))};
                    })[0];
}

/// The stacks on which TensorFlow's own loop gradients save values. With no pop, which we lack,
/// they have no effect, and a loop that was prepared for training still runs.
Outputs Stack(const Node& node) {
  node.ignore({"elem_type", "stack_name"});
  return ir::token(node.module());
}

Outputs StackPush(const Node& node) {
  node.ignore({"swap_memory"});
  return node.input(1);
}

Outputs Close(const Node& node) { return Outputs::effect(ir::token(node.module())); }

/// An element shape operand, which is the scalar -1 for an unknown rank. Then it is undefined.
Tensor shape_input(const Node& node, size_t i) {
  node.ignore({"shape_type", "element_dtype"});
  const Tensor shape = node.input(i);
  return shape.has_rank() && shape.rank() == 1 ? node.indices(i) : Tensor();
}

ListOptions list_options(const Node& node, size_t shape_index) {
  ListOptions options{.growing = false};
  const Tensor shape = shape_input(node, shape_index);
  if (shape.defined()) options.element_shape = ir::value_of(shape)->content;
  if (options.element_shape) {
    for (int64_t& length : *options.element_shape) length = std::max(length, kUnknown);
  }
  return options;
}

Tensor list_input(const Node& node) {
  node.ignore({"element_dtype"});
  return node.input();
}

Outputs TensorListReserve(const Node& node) {
  return list_new(node.input(1), node.dtype("element_dtype"), list_options(node, 0));
}

/// Input 1 limits the number of elements, which only a compiler needs.
Outputs EmptyTensorList(const Node& node) {
  return list_new(zero(node), node.dtype("element_dtype"), list_options(node, 0));
}

Outputs TensorListFromTensor(const Node& node) {
  return list_unstack(node.input(), list_options(node, 1));
}

Outputs TensorListSplit(const Node& node) {
  return list_split(node.input(), node.indices(2), 0, list_options(node, 1));
}

Outputs TensorListLength(const Node& node) { return int32(list_size(node.input())); }

Outputs TensorListGetItem(const Node& node) {
  return list_read(list_input(node), node.input(1, 0), shape_input(node, 2));
}

Outputs TensorListGather(const Node& node) {
  return list_read(list_input(node), node.input(1, 1), shape_input(node, 2));
}

Outputs TensorListStack(const Node& node) {
  const Tensor stacked = list_stack(list_input(node), shape_input(node, 1));
  const int64_t count = node.integer("num_elements", kUnknown);
  if (count < 0 || !stacked.has_rank()) return stacked;
  return ensure_shape(stacked, join({count}, Dims(stacked.rank() - 1, kUnknown)));
}

/// The list, long enough for these indices.
Tensor with_room(const Tensor& list, const Tensor& indices) {
  return list_resize(list, maximum(list_size(list), maximum(max(indices), -1) + 1));
}

Outputs TensorListSetItem(const Node& node) {
  Tensor list = list_input(node);
  if (node.flag("resize_if_index_out_of_bounds")) list = with_room(list, node.indices(1));
  return list_write(list, node.input(1, 0), node.input(2));
}

Outputs TensorListScatter(const Node& node) {
  const Tensor size = node.input_count() > 3 ? maximum(node.input(3), 0) : zero(node);
  const Tensor empty = list_new(size, node.input().dtype(), list_options(node, 2));
  return list_write(with_room(empty, node.indices(1)), node.input(1, 1), node.input());
}

Outputs TensorListScatterIntoExistingList(const Node& node) {
  return list_write(with_room(list_input(node), node.indices(2)), node.input(2, 1), node.input(1));
}

Outputs TensorListConcat(const Node& node) {
  Tensor shape =
      node.input_count() > 1 ? shape_input(node, 1) : shape_attribute(node, "element_shape");
  const Concatenation joined = list_concatenate(list_input(node), 0, shape);
  return {joined.values, joined.lengths};
}

Outputs TensorListPushBack(const Node& node) {
  return list_insert(list_input(node), node.input(1));
}

Outputs TensorListPopBack(const Node& node) {
  const Tensor list = list_input(node);
  return {list_erase(list), list_read(list, list_size(list) - 1, shape_input(node, 1))};
}

Outputs TensorListResize(const Node& node) { return list_resize(node.input(), node.indices(1)); }

const Importers kImporters({
    {"TensorArray", TensorArray, "list_new"},
    {"TensorArrayV2", TensorArray, "list_new"},
    {"TensorArrayV3", TensorArray, "list_new", "handle flow"},
    {"TensorArraySize", TensorArraySize, "list_size"},
    {"TensorArraySizeV2", TensorArraySize, "list_size"},
    {"TensorArraySizeV3", TensorArraySize, "list_size"},
    {"TensorArrayRead", TensorArrayRead, "list_read"},
    {"TensorArrayReadV2", TensorArrayRead, "list_read"},
    {"TensorArrayReadV3", TensorArrayRead, "list_read"},
    {"TensorArrayGather", TensorArrayGather},
    {"TensorArrayGatherV2", TensorArrayGather},
    {"TensorArrayGatherV3", TensorArrayGather},
    {"TensorArrayWrite", TensorArrayWrite, "list_write"},
    {"TensorArrayWriteV2", TensorArrayWrite, "list_write"},
    {"TensorArrayWriteV3", TensorArrayWrite, "list_write"},
    {"TensorArrayScatter", TensorArrayScatter},
    {"TensorArrayScatterV2", TensorArrayScatter},
    {"TensorArrayScatterV3", TensorArrayScatter},
    {"TensorArrayConcat", TensorArrayConcat, "", "value lengths"},
    {"TensorArrayConcatV2", TensorArrayConcat, "", "value lengths"},
    {"TensorArrayConcatV3", TensorArrayConcat, "", "value lengths"},
    {"TensorArraySplit", TensorArraySplit},
    {"TensorArraySplitV2", TensorArraySplit},
    {"TensorArraySplitV3", TensorArraySplit},
    {"TensorArrayClose", Close},
    {"TensorArrayCloseV2", Close},
    {"TensorArrayCloseV3", Close},
    {"TensorArrayPack", TensorArrayPack},
    {"TensorArrayUnpack", TensorArrayUnpack},
    {"Stack", Stack},
    {"StackV2", Stack},
    {"StackPush", StackPush},
    {"StackPushV2", StackPush},

    {"TensorListReserve", TensorListReserve, "list_new"},
    {"EmptyTensorList", EmptyTensorList},
    {"TensorListFromTensor", TensorListFromTensor},
    {"TensorListSplit", TensorListSplit},
    {"TensorListLength", TensorListLength, "list_size"},
    {"TensorListGetItem", TensorListGetItem, "list_read"},
    {"TensorListGather", TensorListGather},
    {"TensorListStack", TensorListStack},
    {"TensorListSetItem", TensorListSetItem, "list_write"},
    {"TensorListScatter", TensorListScatter},
    {"TensorListScatterV2", TensorListScatter},
    {"TensorListScatterIntoExistingList", TensorListScatterIntoExistingList},
    {"TensorListConcat", TensorListConcat, "", "tensor lengths"},
    {"TensorListConcatV2", TensorListConcat, "", "tensor lengths"},
    {"TensorListPushBack", TensorListPushBack},
    {"TensorListPopBack", TensorListPopBack, "", "output_handle tensor"},
    {"TensorListResize", TensorListResize},
});

}  // namespace
}  // namespace pullback::tensorflow
