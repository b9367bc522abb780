// Arithmetic whose result goes into an array that exists.
#include "graph/kernel.h"
#include "ops/fused.h"
#include "ops/rules.h"
#include "ops/writes.h"
#include "pullback/ops/subscript.h"
#include "pullback/state.h"

namespace pullback {
namespace {

using namespace ops;

/// The elementwise op that can write straight to `out`, or null.
const Op* direct_op(const Array& out, std::string_view name, const Tensors& operands) {
  constexpr int64_t kLarge = 4096;
  if (out.size() < kLarge || !is_float(out.dtype) || !out.dense()) return nullptr;
  for (const Tensor& operand : operands) {
    if (!operand.has_data()) return nullptr;
    const Array& array = ir::array_of(operand);
    const bool same =
        array.data == out.data && array.shape == out.shape && array.strides == out.strides;
    if (array.dtype != out.dtype || ir::broadcast(array.shape, out.shape) != out.shape ||
        (!same && may_overlap(array, out)))
      return nullptr;
  }
  for (const Op* op : ir::all_ops()) {
    if (op->name == name && op->has(kElementwise) && !op->has(kStopsGradient)) return op;
  }
  return nullptr;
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
      ir::evaluate(ir::op_named("chain"), {{"chain", std::move(chain)}}, std::move(inputs))[0]);
}

}  // namespace

Tensor ops::compute_into(const Tensor& out, std::string_view name, const Tensors& operands,
                         FunctionRef<Tensor()> compute) {
  const Array& array = ir::array_of(out);
  require_writable(array);
  const Op* op = direct_op(array, name, operands);
  const Tensor result = op != nullptr ? ir::wrap(run_over(array, *op, operands)) : compute();
  if (result.dtype() != array.dtype)
    fail("cannot write {} into {}; convert it with astype", to_string(ir::type_of(result)),
         describe(array));
  return op != nullptr && ir::array_of(result).data == array.data ? out : assign(out, result);
}

Tensor& ops::update(Tensor& x, const Operand& y, std::string_view name,
                    Tensor (*function)(const Operand&, const Operand&)) {
  const Tensors operands = ir::unify({x, y});
  if (ir::common_module(operands) != nullptr) return x = function(x, y);
  compute_into(x, name, operands, [&] { return function(x, operands[1]); });
  return x;
}

Tensor& operator+=(Tensor& x, const Operand& y) { return update(x, y, "add", add); }
Tensor& operator-=(Tensor& x, const Operand& y) { return update(x, y, "subtract", subtract); }
Tensor& operator*=(Tensor& x, const Operand& y) { return update(x, y, "multiply", multiply); }
Tensor& operator/=(Tensor& x, const Operand& y) { return update(x, y, "divide", divide); }

}  // namespace pullback
