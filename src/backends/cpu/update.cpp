// An optimizer's step for all parameters at once: one pass over memory, and one parallel loop.
#include "ops/update.h"

#include <algorithm>
#include <numeric>

#include "backends/cpu/kernels.h"
#include "backends/cpu/targets.h"
#include "tensor/fail.h"
#include "tensor/layout.h"
#include "tensor/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/update.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using enum ops::UpdateRule;

/// The gradient, the weight and then the state.
template <class T>
using Streams = std::array<T*, 5>;

/// `count` is a multiple of the vector length.
template <class T>
HWY_NOINLINE void update_vectors(ops::UpdateRule rule, const ops::Coefficients& k,
                                 const Streams<T> at, size_t count) {
  const hn::ScalableTag<T> d;
  const auto all = [d](double value) HWY_ATTR { return Set(d, static_cast<T>(value)); };
  const auto scale = all(k.scale), limit = all(k.limit), l2 = all(k.l2), l1 = all(k.l1);
  const auto m_decay = all(k.m_decay), m_gain = all(k.m_gain);
  const auto v_decay = all(k.v_decay), v_gain = all(k.v_gain);
  const auto a = all(k.a), b = all(k.b), c = all(k.c), epsilon = all(k.epsilon), keep = all(k.keep);
  const auto tiny = all(std::numeric_limits<T>::min() * 1024);
  const bool has_l1 = k.l1 != 0;

  for (size_t i = 0; i < count; i += Lanes(d)) {
    // The state of an idle weight would decay into subnormal numbers, which are slow, and stay.
    const auto average = [&](T* state, auto decay, auto gain, auto value) HWY_ATTR {
      auto result = MulAdd(decay, LoadU(d, state + i), Mul(gain, value));
      result = IfThenZeroElse(Lt(Abs(result), tiny), result);
      StoreU(result, d, state + i);
      return result;
    };
    const auto weight = LoadU(d, at[1] + i);
    auto g = Min(Max(Mul(scale, LoadU(d, at[0] + i)), Neg(limit)), limit);
    g = MulAdd(l2, weight, g);
    if (has_l1) g = Add(g, IfThenZeroElse(Eq(weight, Zero(d)), CopySign(l1, weight)));

    auto change = Mul(a, g);
    if (rule == kScaled) {
      change = Div(change, Add(Sqrt(average(at[2], v_decay, v_gain, Mul(g, g))), epsilon));
    } else if (rule == kAdaDelta) {
      const auto v = average(at[3], v_decay, v_gain, Mul(g, g));
      const auto step = Mul(g, Sqrt(Div(Add(LoadU(d, at[2] + i), epsilon), Add(v, epsilon))));
      average(at[2], v_decay, v_gain, Mul(step, step));
      change = Mul(a, step);
    } else if (rule != kPlain) {
      const auto m = average(at[2], m_decay, m_gain, g);
      change = MulAdd(b, m, change);
      if (rule == kAdaMax) {
        const auto v = Max(Mul(v_decay, LoadU(d, at[3] + i)), Add(Abs(g), epsilon));
        StoreU(v, d, at[3] + i);
        change = Div(change, v);
      } else if (rule != kMomentum) {
        const auto spread =
            rule == kAdaBelief ? MulAdd(Sub(g, m), Sub(g, m), Div(epsilon, v_gain)) : Mul(g, g);
        auto v = average(at[3], v_decay, v_gain, spread);
        if (rule == kAmsGrad) {
          v = Max(v, LoadU(d, at[4] + i));
          StoreU(v, d, at[4] + i);
        }
        change = Div(change, MulAdd(c, Sqrt(v), epsilon));
      }
    }
    StoreU(MulSub(keep, weight, change), d, at[1] + i);
  }
}

template <class T>
void update_as(ops::UpdateRule rule, const ops::Coefficients& k, std::span<const Datum> arrays,
               int64_t first, size_t count) {
  const size_t used = arrays.size();
  Streams<T> at{};
  for (size_t i = 0; i < used; ++i) at[i] = std::get<Array>(arrays[i]).as<T>() + first;

  const size_t lanes = Lanes(hn::ScalableTag<T>());
  const size_t whole = count / lanes * lanes;
  update_vectors(rule, k, at, whole);
  if (whole == count) return;
  // The rest goes through the same instructions, so a result never depends on how the work was
  // split.
  T rest[5][HWY_MAX_BYTES / sizeof(T)] = {};
  for (size_t i = 0; i < used; ++i) std::copy(at[i] + whole, at[i] + count, rest[i]);
  update_vectors<T>(rule, k, {rest[0], rest[1], rest[2], rest[3], rest[4]}, lanes);
  for (size_t i = 1; i < used; ++i) std::copy_n(rest[i], count - whole, at[i] + whole);
}

template <class T>
double sum_squares_as(const T* values, size_t count) {
  const hn::ScalableTag<T> d;
  const size_t lanes = Lanes(d);
  constexpr size_t kBlock = 4096;  // Few enough to be added up in `T`.
  double total = 0;
  size_t i = 0;
  while (i + 2 * lanes <= count) {
    auto even = Zero(d);
    auto odd = Zero(d);
    for (const size_t end = std::min(count, i + kBlock); i + 2 * lanes <= end; i += 2 * lanes) {
      const auto first = LoadU(d, values + i);
      const auto second = LoadU(d, values + i + lanes);
      even = MulAdd(first, first, even);
      odd = MulAdd(second, second, odd);
    }
    total += GetLane(SumOfLanes(d, Add(even, odd)));
  }
  for (; i < count; ++i) total += values[i] * values[i];
  return total;
}

void update_part(ops::UpdateRule rule, const ops::Coefficients& k, std::span<const Datum> arrays,
                 int64_t first, size_t count) {
  if (std::get<Array>(arrays[0]).dtype == DType::kFloat64)
    return update_as<double>(rule, k, arrays, first, count);
  update_as<float>(rule, k, arrays, first, count);
}

double sum_squares(const Array& array, int64_t first, size_t count) {
  if (array.dtype == DType::kFloat64) return sum_squares_as(array.as<double>() + first, count);
  return sum_squares_as(array.as<float>() + first, count);
}

}  // namespace
}  // namespace pullback::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::cpu {
namespace {

HWY_EXPORT(update_part);
HWY_EXPORT(sum_squares);

/// Workers get whole cache lines.
constexpr int64_t kGrain = 16;

/// The operands from `first` on, in tuples of `each` arrays, as one range for workers to share.
class ParameterRange {
 public:
  ParameterRange(const ir::Call& call, size_t first, size_t each) : first_(first), each_(each) {
    for (size_t i = first; i < call.inputs.size(); ++i) {
      const Array& array = call.input(i);
      const Array& leader = call.input(i - (i - first) % each);
      if (!array.dense() || !same_layout(array.shape, array.strides, leader.strides))
        fail("operand {} of {} has gaps, or another layout than its gradient", i, call.op.name);
      if (&array != &leader) continue;
      sizes_.push_back(array.size());
      grains_ += divide_up(array.size(), kGrain);
    }
  }

  [[nodiscard]] int64_t grains() const { return grains_; }

  /// Calls `visit(arrays, first, count)` for the elements of each tuple that `share` covers.
  template <class Visit>
  void for_each_part(const ir::Call& call, const Share& share, Visit visit) const {
    int64_t start = 0;
    for (size_t i = 0; i < sizes_.size(); ++i) {
      const int64_t first = std::max<int64_t>(share.begin - start, 0) * kGrain;
      const int64_t last = std::min((share.end - start) * kGrain, sizes_[i]);
      if (first < last)
        visit(call.inputs.subspan(first_ + i * each_, each_), first,
              static_cast<size_t>(last - first));
      start += divide_up(sizes_[i], kGrain);
    }
  }

 private:
  size_t first_;
  size_t each_;
  std::vector<int64_t> sizes_;
  int64_t grains_ = 0;
};

void update_parameters(ir::Call& call) {
  const auto rule = static_cast<ops::UpdateRule>(call.attributes.integer("rule"));
  const auto& range = call.cached([&] { return ParameterRange(call, 1, 2 + state_count(rule)); });
  const auto& coefficients = *call.contiguous_input().as<const ops::Coefficients>();
  parallel_for(range.grains(), kGrain, [&](const Share& share) {
    range.for_each_part(call, share, [&](std::span<Datum> arrays, int64_t first, size_t count) {
      HWY_DYNAMIC_DISPATCH(update_part)(rule, coefficients, arrays, first, count);
    });
  });
}

void squared_norm(ir::Call& call) {
  const auto& range = call.cached([&] { return ParameterRange(call, 0, 1); });
  const int workers = workers_for(range.grains(), 2);
  const BufferRef scratch = call.environment.scratch->allocate(workers * sizeof(double));
  const std::span sums(reinterpret_cast<double*>(scratch->data), workers);
  std::ranges::fill(sums, 0);
  parallel(workers, range.grains(), [&](const Share& share) {
    range.for_each_part(call, share, [&](std::span<Datum> arrays, int64_t first, size_t count) {
      sums[share.worker] +=
          HWY_DYNAMIC_DISPATCH(sum_squares)(std::get<Array>(arrays[0]), first, count);
    });
  });
  *call.allocate().as<double>() = std::accumulate(sums.begin(), sums.end(), 0.0);
}

void update_statistics(ir::Call& call) {
  const double* sums = call.input().as<double>();
  const Array means = clone(call.input(1), DType::kFloat64, *call.environment.scratch);
  const Array variances = clone(call.input(2), DType::kFloat64, *call.environment.scratch);
  const double momentum = call.attributes.get<double>("momentum");
  const bool is_unbiased = call.attributes.flag("unbiased");
  const int64_t channels = means.size();
  for (int64_t i = 0; i < channels; ++i) {
    const double count = sums[i];
    if (count == 0) continue;
    const double mean = sums[channels + i] / count;
    const double variance = std::max(sums[2 * channels + i] / count - mean * mean, 0.0);
    means.as<double>()[i] = std::lerp(mean, means.as<double>()[i], momentum);
    variances.as<double>()[i] = std::lerp(variance * (is_unbiased ? count / (count - 1) : 1),
                                          variances.as<double>()[i], momentum);
  }
  copy(means, call.input(1));
  copy(variances, call.input(2));
}

}  // namespace

ir::Kernels update_kernels() {
  return {{ops::kUpdateParameters, update_parameters},
          {ops::kUpdateStatistics, update_statistics},
          {ops::kSquaredNorm, squared_norm}};
}

}  // namespace pullback::cpu
#endif
