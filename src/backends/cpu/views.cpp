// Kernels that touch no element, or only those of a shape.
#include <algorithm>
#include <numeric>

#include "backends/cpu/kernels.h"
#include "backends/cpu/movement.h"
#include "tensor/fail.h"
#include "tensor/layout.h"

namespace pullback::cpu {
namespace {

using ir::Call;

/// Hands the input on, so that an array that was owned still is.
void pass(Call& call) { call.outputs[0] = std::move(call.inputs[0]); }

void pass_with_strides(Call& call, const Dims& strides) {
  pass(call);
  auto& result = std::get<Array>(call.outputs[0]);
  result.shape = call.shape();
  result.strides = strides;
}

void copy_kernel(Call& call) {
  if (call.input().contiguous() && call.owns(0)) {
    pass(call);
  } else {
    copy(call.input(), call.allocate());
  }
}

/// Also serves `expand_dims` and `squeeze`, whose results are always views.
void reshape_kernel(Call& call) {
  const Array& x = call.input();
  const std::optional<Dims>& strides = call.cached([&] {
    return x.contiguous() ? row_major_strides(call.shape())
                          : reshape_strides(x.shape, x.strides, call.shape());
  });
  if (strides) {
    pass_with_strides(call, *strides);
  } else {
    copy(x, call.allocate().view(x.shape, row_major_strides(x.shape)));
  }
}

void transpose_kernel(Call& call) {
  pass_with_strides(call, call.cached([&] {
    return call.input()
        .transposed(normalize_axes(call.input(1).to_ints(), call.input().rank()))
        .strides;
  }));
}

void broadcast_kernel(Call& call) {
  pass_with_strides(call,
                    call.cached([&] { return call.input().broadcast(call.shape()).strides; }));
}

void write_ints(Call& call, const Dims& values) {
  std::copy(values.begin(), values.end(), call.allocate().as<int64_t>());
}

void shape_kernel(Call& call) { write_ints(call, call.input().shape); }

void broadcast_shapes_kernel(Call& call) {
  write_ints(call, call.cached([&] {
    return ir::broadcast(call.input(0).to_ints(), call.input(1).to_ints());
  }));
}

void iota_kernel(Call& call) {
  auto* numbers = call.allocate().as<int64_t>();
  std::iota(numbers, numbers + call.shape()[0], int64_t{0});
}

void token_kernel(Call& call) { call.outputs[0] = Datum(); }

void failure_kernel(Call& call) { fail("{}", call.attributes.get<std::string>("message")); }

void require_last_input(Call& call) {
  const Array& condition = call.contiguous_input(call.inputs.size() - 1);
  const auto* first = condition.as<std::uint8_t>();
  const auto* last = first + condition.size();
  if (std::find(first, last, 0) != last) failure_kernel(call);
}

void check_kernel(Call& call) {
  require_last_input(call);
  token_kernel(call);
}

void checked_kernel(Call& call) {
  require_last_input(call);
  pass(call);
}

void bitcast_kernel(Call& call) {
  Array& result = call.allocate();
  copy(call.input(), {call.input().dtype, call.input().shape, row_major_strides(call.input().shape),
                      result.data, result.buffer});
}

}  // namespace

ir::Kernels view_kernels() {
  return {
      {ops::kIdentity, pass},
      {ops::kAllowsInt8, pass},
      {ops::kStopGradient, pass},
      {ops::kEnsureShape, pass},
      {ops::kChecked, checked_kernel},
      {ops::kBitcast, bitcast_kernel},
      {ops::kCopy, copy_kernel},
      {ops::kReshape, reshape_kernel},
      {ops::kExpandDims, reshape_kernel},
      {ops::kSqueeze, reshape_kernel},
      {ops::kTranspose, transpose_kernel},
      {ops::kBroadcastTo, broadcast_kernel},
      {ops::kShapeOf, shape_kernel},
      {ops::kBroadcastShapes, broadcast_shapes_kernel},
      {ops::kIota, iota_kernel},
      {ops::kNoOp, token_kernel},
      {ops::kFailure, failure_kernel},
      {ops::kCheck, check_kernel},
  };
}

std::span<const int64_t> integer_input(Call& call, size_t i) {
  const DType dtype = call.input(i).dtype;
  if (dtype != DType::kInt64 || !call.input(i).contiguous() || call.input(i).device() != nullptr) {
    call.inputs[i] = clone(call.input(i), DType::kInt64, *call.environment.scratch);
  }
  const std::span values(call.input(i).as<const int64_t>(), call.input(i).size());
  if (dtype == DType::kUInt64) {
    for (const int64_t value : values) {
      if (value < 0) fail("index {} is out of range", static_cast<std::uint64_t>(value));
    }
  }
  return values;
}

Dims strides_like(const Dims& shape, const Array& model) {
  return strides_in_order(shape, memory_order(model.shape, model.strides));
}

}  // namespace pullback::cpu
