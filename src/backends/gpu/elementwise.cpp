// Elementwise ops and fused chains. A kernel is generated for each, from the functions in
// kernels/float_ops.cl and kernels/integer_ops.cl.
#include "backends/gpu/elementwise.h"

#include <algorithm>
#include <set>

#include "backends/gpu/kernels.h"
#include "tensor/convert.h"
#include "tensor/fail.h"
#include "tensor/layout.h"

namespace pullback::gpu {
namespace {

using ir::Call;

/// Each thread reads this many elements before it needs any, which hides the memory's latency.
constexpr int64_t kElementsPerThread = 4;

std::string_view value_type(DType dtype) { return short_name(compute_type(dtype)); }

/// How an op on integers can fail, with its operands as {0} and {1}.
struct Precondition {
  std::string_view broken;
  std::string_view message;
};

Precondition precondition_of(const ir::Op& op, DType dtype) {
  if (op.is(ops::kWrapIndex)) {
    return {"{1} <= 0 || {0} < -{1} || {0} >= {1}",
            "index {} is out of range for an axis of length {}"};
  }
  const bool divides = op.is(ops::kTruncateDivide, ops::kFloorDivide, ops::kFmod, ops::kRemainder);
  return divides && !is_float(dtype) ? Precondition{"{1} == 0", "integer division by zero"}
                                     : Precondition{};
}

std::string converted(const std::string& value, DType from, DType to) {
  if (to == DType::kBool) return fmt::format("{} != 0", value);
  if (is_float(from) && !is_float(to))
    return fmt::format("to_{}_{}({})", value_type(to), value_type(from), value);
  return fmt::format("({}){}", value_type(to), value);
}

/// Each op rounds to its own dtype, as it would if it ran alone.
std::string rounded(const std::string& value, DType dtype) {
  if (dtype == compute_type(dtype) || dtype == DType::kBool) return value;
  return fmt::format("load_{0}(store_{0}({1}))", short_name(dtype), value);
}

std::string functions_for(const std::vector<DType>& dtypes) {
  std::set<DType> used;
  for (const DType dtype : dtypes) used.insert(compute_type(dtype));
  std::string text;
  for (const DType dtype : used) {
    text +=
        fmt::format("#define T {}\n#define U u{}\n#include \"{}_ops.cl\"\n#undef T\n#undef U\n",
                    short_name(dtype), 8 * item_size(dtype), is_float(dtype) ? "float" : "integer");
  }
  return text;
}

/// The kernel, whose value i is called v<i>.
std::string kernel_text(const ops::Chain& chain, std::span<const DType> inputs,
                        std::string_view& failure) {
  std::vector<DType> dtypes(inputs.begin(), inputs.end());
  std::string parameters;
  std::string registers;
  std::string loads;
  std::string steps;
  for (size_t i = 0; i < inputs.size(); ++i) {
    parameters += fmt::format(", IN(x{0}), Axes x{0}_strides", i);
    registers += fmt::format("  VALUE(x{0}) read{0}[{1}];\n", i, kElementsPerThread);
    loads += fmt::format("    read{0}[k] = LOAD(x{0}, offset_of(place, x{0}_strides));\n", i);
    steps += fmt::format("    const VALUE(x{0}) v{0} = read{0}[k];\n", i);
  }
  for (const auto& [op, dtype, operands] : chain.instructions) {
    const DType given = dtypes[operands.back()];
    std::vector<std::string> names;
    std::string list;
    for (const size_t operand : operands)
      list += (list.empty() ? "" : ", ") + names.emplace_back(fmt::format("v{}", operand));
    if (const auto [broken, message] = precondition_of(*op, given); !broken.empty()) {
      steps += fmt::format("    if ({}) FAIL({});\n",
                           fmt::format(fmt::runtime(broken), names[0], names[1]), list);
      failure = message;
    }
    const std::string value = op->is(ops::kAstype)
                                  ? converted(list, given, dtype)
                                  : fmt::format("{}_{}({})", op->name, value_type(given), list);
    steps += fmt::format("    const {} v{} = {};\n", value_type(dtype), dtypes.size(),
                         rounded(value, dtype));
    dtypes.push_back(dtype);
  }
  for (size_t i = 0; i < chain.outputs.size(); ++i) {
    parameters += fmt::format(", OUT(y{0}), Axes y{0}_strides", i);
    steps += fmt::format("    STORE(y{0}, offset_of(places[k], y{0}_strides), v{1});\n", i,
                         chain.outputs[i]);
  }
  return fmt::format(R"({0}
KERNEL void chain(Index size, Axes lengths{1}{2}) {{
  const Index first = GROUP_ID * (GROUP * {3}) + LANE;
  Axes places[{3}];
{4}  UNROLL for (int k = 0; k < {3}; ++k) {{
    if (first + k * GROUP >= size) continue;
    const Axes place = places[k] = unravel(first + k * GROUP, lengths);
{5}  }}
  UNROLL for (int k = 0; k < {3}; ++k) {{
    if (first + k * GROUP >= size) continue;
{6}  }}
}}
)",
                     functions_for(dtypes), parameters, failure.empty() ? "" : ", FAULT",
                     kElementsPerThread, registers, loads, steps);
}

/// Results lie in memory like the input that varies along the most axes.
Dims result_strides(const Call& call) {
  const Dims& shape = call.shape();
  Dims leader;
  int most = -1;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    Dims strides = broadcast_strides(call.input(i).shape, call.input(i).strides, shape);
    int varying = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis)
      varying += shape[axis] > 1 && strides[axis] != 0;
    if (varying > most) leader = std::move(strides);
    most = std::max(most, varying);
  }
  return strides_in_order(shape, memory_order(shape, leader));
}

void run_chain(Call& call, FunctionRef<ops::Chain()> describe) {
  struct Plan {
    ChainKernel kernel;
    Dims strides;
  };
  const Plan& plan = call.cached([&] {
    std::vector<DType> dtypes;
    for (size_t i = 0; i < call.inputs.size(); ++i) dtypes.push_back(call.input(i).dtype);
    return Plan{{describe(), dtypes}, result_strides(call)};
  });
  // An output takes the memory of an input that is laid out alike, and that nothing else needs.
  for (size_t output = 0, i = 0; output < call.outputs.size(); ++output) {
    const auto fits = [&](const Array& input) {
      return input.dtype == call.types[output].dtype && input.shape == call.shape() &&
             same_layout(input.shape, input.strides, plan.strides);
    };
    while (i < call.inputs.size() && !(fits(call.input(i)) && call.owns(i))) ++i;
    if (i < call.inputs.size()) {
      call.outputs[output] = call.input(i).view(call.shape(), plan.strides);
    } else {
      call.allocate(output, plan.strides);
    }
  }
  std::vector<Array> arrays;
  arrays.reserve(call.inputs.size() + call.outputs.size());
  for (const std::span<Datum> side : {call.inputs, call.outputs}) {
    for (const Datum& datum : side) arrays.push_back(std::get<Array>(datum));
  }
  plan.kernel.run(gpu_of(call), arrays, &call);
}

void chain(Call& call) {
  run_chain(call, [&] { return call.attributes.object<ops::Chain>("chain"); });
}

void elementwise(Call& call) {
  run_chain(call, [&] {
    ops::Chain chain;
    chain.input_count = call.inputs.size();
    const Dims operands = iota(chain.input_count);
    chain.instructions.push_back(
        {&call.op, call.types[0].dtype, {operands.begin(), operands.end()}});
    chain.outputs = {chain.input_count};
    return chain;
  });
}

}  // namespace

ChainKernel::ChainKernel(const ops::Chain& chain, std::span<const DType> inputs) {
  source_ = &generated_kernel(kernel_text(chain, inputs, failure_));
}

void ChainKernel::run(Gpu& gpu, std::span<const Array> arrays, const ir::Call* call) const {
  const Array& result = arrays.back();
  if (result.size() == 0) return;
  std::vector<Dims> strides;
  strides.reserve(arrays.size());
  for (const Array& array : arrays)
    strides.push_back(broadcast_strides(array.shape, array.strides, result.shape));
  const Walk walk(result.shape, strides, memory_order(result.shape, result.strides), 1);
  std::vector<KernelArgument> arguments;
  arguments.reserve(2 * arrays.size() + 3);
  arguments.insert(arguments.end(), {result.size(), walk.extents});
  for (size_t i = 0; i < arrays.size(); ++i)
    arguments.insert(arguments.end(), {arrays[i], walk.strides[i]});
  std::optional<Fault> fault;
  if (!failure_.empty()) arguments.emplace_back(fault.emplace(Fault{*call, failure_}));
  launch(gpu, *source_, divide_up(result.size(), kGroup * kElementsPerThread), arguments);
}

bool has_elementwise_kernel(const ir::Op& op) {
  if (!op.has(ir::kElementwise)) return false;
  const std::string definition = fmt::format("F({})(", op.name);
  return op.is(ops::kAstype) ||
         std::ranges::any_of(std::array{"float_ops.cl", "integer_ops.cl"}, [&](const char* file) {
           return kernel_file(file).find(definition) != std::string_view::npos;
         });
}

ir::Kernels elementwise_kernels() {
  ir::Kernels kernels{{ops::kChain, chain}};
  for (const ir::Op* op : ir::all_ops()) {
    if (has_elementwise_kernel(*op)) kernels.push_back({*op, elementwise});
  }
  return kernels;
}

}  // namespace pullback::gpu
