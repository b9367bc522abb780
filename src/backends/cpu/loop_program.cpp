#include "backends/cpu/loop_program.h"

#include <algorithm>

#include "backends/cpu/casts.h"
#include "backends/cpu/halves.h"
#include "graph/op.h"
#include "tensor/convert.h"
#include "tensor/fail.h"

namespace pullback::cpu {
namespace {

/// About the cycles that an op takes for 16 elements, which decides only how many threads share it.
std::int64_t cycles_of(const ir::Op& op) {
  if (op.is(ops::kAdd, ops::kMultiply, ops::kSubtract, ops::kWhere, ops::kRelu, ops::kLess,
            ops::kLessEqual, ops::kEqual, ops::kClip, ops::kMaximum, ops::kMinimum, ops::kNegative,
            ops::kAbs, ops::kBitwiseAnd, ops::kBitwiseOr, ops::kLogicalNot)) {
    return 3;
  }
  return op.is(ops::kDivide, ops::kSqrt) ? 10 : 40;
}

}  // namespace

LoopProgram::Index LoopProgram::add_input(DType dtype, bool repeated) {
  values.push_back({dtype, static_cast<std::uint8_t>(item_size(dtype)), repeated});
  cycles += repeated ? 0 : 2;
  return input_count++;
}

LoopProgram::Index LoopProgram::add_step(Loop loop, DType dtype, std::span<const Index> operands) {
  Step step{loop, {operands[0], operands[0], operands[0]}};
  std::copy(operands.begin(), operands.end(), step.operands.begin());
  bool repeated = true;
  for (const Index operand : operands) {
    values[operand].last_read = static_cast<Index>(steps.size());
    repeated &= values[operand].repeated;
  }
  steps.push_back(step);
  values.push_back({dtype, static_cast<std::uint8_t>(item_size(dtype)), repeated});
  return static_cast<Index>(values.size() - 1);
}

LoopProgram::Index LoopProgram::converted(Index value, DType dtype) {
  if (values[value].dtype == dtype) return value;
  Loop loop = half_conversion(values[value].dtype, dtype);
  if (loop == nullptr) loop = integer_conversion(values[value].dtype, dtype);
  cycles += loop != nullptr ? 3 : 10;
  return add_step(loop, dtype, {&value, 1});
}

LoopProgram::Index LoopProgram::add_op(const ir::Op& op, DType dtype,
                                       std::span<const Index> operands) {
  if (op.is(ops::kAstype)) return converted(operands[0], dtype);
  cycles += cycles_of(op);
  const DType given = values[operands.back()].dtype;
  if (const Loop loop = find_loop(op, given)) return add_step(loop, dtype, operands);

  // Rare functions have a loop for f64 alone.
  const DType wide = find_loop(op, compute_type(given)) != nullptr || !is_float(given)
                         ? compute_type(given)
                         : DType::kFloat64;
  const Loop loop = find_loop(op, wide);
  if (loop == nullptr) fail("{} has no kernel for {}", op.name, dtype_name(given));
  std::array<Index, 3> widened{};
  for (size_t i = 0; i < operands.size(); ++i) widened[i] = converted(operands[i], wide);
  return converted(add_step(loop, dtype == given ? wide : dtype, {widened.data(), operands.size()}),
                   dtype);
}

void LoopProgram::add_output(Index value) {
  if (value < input_count || values[value].repeated || values[value].output != kNone) {
    const DType dtype = values[value].dtype;
    value = add_step(copy_loop(item_size(dtype)), dtype, {&value, 1});
    values[value].repeated = false;
  }
  values[value].output = static_cast<Index>(outputs.size());
  outputs.push_back(value);
  cycles += 2;
}

void LoopProgram::assign_places() {
  std::vector<Index> vacant;
  for (Index i = 0; i < steps.size(); ++i) {
    Value& result = values[input_count + i];
    if (result.repeated) {
      result.place = chunks++;
    } else if (result.output == kNone) {
      if (vacant.empty()) vacant.push_back(blocks++);
      result.place = vacant.back();
      vacant.pop_back();
    }
    for (const Index operand : steps[i].operands) {
      const Value& value = values[operand];
      if (value.last_read == i && value.place != kNone && !value.repeated &&
          std::find(vacant.begin(), vacant.end(), value.place) == vacant.end()) {
        vacant.push_back(value.place);
      }
    }
  }
}

}  // namespace pullback::cpu
