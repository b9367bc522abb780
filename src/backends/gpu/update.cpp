// An optimizer's step, and the norm of its gradients, in one launch for every eight parameters.
#include "ops/update.h"

#include "backends/gpu/kernels.h"
#include "backends/gpu/launch.h"
#include "tensor/convert.h"
#include "tensor/fail.h"
#include "tensor/layout.h"

namespace pullback::gpu {
namespace {

using ir::Call;

constexpr int64_t kPerGroup = 8 * kGroup;  // As kernels/update.cl has it.

/// The parameters of one launch.
struct ParameterBatch {
  DType dtype;
  std::vector<size_t> operands = {};  ///< The first of each parameter.
  Dims sizes = Dims(kSeveral, 0);
  int64_t groups = 0;

  /// The operand `offset` places after each parameter's first.
  [[nodiscard]] std::vector<Array> arrays(const Call& call, size_t offset) const {
    std::vector<Array> result;
    result.reserve(operands.size());
    for (const size_t first : operands) result.push_back(call.input(first + offset));
    return result;
  }
};

/// For the operands from `first` on, of which each parameter has `each`.
std::vector<ParameterBatch> batches_of(const Call& call, size_t first, size_t each) {
  std::vector<ParameterBatch> batches;
  for (size_t i = first; i < call.inputs.size(); ++i) {
    const Array& array = call.input(i);
    const Array& leader = call.input(i - (i - first) % each);
    if (!array.dense() || !same_layout(array.shape, array.strides, leader.strides))
      fail("operand {} of {} has gaps, or another layout than its gradient", i, call.op.name);
    if (&array != &leader) continue;
    if (batches.empty() || batches.back().dtype != array.dtype ||
        batches.back().operands.size() == kSeveral)
      batches.push_back({array.dtype});
    ParameterBatch& batch = batches.back();
    batch.sizes[batch.operands.size()] = array.size();
    batch.operands.push_back(i);
    batch.groups += divide_up(array.size(), kPerGroup);
  }
  return batches;
}

void update_parameters(Call& call) {
  const int64_t rule = call.attributes.integer("rule");
  const size_t states = state_count(static_cast<ops::UpdateRule>(rule));
  const Array numbers = contiguous(call.input());
  const auto& k = *numbers.as<const ops::Coefficients>();
  for (const ParameterBatch& batch : call.cached([&] { return batches_of(call, 1, 2 + states); })) {
    const auto arrays = [&](size_t offset) {
      return batch.arrays(call, std::min(offset, 1 + states));
    };
    const double tiny = 1024 * with_float_type(batch.dtype, []<class T>() -> double {
                          return std::numeric_limits<T>::min();
                        });
    launch(gpu_of(call), "update_weights", batch.groups,
           {{arrays(0)}, {arrays(1)}, {arrays(2)}, {arrays(3)}, {arrays(4)}, batch.sizes, k.scale,
            k.limit,     k.l2,        k.l1,        k.m_decay,   k.m_gain,    k.v_decay,   k.v_gain,
            k.a,         k.b,         k.c,         k.epsilon,   k.keep,      tiny},
           {{"RULE", rule}, {"STATES", static_cast<int64_t>(states)}});
    // The coefficients are new in each step, so these launches must not share a batch with others.
    gpu_of(call).submit();
  }
}

/// The result lies on the host, which needs it at once.
void squared_norm(Call& call) {
  const auto& batches = call.cached([&] { return batches_of(call, 0, 1); });
  double total = 0;
  for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
    int64_t groups = 0;
    for (const ParameterBatch& batch : batches) groups += batch.dtype == dtype ? batch.groups : 0;
    if (groups == 0) continue;
    const Array sums = call.scratch(dtype, {groups});
    int64_t done = 0;
    for (const ParameterBatch& batch : batches) {
      if (batch.dtype != dtype) continue;
      launch(gpu_of(call), "sum_squares", batch.groups,
             {{batch.arrays(call, 0)}, batch.sizes, sums.narrowed(0, done, batch.groups)});
      done += batch.groups;
    }
    const Array sum = call.scratch(dtype, {});
    launch(gpu_of(call), "add_up", 1, {sums, groups, sum});
    total += sum.item();
  }
  call.outputs[0] = Array::scalar(total, DType::kFloat64);
}

}  // namespace

ir::Kernels update_kernels() {
  return {{.op = ops::kUpdateParameters, .run = update_parameters, .unmoved = 0b1},
          {ops::kSquaredNorm, squared_norm}};
}

}  // namespace pullback::gpu
