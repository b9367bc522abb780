#include "backends/cpu/dense/cache_products.h"

#include <algorithm>
#include <type_traits>

#include "backends/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/dense/cache_products.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/dense/epilogue-inl.h"
#include "backends/cpu/halves-inl.h"

HWY_BEFORE_NAMESPACE();
namespace pullback::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kMostRows = 4;
/// So many positions stay in the level 1 cache, for further rows and columns.
constexpr int64_t kBlock = 32;

/// Loads part of a key or a value, and fetches that of the next block. The hardware's prefetcher
/// would stop at the end of each page.
template <class Stored>
HWY_INLINE VectorOf<float> stream(const Stored* from, int64_t count, int64_t step) {
  __builtin_prefetch(from + kBlock * step, 0, 2);
  if constexpr (std::is_same_v<Stored, float>) {
    return load_up_to(from, count);
  } else {
    return load_widened(Full<float>(), from);
  }
}

/// Queries times the keys from `first` to `last`, which are columns of B.
template <class Stored, int kRows>
void score(const Gemm<float>& p, StridedMatrix<Stored> b, int64_t row, int64_t first,
           int64_t last) {
  const Full<float> d;
  const StridedMatrix<float> queries = p.a.at(row, 0);
  const int64_t depth = p.depth;
  for (int64_t position = first; position < last; ++position) {
    const Stored* key = b.at(0, position).data;
    VectorOf<float> sums[kRows];
    PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) sums[r] = hn::Zero(d);
    for (int64_t k = 0; k < depth; k += kLanesOf<float>) {
      const auto part = stream(key + k, depth - k, b.column_step);
      PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) {
        const auto query = load_up_to(queries.data + r * queries.row_step + k, depth - k);
        sums[r] = hn::MulAdd(query, part, sums[r]);
      }
    }
    PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) {
      p.c[(row + r) * p.c_step + position] = hn::GetLane(hn::SumOfLanes(d, sums[r]));
    }
  }
}

/// Adds weights times the values from `first` to `last`, which are rows of B.
template <class Stored, int kRows>
void mix(const Gemm<float>& p, StridedMatrix<Stored> b, int64_t row, int64_t first, int64_t last) {
  constexpr int kVectors = kTileVectors<float>;
  constexpr int64_t kLanes = kLanesOf<float>;
  const Full<float> d;
  const StridedMatrix<float> weights = p.a.at(row, 0);
  for (int64_t column = 0; column < p.columns; column += kVectors * kLanes) {
    const int64_t width = p.columns - column;
    VectorOf<float> sums[kVectors][kRows];
    PULLBACK_UNROLL for (int i = 0; i < kVectors * kRows; ++i) sums[i / kRows][i % kRows] =
        hn::Zero(d);
    for (int64_t position = first; position < last; ++position) {
      const Stored* value = b.at(position, column).data;
      PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) {
        if (v * kLanes >= width) continue;
        const auto part = stream(value + v * kLanes, width - v * kLanes, b.row_step);
        PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) {
          const auto weight = hn::Set(d, weights.data[r * weights.row_step + position]);
          sums[v][r] = hn::MulAdd(weight, part, sums[v][r]);
        }
      }
    }
    PULLBACK_UNROLL for (int v = 0; v < kVectors; ++v) {
      const int64_t count = width - v * kLanes;
      if (count <= 0) continue;
      PULLBACK_UNROLL for (int r = 0; r < kRows; ++r) {
        float* to = p.c + (row + r) * p.c_step + column + v * kLanes;
        store_up_to<float>(first == 0 ? sums[v][r] : sums[v][r] + load_up_to(to, count), to, count);
      }
    }
  }
}

template <class S>
void multiply_stored(const Gemm<float>& p, const void* cache) {
  constexpr decltype(&score<S, 1>) kLoops[2][kMostRows] = {
      {score<S, 1>, score<S, 2>, score<S, 3>, score<S, 4>},
      {mix<S, 1>, mix<S, 2>, mix<S, 3>, mix<S, 4>}};
  const StridedMatrix<S> b{static_cast<const S*>(cache), p.b.row_step, p.b.column_step};
  const bool mixes = b.column_step == 1;
  const int64_t positions = mixes ? p.depth : p.columns;
  for (int64_t first = 0; first < positions; first += kBlock) {
    for (int64_t row = 0; row < p.rows; row += kMostRows) {
      const auto loop = kLoops[mixes ? 1 : 0][std::min(kMostRows, p.rows - row) - 1];
      loop(p, b, row, first, std::min(first + kBlock, positions));
    }
  }
}

/// `cache` has the strides of B.
void multiply_in_blocks(const Gemm<float>& p, const void* cache, DType dtype) {
  if (dtype == DType::kFloat32) return multiply_stored<float>(p, cache);
  dtype == DType::kFloat16 ? multiply_stored<Float16>(p, cache)
                           : multiply_stored<BFloat16>(p, cache);
}

}  // namespace
}  // namespace pullback::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pullback::cpu {
namespace {

HWY_EXPORT(multiply_in_blocks);

}  // namespace

template <class T>
bool multiply_with_cache(const Gemm<T>& product) {
  if constexpr (std::is_same_v<T, float>) {
    if (product.rows <= kFewQueries && product.depth > 0 && product.a.column_step == 1 &&
        (product.b.column_step == 1 || product.b.row_step == 1)) {
      HWY_DYNAMIC_DISPATCH(multiply_in_blocks)(product, product.b.data, DType::kFloat32);
      return true;
    }
  }
  return false;
}

void multiply_with_half_cache(const Gemm<float>& product, StridedMatrix<std::uint16_t> cache,
                              DType dtype) {
  Gemm<float> strided = product;
  strided.b = {nullptr, cache.row_step, cache.column_step};
  HWY_DYNAMIC_DISPATCH(multiply_in_blocks)(strided, cache.data, dtype);
}

template bool multiply_with_cache(const Gemm<float>&);
template bool multiply_with_cache(const Gemm<double>&);

}  // namespace pullback::cpu
#endif
