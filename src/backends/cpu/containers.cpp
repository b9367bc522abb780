// Kernels on optionals and maps.
#include "backends/cpu/kernels.h"
#include "tensor/fail.h"

namespace pullback::cpu {
namespace {

using ir::Call;

void optional_has_kernel(Call& call) {
  *call.allocate().as<bool>() = !std::holds_alternative<std::monostate>(call.inputs[0]);
}

void optional_get_kernel(Call& call) { call.outputs[0] = std::move(call.inputs[0]); }

void map_new_kernel(Call& call) {
  List& list = std::get<List>(call.inputs[0]);
  if (call.input(1).shape != Dims{std::ssize(list->elements)}) {
    fail("a map of {} values cannot have the keys {}", list->elements.size(),
         describe(call.input(1)));
  }
  list.edit().keys = clone(call.input(1));
  call.outputs[0] = std::move(list);
}

void map_keys_kernel(Call& call) {
  const ListData& map = *std::get<List>(call.inputs[0]);
  const DType dtype = call.types[0].dtype;
  if (!map.elements.empty() && (!map.keys.defined() || map.keys.dtype != dtype)) {
    fail("expected a map with keys of type {}", dtype_name(dtype));
  }
  call.outputs[0] = map.elements.empty() ? Array::empty(dtype, {0}) : map.keys;
}

}  // namespace

ir::Kernels containers_kernels() {
  return {
      {ops::kOptionalHas, optional_has_kernel},
      {ops::kOptionalGet, optional_get_kernel},
      {ops::kMapNew, map_new_kernel},
      {ops::kMapKeys, map_keys_kernel},
  };
}

}  // namespace pullback::cpu
