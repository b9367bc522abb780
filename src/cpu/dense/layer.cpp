#include "cpu/dense/layer.h"

#include "tensor/convert.h"
#include "tensor/lasting.h"
#include "tensor/layout.h"

namespace pullback::cpu {

Epilogue::Epilogue(const ir::Call& call, size_t operands) {
  if (!call.op.has(ir::kLowered)) return;
  if (call.attributes.flag("bias")) bias = operands++;
  if (call.attributes.flag("addend")) addend = operands++;
  if (call.attributes.flag("gate")) gate = operands;
  low = call.attributes.get<double>("low");
  high = call.attributes.get<double>("high");
}

Target::Target(ir::Call& call, const Epilogue& epilogue, const Dims& strides, int64_t columns)
    : low(epilogue.low), high(epilogue.high) {
  if (epilogue.bias != 0) {
    if (const Array& given = call.input(epilogue.bias); given.size() != columns) {
      call.inputs[epilogue.bias] = given.view({columns}, {0});
    }
    bias = call.contiguous_input(epilogue.bias).data;
  }
  if (epilogue.gate != 0) {
    if (const Array& given = call.input(epilogue.gate);
        !same_layout(given.shape, given.strides, strides)) {
      Array arranged = Array::empty(given.dtype, given.shape, strides, *call.environment.scratch);
      copy(given, arranged);
      call.inputs[epilogue.gate] = std::move(arranged);
    }
    gate = call.input(epilogue.gate).data;
  }
  if (epilogue.addend == 0) {
    output = call.allocate(0, strides).data;
    return;
  }
  const Array& given = call.input(epilogue.addend);
  const bool alike =
      given.shape == call.shape() && same_layout(given.shape, given.strides, strides);
  const Array& result = alike && call.owns(epilogue.addend)
                            ? call.outputs[0].emplace<Array>(given.view(given.shape, strides))
                            : call.allocate(0, strides);
  if (!alike) copy(given, result);
  output = result.data;
  addend = alike ? given.data : output;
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

Allocator& allocator_for_packing(const ir::Call& call) { return lasting(call.input().byte_size()); }

void set_packed_output(ir::Call& call, Array storage) {
  const Array& weight = call.input();
  call.outputs[0] =
      std::make_shared<const Packed>(Packed{weight.dtype, weight.shape, std::move(storage)});
}

}  // namespace pullback::cpu
