// Arithmetic whose result goes into an array that exists.
#include <algorithm>

#include "graph/all_ops.h"
#include "graph/kernel.h"
#include "ops/chain.h"
#include "ops/rules.h"
#include "ops/writes.h"
#include "pullback/ops/subscript.h"
#include "pullback/state.h"

namespace pullback {
namespace {

using namespace ops;

/// Whether `op` can write straight to `out`, and that is worth its set-up.
bool writes_directly(const Array& out, const Op& op, const Tensors& operands) {
  constexpr int64_t kLarge = 4096;
  const auto fits = [&](const Tensor& operand) {
    if (!operand.has_data()) return false;
    const Array& array = ir::array_of(operand);
    const bool same =
        array.data == out.data && array.shape == out.shape && array.strides == out.strides;
    return array.dtype == out.dtype && ir::broadcast(array.shape, out.shape) == out.shape &&
           (same || !may_overlap(array, out));
  };
  return op.has(kElementwise) && !op.has(kStopsGradient) && out.size() >= kLarge &&
         is_float(out.dtype) && out.dense() && std::ranges::all_of(operands, fits);
}

/// Runs `op` as a chain that has one more input: the memory of `out` under a buffer of its own,
/// which the kernel takes to be free for its result.
Array run_over(const Array& out, const Op& op, const Tensors& operands) {
  auto chain = std::make_shared<Chain>();
  chain->input_count = operands.size() + 1;
  chain->instructions.push_back({&op, out.dtype, {}});
  chain->outputs = {chain->input_count};
  std::vector<Datum> inputs;
  inputs.emplace_back(Array{out.dtype, out.shape, out.strides, out.data, heap().allocate(0)});
  for (const Tensor& operand : operands) {
    chain->instructions[0].operands.push_back(inputs.size());
    inputs.push_back(ir::datum_of(operand));
  }
  return std::get<Array>(
      ir::evaluate(ops::kChain, {{"chain", std::move(chain)}}, std::move(inputs))[0]);
}

}  // namespace

Tensor ops::compute_into(const Tensor& out, const Op* op, const Tensors& operands,
                         FunctionRef<Tensor()> compute) {
  const Array& array = ir::array_of(out);
  require_writable(array);
  const bool direct = op != nullptr && writes_directly(array, *op, operands);
  const Tensor result = direct ? ir::wrap(run_over(array, *op, operands)) : compute();
  if (result.dtype() != array.dtype)
    fail("cannot write {} into {}; convert it with astype", to_string(ir::type_of(result)),
         describe(array));
  return direct && ir::array_of(result).data == array.data ? out : assign(out, result);
}

Tensor& ops::update(Tensor& x, const Operand& y, const Op& op,
                    Tensor (*function)(const Operand&, const Operand&)) {
  const Tensors operands = ir::unify({x, y});
  if (ir::common_module(operands) != nullptr) return x = function(x, y);
  compute_into(x, &op, operands, [&] { return function(x, operands[1]); });
  return x;
}

Tensor& operator+=(Tensor& x, const Operand& y) { return update(x, y, kAdd, add); }
Tensor& operator-=(Tensor& x, const Operand& y) { return update(x, y, kSubtract, subtract); }
Tensor& operator*=(Tensor& x, const Operand& y) { return update(x, y, kMultiply, multiply); }
Tensor& operator/=(Tensor& x, const Operand& y) { return update(x, y, kDivide, divide); }

}  // namespace pullback
