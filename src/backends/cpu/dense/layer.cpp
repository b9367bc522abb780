#include "backends/cpu/dense/layer.h"

#include "backends/cpu/rows.h"
#include "graph/access.h"
#include "pullback/ops/elementwise.h"
#include "tensor/convert.h"
#include "tensor/layout.h"
#include "tensor/weight_allocator.h"

namespace pullback::cpu {

EpilogueSpec::EpilogueSpec(const ir::Call& call, const ir::Attributes& layer, size_t operands)
    : end(operands) {
  if (!call.op.has(ir::kLowered)) return;
  if (layer.flag("bias")) bias = end++;
  if (layer.flag("slopes")) slopes = end++;
  if (layer.flag("addend")) addend = end++;
  if (layer.flag("gate")) gate = end++;
  low = layer.get<double>("low");
  high = layer.get<double>("high");
  if (const int64_t index = layer.integer("activation"); index >= 0)
    activation = find_loop(*ir::all_ops()[index], call.types[0].dtype);
}

LayerOutput::LayerOutput(ir::Call& call, const EpilogueSpec& spec, const Dims& strides,
                         int64_t columns)
    : call_(call), spec_(spec) {
  if (spec.bias != 0 && call.input(spec.bias).size() != columns) {
    call.inputs[spec.bias] = call.input(spec.bias).view({columns}, {0});
  }
  if (spec.gate != 0) gate_ = with_strides(call, spec.gate, strides).data;
  if (spec.addend == 0) {
    output_ = call.allocate(0, strides).data;
    return;
  }
  const Array& given = call.input(spec.addend);
  const bool alike =
      given.shape == call.shape() && same_layout(given.shape, given.strides, strides);
  const Array& result = alike && call.owns(spec.addend)
                            ? call.outputs[0].emplace<Array>(given.view(given.shape, strides))
                            : call.allocate(0, strides);
  if (!alike) copy(given, result);
  output_ = result.data;
  addend_ = alike ? given.data : output_;
}

bool run_if_addend_is_larger(ir::Call& call) {
  const ir::Attributes& layer = call.attributes;
  if (!layer.flag("addend") || layer.flag("gate")) return false;
  const double infinity = Epilogue<double>::kInfinity;
  const ir::Attributes bare = layer.with("addend", false)
                                  .with("low", -infinity)
                                  .with("high", infinity)
                                  .with("activation", -1);
  const std::span<Datum> operands = call.inputs.first(call.inputs.size() - 1);
  ir::Types types;
  std::vector<const ir::Type*> pointers;
  types.reserve(operands.size());
  for (const Datum& operand : operands)
    pointers.push_back(&types.emplace_back(ir::type_of(operand)));
  const auto content = [&](size_t i) { return std::optional(call.input(i).to_ints()); };
  if (call.op.infer(ir::Inference(call.op, bare, pointers, content))[0].shape == call.shape())
    return false;

  Tensor result = ir::wrap(ir::evaluate(call.op, bare, {operands.begin(), operands.end()})[0]) +
                  ir::wrap(call.inputs.back());
  result = clip(result, layer.get<double>("low"), layer.get<double>("high"));
  if (const int64_t index = layer.integer("activation"); index >= 0)
    result = (*ir::all_ops()[index])({result});
  call.outputs[0] = ir::datum_of(result);
  return true;
}

const Packed* packed_input(const ir::Call& call, size_t i) {
  const auto* packed = std::get_if<std::shared_ptr<const Packed>>(&call.inputs[i]);
  return packed != nullptr ? packed->get() : nullptr;
}

Array weight_to_pack(const ir::Call& call) {
  const Array& weight = call.input();
  const DType dtype = compute_type(weight.dtype);
  return dtype == weight.dtype ? weight : clone(weight, dtype);
}

Allocator& allocator_for_packing(const ir::Call& call) {
  return weight_allocator(call.input().byte_size());
}

void set_packed_output(ir::Call& call, Array storage) {
  const Array& weight = call.input();
  call.outputs[0] =
      std::make_shared<const Packed>(Packed{call.types[0].dtype, weight.shape, std::move(storage)});
}

}  // namespace pullback::cpu
