#include "backends/cpu/reduce_loops.h"

#include <algorithm>
#include <type_traits>

#include "backends/cpu/targets.h"
#include "tensor/convert.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/reduce_loops.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using std::int64_t;
using enum ReduceOp;

template <ReduceOp kOp, class T>
struct VectorReducer {
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  static constexpr T kNeutral = neutral<kOp, T>();

  template <class W>
  static HWY_INLINE W join(W a, W b) {
    if constexpr (kOp == kSum) {
      return a + b;
    } else if constexpr (kOp == kProduct) {
      return a * b;
    } else if constexpr (std::is_integral_v<T>) {
      return kOp == kMax ? hn::Max(a, b) : hn::Min(a, b);
    } else {
      return kOp == kMax ? math::maximum(a, b) : math::minimum(a, b);
    }
  }

  template <class Tag>
  static HWY_INLINE T join_lanes(Tag d, hn::Vec<Tag> x) {
#if HWY_TARGET != HWY_SCALAR
    if constexpr (hn::MaxLanes(Tag()) > 1) {
      const hn::Half<Tag> half;
      return join_lanes(half, join(hn::LowerHalf(half, x), hn::UpperHalf(half, x)));
    }
#endif
    static_cast<void>(d);
    return hn::GetLane(x);
  }

  static void each_row(const void* matrix, int64_t rows, int64_t columns, int64_t stride,
                       void* result) {
    const D d;
    const auto lanes = static_cast<int64_t>(hn::Lanes(d));
    const V nothing = hn::Set(d, kNeutral);
    for (int64_t row = 0; row < rows; ++row) {
      const T* x = static_cast<const T*>(matrix) + row * stride;
      V total = nothing;
      int64_t i = 0;
      // Runs of limited length keep the rounding error small however few lanes there are.
      while (i + 4 * lanes <= columns) {
        V a = nothing;
        V b = nothing;
        for (const int64_t end = std::min(columns, i + 64 * lanes); i + 4 * lanes <= end;
             i += 4 * lanes) {
          a = join(a, join(hn::LoadU(d, x + i), hn::LoadU(d, x + i + lanes)));
          b = join(b, join(hn::LoadU(d, x + i + 2 * lanes), hn::LoadU(d, x + i + 3 * lanes)));
        }
        total = join(total, join(a, b));
      }
      for (; i + lanes <= columns; i += lanes) total = join(total, hn::LoadU(d, x + i));
      if (i < columns) {
        total = join(total, hn::IfThenElse(hn::FirstN(d, columns - i),
                                           math::load_first(d, x + i, columns - i), nothing));
      }
      static_cast<T*>(result)[row] = join_lanes(d, total);
    }
  }

  /// Joins `rows` rows, 8 or fewer, at one vector's worth of columns.
  template <class Load>
  static HWY_INLINE V join_rows(const T* x, int64_t rows, int64_t stride, Load load) {
    if (rows == 8) {
      return join(
          join(join(load(x), load(x + stride)), join(load(x + 2 * stride), load(x + 3 * stride))),
          join(join(load(x + 4 * stride), load(x + 5 * stride)),
               join(load(x + 6 * stride), load(x + 7 * stride))));
    }
    V total = load(x);
    for (int64_t row = 1; row < rows; ++row) total = join(total, load(x + row * stride));
    return total;
  }

  static void each_column(const void* matrix, int64_t rows, int64_t columns, int64_t stride,
                          void* result) {
    const D d;
    const auto lanes = static_cast<int64_t>(hn::Lanes(d));
    const int64_t rest = columns % lanes;
    const int64_t whole = columns - rest;
    auto* out = static_cast<T*>(result);
    V last = hn::Set(d, kNeutral);
    for (int64_t row = 0; row < rows; row += 8) {
      const T* x = static_cast<const T*>(matrix) + row * stride;
      const int64_t count = std::min<int64_t>(rows - row, 8);
      for (int64_t i = 0; i < whole; i += lanes) {
        const V part =
            join_rows(x + i, count, stride, [&](const T* at) HWY_ATTR { return hn::LoadU(d, at); });
        hn::StoreU(row == 0 ? part : join(part, hn::LoadU(d, out + i)), d, out + i);
      }
      if (rest == 0) continue;
      last = join(last, join_rows(x + whole, count, stride, [&](const T* at) HWY_ATTR {
                    return math::load_first(d, at, rest);
                  }));
    }
    if (rest != 0) math::store_first(last, d, out + whole, rest);
  }

  static constexpr ReduceLoops kFold{each_row, each_column};
};

template <class T>
ReduceLoops fold_of(ReduceOp reduction) {
  if constexpr (std::is_floating_point_v<T>) {
    if (reduction == kSum) return VectorReducer<kSum, T>::kFold;
    if (reduction == kProduct) return VectorReducer<kProduct, T>::kFold;
  }
  return reduction == kMax ? VectorReducer<kMax, T>::kFold : VectorReducer<kMin, T>::kFold;
}

}  // namespace

/// Any reduction of floats, and the extremes of int64.
ReduceLoops vector_fold(ReduceOp reduction, DType dtype) {
  if (dtype == DType::kInt64) return fold_of<int64_t>(reduction);
  return dtype == DType::kFloat32 ? fold_of<float>(reduction) : fold_of<double>(reduction);
}

}  // namespace pullback::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::cpu {
namespace {

using std::int64_t;
using enum ReduceOp;

template <ReduceOp kOp, class T>
struct IntegerReducer {
  static T join(T a, T b) {
    if constexpr (kOp == kSum) return a + b;
    if constexpr (kOp == kProduct) return a * b;
    return kOp == kMax ? std::max(a, b) : std::min(a, b);
  }

  static void each_row(const void* matrix, int64_t rows, int64_t columns, int64_t stride,
                       void* result) {
    constexpr T kNeutral = neutral<kOp, T>();
    for (int64_t row = 0; row < rows; ++row) {
      const T* x = static_cast<const T*>(matrix) + row * stride;
      T totals[] = {kNeutral, kNeutral, kNeutral, kNeutral};
      int64_t i = 0;
      for (; i + 4 <= columns; i += 4) {
#pragma GCC unroll 4
        for (int64_t j = 0; j < 4; ++j) totals[j] = join(totals[j], x[i + j]);
      }
      T total = join(join(totals[0], totals[1]), join(totals[2], totals[3]));
      for (; i < columns; ++i) total = join(total, x[i]);
      static_cast<T*>(result)[row] = total;
    }
  }

  static void each_column(const void* matrix, int64_t rows, int64_t columns, int64_t stride,
                          void* result) {
    auto* out = static_cast<T*>(result);
    std::fill_n(out, columns, neutral<kOp, T>());
    for (int64_t row = 0; row < rows; ++row) {
      const T* x = static_cast<const T*>(matrix) + row * stride;
#pragma omp simd
      for (int64_t i = 0; i < columns; ++i) out[i] = join(out[i], x[i]);
    }
  }

  static constexpr ReduceLoops kFold{each_row, each_column};
};

template <class T>
ReduceLoops integer_fold(ReduceOp reduction) {
  using Wrapping = std::make_unsigned_t<T>;
  constexpr ReduceLoops kFolds[] = {IntegerReducer<kSum, Wrapping>::kFold,
                                    IntegerReducer<kProduct, Wrapping>::kFold,
                                    IntegerReducer<kMax, T>::kFold, IntegerReducer<kMin, T>::kFold};
  return kFolds[static_cast<size_t>(reduction)];
}

}  // namespace

HWY_EXPORT(vector_fold);

ReduceLoops find_reduce_loops(ReduceOp reduction, DType dtype) {
  if (is_float(dtype) || (dtype == DType::kInt64 && reduction >= kMax)) {
    return HWY_DYNAMIC_DISPATCH(vector_fold)(reduction, dtype);
  }
  if (dtype == DType::kBool) return integer_fold<std::uint8_t>(reduction);
  return dtype == DType::kInt32 ? integer_fold<std::int32_t>(reduction)
                                : integer_fold<std::uint64_t>(reduction);
}

}  // namespace pullback::cpu
#endif
