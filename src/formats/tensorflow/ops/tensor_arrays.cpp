// TensorArray, whose flow is our list. TensorFlow's own gradients also use stacks, and arrays that
// several flows add to. Each of those is a list that serves as a variable.
#include "formats/tensorflow/node.h"
#include "formats/tensorflow/translator.h"
#include "graph/all_ops.h"
#include "ops/list.h"

namespace pullback::tensorflow {
namespace {

using namespace ops;

TfOutputs TensorArray(const TfNode& node) {
  // Reading an element twice is an error in TensorFlow, unless it is told to keep it.
  node.ignore({"clear_after_read", "tensor_array_name"});
  const ListOptions options{.element_shape = node.shape("element_shape"),
                            .growing = node.flag("dynamic_size"),
                            .write_once = true,
                            .uniform = node.flag("identical_element_shapes")};
  const Tensor list = list_new(node.input(), node.dtype("dtype"), options);
  return {identity(list), list};
}

/// A gradient starts as its array did, and each source has its own.
TfOutputs TensorArrayGrad(const TfNode& node) {
  const ir::Value* fresh = behind_identities(node.input());
  if (!fresh->node->is(ops::kListNew) || fresh->node->region != &node.module().root()) {
    throw Unsupported("of an array that is made inside a loop or branch");
  }
  Tensor& gradient = node.translator().resource(ir::wrap(fresh)).gradients[node.text("source")];
  if (!gradient.defined()) {
    const ir::Scope top(node.module().root(), ir::Scope::kWithoutControl);
    gradient = identity(ir::wrap(fresh));
  }
  return dataflow::Result{{{{}, Item::kHandle, gradient}, {node.input(1)}}};
}

bool on_gradient(const TfNode& node) { return node.item().kind == Item::kHandle; }

/// The list that the node works on. The flow of a gradient is a number that only orders its ops.
Tensor flow(const TfNode& node) {
  node.ignore({"dtype"});
  Tensor given = node.input(node.input_count() - 1);
  if (on_gradient(node)) {
    const ir::Scope ordered(ir::Values{ir::value_of(given)});
    return ir::read_variable(node.variable());
  }
  if (given.kind() != Kind::kList) throw Unsupported("a flow that does not come from its array");
  return given;
}

Tensor read(const TfNode& node, const Tensor& indices, const Tensor& shape = {}) {
  return (on_gradient(node) ? list_read_or_zero : list_read)(flow(node), indices, shape);
}

Tensor put(const TfNode& node, const Tensor& list, const Tensor& indices, const Tensor& values) {
  return (on_gradient(node) ? list_accumulate : list_write)(list, indices, values);
}

/// The flow that comes out of a node which has made `list` of its array.
Tensor next_flow(const TfNode& node, const Tensor& list) {
  if (!on_gradient(node)) return list;
  const ir::Scope ordered(ir::Values{ir::value_of(ir::write_variable(node.variable(), list))});
  return identity(node.literal(0, DType::kFloat32));
}

Tensor write(const TfNode& node, const Tensor& indices, const Tensor& values) {
  return next_flow(node, put(node, flow(node), indices, values));
}

TfOutputs TensorArraySize(const TfNode& node) {
  return astype(list_size(flow(node)), DType::kInt32);
}
TfOutputs TensorArrayRead(const TfNode& node) { return read(node, node.input(1, 0)); }

TfOutputs TensorArrayGather(const TfNode& node) {
  return read(node, node.input(1, 1), node.shape_operand("element_shape"));
}

TfOutputs TensorArrayPack(const TfNode& node) {
  return list_stack(flow(node), node.shape_operand("element_shape"));
}

TfOutputs TensorArrayWrite(const TfNode& node) {
  return write(node, node.input(1, 0), node.input(2));
}

TfOutputs TensorArrayScatter(const TfNode& node) {
  return write(node, node.input(1, 1), node.input(2));
}

TfOutputs TensorArrayUnpack(const TfNode& node) {
  return write(node, arange(0, size_of(node.input(1), 0)), node.input(1));
}

TfOutputs TensorArrayConcat(const TfNode& node) {
  const Concatenation joined =
      list_concatenate(flow(node), 0, node.shape_operand("element_shape_except0", {kUnknown}));
  return {joined.values, joined.lengths};
}

/// The pieces are written one by one, so that the array keeps its own rules.
TfOutputs TensorArraySplit(const TfNode& node) {
  const Tensor pieces = list_split(node.input(1), node.indices(2));
  const auto step = [&](const Tensor& i, const Tensors& state) -> Tensors {
    return {put(node, state[0], i, list_read(pieces, i))};
  };
  return next_flow(node, scan_steps(list_size(pieces), {flow(node)}, {}, {}, step)[0]);
}

/// A stack of an unsupported dtype stores nothing, so the loop that fills it still runs.
TfOutputs Stack(const TfNode& node) {
  node.ignore({"stack_name"});
  const ir::Scope top(node.module().root(), ir::Scope::kWithoutControl);
  try {
    return Item{
        {}, Item::kHandle, list_new(node.literal(0, DType::kInt64), node.dtype("elem_type"))};
  } catch (const Unsupported&) {
    return ir::token(node.module());
  }
}

TfOutputs StackPush(const TfNode& node) {
  node.ignore({"swap_memory"});
  if (!node.item().is_variable() || !node.item(1).value.defined()) return node.item(1);
  const Tensor stack = node.variable();
  // A flow is saved only to order other ops.
  const Tensor value =
      node.input(1).kind() == Kind::kArray ? node.input(1) : zeros(Shape(), stack.dtype());
  std::optional<ir::Type>& pushed = node.translator().resource(stack).pushed;
  pushed = ir::widen(pushed.value_or(ir::type_of(value)), ir::type_of(value));
  const Tensor longer = list_insert(ir::read_variable(stack), value);
  const ir::Scope ordered(ir::Values{ir::value_of(ir::write_variable(stack, longer))});
  return identity(node.input(1));
}

TfOutputs StackPop(const TfNode& node) {
  if (!node.item().is_variable()) throw Unsupported("of handles, or of a dtype that we lack");
  node.ignore({"elem_type"});
  const Tensor stack = node.variable();
  const Tensor list = ir::read_variable(stack);
  const Tensor count = list_size(list);
  Tensor last = list_read(list, checked(count, count > 0, "the stack is empty") - 1);
  const std::optional<ir::Type>& pushed = node.translator().resource(stack).pushed;
  if (pushed && pushed->shape) last = ensure_shape(last, *pushed->shape);
  const Tensor shorter = list_resize(list, maximum(count - 1, 0));
  const ir::Scope ordered(ir::Values{ir::value_of(ir::write_variable(stack, shorter))});
  return identity(last);
}

TfOutputs Close(const TfNode& node) { return TfOutputs::effect(ir::token(node.module())); }

}  // namespace

void add_tensor_arrays_importers(Importers& table) {
  table.add({
      {"TensorArray", TensorArray, &ops::kListNew},
      {"TensorArrayV2", TensorArray, &ops::kListNew},
      {"TensorArrayV3", TensorArray, &ops::kListNew, "handle flow"},
      {"TensorArraySize", TensorArraySize, &ops::kListSize},
      {"TensorArraySizeV2", TensorArraySize, &ops::kListSize},
      {"TensorArraySizeV3", TensorArraySize, &ops::kListSize},
      {"TensorArrayRead", TensorArrayRead, &ops::kListRead},
      {"TensorArrayReadV2", TensorArrayRead, &ops::kListRead},
      {"TensorArrayReadV3", TensorArrayRead, &ops::kListRead},
      {"TensorArrayGather", TensorArrayGather},
      {"TensorArrayGatherV2", TensorArrayGather},
      {"TensorArrayGatherV3", TensorArrayGather},
      {"TensorArrayWrite", TensorArrayWrite, &ops::kListWrite},
      {"TensorArrayWriteV2", TensorArrayWrite, &ops::kListWrite},
      {"TensorArrayWriteV3", TensorArrayWrite, &ops::kListWrite},
      {"TensorArrayScatter", TensorArrayScatter},
      {"TensorArrayScatterV2", TensorArrayScatter},
      {"TensorArrayScatterV3", TensorArrayScatter},
      {"TensorArrayConcat", TensorArrayConcat, nullptr, "value lengths"},
      {"TensorArrayConcatV2", TensorArrayConcat, nullptr, "value lengths"},
      {"TensorArrayConcatV3", TensorArrayConcat, nullptr, "value lengths"},
      {"TensorArraySplit", TensorArraySplit},
      {"TensorArraySplitV2", TensorArraySplit},
      {"TensorArraySplitV3", TensorArraySplit},
      {"TensorArrayClose", Close},
      {"TensorArrayCloseV2", Close},
      {"TensorArrayCloseV3", Close},
      {"TensorArrayPack", TensorArrayPack},
      {"TensorArrayUnpack", TensorArrayUnpack},
      {"TensorArrayGrad", TensorArrayGrad},
      {"TensorArrayGradV2", TensorArrayGrad},
      {"TensorArrayGradV3", TensorArrayGrad, nullptr, "grad_handle flow_out"},
      {"Stack", Stack},
      {"StackV2", Stack},
      {"StackPush", StackPush},
      {"StackPushV2", StackPush},
      {"StackPop", StackPop},
      {"StackPopV2", StackPop},
  });
}

}  // namespace pullback::tensorflow
