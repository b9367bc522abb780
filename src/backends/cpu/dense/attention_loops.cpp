#include "backends/cpu/dense/attention_loops.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/dense/attention_loops.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/dense/epilogue-inl.h"
#include "backends/cpu/halves-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::HWY_NAMESPACE {
namespace {

/// Each pass goes over all rows, whose sums can then overlap.
template <class T>
void weigh(T* scores, int64_t rows, int64_t length, int64_t step, T scale, StridedMatrix<T> mask,
           DType dtype, bool zero_nan) {
  constexpr int64_t kLanes = kLanesOf<T>;
  constexpr int64_t kGroup = 4;
  const Full<T> d;
  const auto lowest = hn::Set(d, -Epilogue<T>::kInfinity);
  for (int64_t first = 0; first < rows; first += kGroup) {
    const int64_t count = std::min(kGroup, rows - first);
    VectorOf<T> per_row[kGroup];
    for (int64_t r = 0; r < count; ++r) {
      T* row = scores + (first + r) * step;
      auto largest = lowest;
      for (int64_t i = 0; i < length; i += kLanes) {
        auto score = load_up_to(row + i, length - i) * hn::Set(d, scale);
        if (mask.data != nullptr)
          score = rounded_to(dtype, score + load_up_to(mask.at(first + r, i).data, length - i));
        if (length - i < kLanes) score = hn::IfThenElse(hn::FirstN(d, length - i), score, lowest);
        hn::StoreU(score, d, row + i);
        largest = math::at_least(largest, score);  // A NaN reaches the sum by itself.
      }
      per_row[r] = hn::MaxOfLanes(d, largest);
    }
    for (int64_t r = 0; r < count; ++r) {
      T* row = scores + (first + r) * step;
      auto total = hn::Zero(d);
      for (int64_t i = 0; i < length; i += kLanes) {
        const auto weight = math::exp_bounded(hn::LoadU(d, row + i) - per_row[r]);
        hn::StoreU(weight, d, row + i);
        total += weight;
      }
      per_row[r] = hn::Set(d, 1) / hn::SumOfLanes(d, total);
    }
    for (int64_t r = 0; r < count; ++r) {
      T* row = scores + (first + r) * step;
      for (int64_t i = 0; i < length; i += kLanes) {
        hn::StoreU(hn::LoadU(d, row + i) * per_row[r], d, row + i);
      }
      if (zero_nan && std::isnan(row[0])) std::fill_n(row, step, T{0});
    }
  }
}

template <class T>
bool all_zero(const T* row, int64_t length) {
  return std::all_of(row, row + length, [](T x) { return x == 0; });
}

template <class T>
void weigh_backward(T* cotangent, int64_t rows, int64_t length, int64_t step, T scale,
                    const T* weights) {
  const Full<T> d;
  for (int64_t r = 0; r < rows; ++r, cotangent += step, weights += step) {
    auto mean = hn::Zero(d);
    for (int64_t i = 0; i < length; i += kLanesOf<T>) {
      mean = hn::MulAdd(hn::LoadU(d, weights + i), load_up_to(cotangent + i, length - i), mean);
    }
    mean = hn::SumOfLanes(d, mean);
    // A row without weights passes nothing on: if they were made zeros, or nothing reads them.
    if (std::isnan(hn::GetLane(mean)) &&
        (all_zero(weights, length) || all_zero(cotangent, length))) {
      std::fill_n(cotangent, step, T{0});
      continue;
    }
    for (int64_t i = 0; i < length; i += kLanesOf<T>) {
      const auto excess = load_up_to(cotangent + i, length - i) - mean;
      hn::StoreU(hn::LoadU(d, weights + i) * excess * hn::Set(d, scale), d, cotangent + i);
    }
  }
}

template <class T>
T magnitude(StridedMatrix<T> matrix, int64_t rows, int64_t columns) {
  if (matrix.column_step != 1) {
    matrix = matrix.transposed();
    std::swap(rows, columns);
  }
  const Full<T> d;
  const int64_t lanes = matrix.column_step == 1 ? kLanesOf<T> : 1;
  auto largest = hn::Zero(d);
  auto trace = hn::Zero(d);  // It becomes NaN at anything that is not finite.
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t i = 0; i < columns; i += lanes) {
      const auto x = load_up_to(matrix.at(r, i).data, std::min(lanes, columns - i));
      largest = hn::Max(largest, hn::Abs(x));
      trace += x * hn::Zero(d);
    }
  }
  return hn::GetLane(hn::MaxOfLanes(d, largest) + hn::SumOfLanes(d, trace));
}

template <class T>
constexpr AttentionLoops<T> kLoops{weigh<T>, weigh_backward<T>, magnitude<T>};

auto best_loops() { return std::tuple(&kLoops<float>, &kLoops<double>); }

}  // namespace
}  // namespace pullback::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::cpu {

HWY_EXPORT(best_loops);

template <class T>
const AttentionLoops<T>& attention_loops() {
  return *std::get<const AttentionLoops<T>*>(HWY_DYNAMIC_DISPATCH(best_loops)());
}

template const AttentionLoops<float>& attention_loops();
template const AttentionLoops<double>& attention_loops();

}  // namespace pullback::cpu
#endif
