#include "backends/cpu/dense/pairs.h"

#include <algorithm>

#include "backends/cpu/dense/mixed_kernels.h"
#include "tensor/fail.h"
#include "tensor/parallel.h"

#ifdef __x86_64__
#include <immintrin.h>
#define PULLBACK_BF16 __attribute__((target("avx512f,avx512bw,avx512dq,avx512bf16")))
#endif

namespace pullback::cpu {
namespace {

#ifdef __x86_64__
constexpr int64_t kLanes = 16;

__mmask16 first_lanes(int64_t count) {
  return static_cast<__mmask16>((1U << std::clamp<int64_t>(count, 0, kLanes)) - 1);
}

/// The 16 floats of `low` and then those of `high`, in bfloat16.
PULLBACK_BF16 __m512i rounded(__m512 low, __m512 high) {
  return reinterpret_cast<__m512i>(_mm512_cvtne2ps_pbh(high, low));
}

PULLBACK_BF16 void pair_along(const float* from, int64_t count, float* to) {
  for (; count >= 2 * kLanes; count -= 2 * kLanes, from += 2 * kLanes, to += kLanes)
    _mm512_storeu_si512(to, rounded(_mm512_loadu_ps(from), _mm512_loadu_ps(from + kLanes)));
  if (count == 0) return;
  const __m512 low = _mm512_maskz_loadu_ps(first_lanes(count), from);
  const __m512 high = _mm512_maskz_loadu_ps(first_lanes(count - kLanes), from + kLanes);
  _mm512_mask_storeu_epi32(to, first_lanes(pairs_in(count)), rounded(low, high));
}

/// The same for consecutive rows of three floats, such as the pixels of a colour picture.
PULLBACK_BF16 void pair_triples(const float* from, int64_t rows, float* to) {
  constexpr __mmask16 kThreeOfFour = 0x7777;
  for (; rows >= 8; rows -= 8, from += 24, to += kLanes) {
    _mm512_storeu_si512(to, rounded(_mm512_maskz_expandloadu_ps(kThreeOfFour, from),
                                    _mm512_maskz_expandloadu_ps(kThreeOfFour, from + 12)));
  }
  for (; rows > 0; --rows, from += 3, to += 2) pair_along(from, 3, to);
}

/// Pairs each float of `even` with that of `odd`, or with zero if that is null.
PULLBACK_BF16 void pair_across(const float* even, const float* odd, int64_t count, float* to) {
  const __m512i zip = _mm512_set_epi16(31, 15, 30, 14, 29, 13, 28, 12, 27, 11, 26, 10, 25, 9, 24, 8,
                                       23, 7, 22, 6, 21, 5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0);
  for (int64_t i = 0; i < count; i += kLanes) {
    const __mmask16 lanes = first_lanes(count - i);
    const __m512 low = _mm512_maskz_loadu_ps(lanes, even + i);
    const __m512 high =
        odd != nullptr ? _mm512_maskz_loadu_ps(lanes, odd + i) : _mm512_setzero_ps();
    _mm512_mask_storeu_epi32(to + i, lanes, _mm512_permutexvar_epi16(zip, rounded(low, high)));
  }
}
#else
void pair_along(const float*, int64_t, float*) { fail("this processor has no bfloat16 products"); }
void pair_triples(const float*, int64_t, float*) { pair_along(nullptr, 0, nullptr); }
void pair_across(const float*, const float*, int64_t, float*) { pair_along(nullptr, 0, nullptr); }
#endif

Array borrowed(StridedMatrix<float> matrix, int64_t rows, int64_t columns) {
  return {DType::kFloat32,
          {rows, columns},
          {matrix.row_step, matrix.column_step},
          reinterpret_cast<std::byte*>(const_cast<float*>(matrix.data))};
}

Array paired_matrix(const Array& matrix, Allocator& allocator) {
  const Array stack =
      paired(matrix.view(join({1}, matrix.shape), join({0}, matrix.strides)), allocator);
  return stack.view(stack.shape.sub(1), stack.strides.sub(1));
}

}  // namespace

bool gains_from_pairs() { return mixed_kernels().pairs.multiply != nullptr; }

double pair_speedup() { return mixed_kernels().pairs.speedup; }

void pair_neighbours(const float* from, int64_t count, float* to) { pair_along(from, count, to); }

Array paired(const Array& stack, Allocator& allocator) {
  const int64_t rows = stack.shape[1];
  const int64_t depth = stack.shape[2];
  const int64_t pairs = pairs_in(depth);
  const Dims shape{stack.shape[0], rows, pairs};
  const Dims& steps = stack.strides;
  const float* from = stack.as<float>();
  if (steps[2] == 1 || depth == 1) {
    Array result = Array::empty(DType::kFloat32, shape, allocator);
    parallel_for(shape[0] * rows, 4 + depth / 4, [&](const Share& share) {
      if (shape[0] == 1 && depth == 3 && steps[1] == 3) {
        return pair_triples(from + 3 * share.begin, share.end - share.begin,
                            result.as<float>() + 2 * share.begin);
      }
      int64_t matrix = share.begin / rows;
      for (int64_t i = share.begin, row = i % rows; i < share.end; ++i) {
        pair_along(from + matrix * steps[0] + row * steps[1], depth,
                   result.as<float>() + i * pairs);
        if (++row < rows) continue;
        row = 0;
        ++matrix;
      }
    });
    return result;
  }
  if (steps[1] != 1) return paired(clone(stack, {}, allocator), allocator);
  Array result = Array::empty(DType::kFloat32, shape, {pairs * rows, 1, rows}, allocator);
  parallel_for(shape[0] * pairs, 4 + rows / 2, [&](const Share& share) {
    for (int64_t i = share.begin; i < share.end; ++i) {
      const int64_t k = i % pairs * 2;
      const float* even = from + i / pairs * steps[0] + k * steps[2];
      pair_across(even, k + 1 < depth ? even + steps[2] : nullptr, rows,
                  result.as<float>() + i * rows);
    }
  });
  return result;
}

Array paired(StridedMatrix<float> matrix, int64_t rows, int64_t depth, Allocator& allocator) {
  return paired_matrix(borrowed(matrix, rows, depth), allocator);
}

Array paired_left(const Gemm<float>& product, Allocator& allocator) {
  const Array a = paired(product.a, product.rows, product.depth, allocator);
  return mixed_kernels().pairs.prefers_rows ? contiguous(a, allocator) : a;
}

Array packed_pairs(const Array& matrix, Allocator& allocator, Allocator& scratch) {
  Array panels = packed_matrix(paired_matrix(matrix.transposed({1, 0}), scratch).transposed({1, 0}),
                               allocator);
  panels.dtype = kPairs;
  return panels;
}

void multiply_in_pairs(const Gemm<float>& product, Allocator& scratch) {
  Gemm<float> p = product;
  const bool rounds_rows =
      p.a.column_step == 1 && bytes_of<float>(pairs_in(p.depth) * p.columns) <= block_bytes();
  // An element must be used so often to repay its rounding: more if that is a pass over memory.
  const int64_t least_uses = rounds_rows ? 24 : 64;
  if (p.packed != nullptr || p.depth < kLeastPairedDepth ||
      std::min(p.rows, p.columns) < least_uses)
    return multiply(p, scratch);
  if (rounds_rows) {
    const Array panels = packed_pairs(borrowed(p.b, p.depth, p.columns), scratch, scratch);
    p.packed = {panels.data, kPairs};
    return multiply(p, scratch);
  }
  const Array a = paired_left(p, scratch);
  const Array b = paired(p.b.transposed(), p.columns, p.depth, scratch);
  p.a = {a.as<float>(), a.strides[0], a.strides[1]};
  p.b = {b.as<float>(), b.strides[1], b.strides[0]};
  p.depth = pairs_in(p.depth);
  p.paired = true;
  multiply(p, scratch);
}

}  // namespace pullback::cpu
