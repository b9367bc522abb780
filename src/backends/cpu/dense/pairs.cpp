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

/// That of AVX-512, which every processor with pairs has.
constexpr int64_t kPanelWidth = 64;
constexpr int64_t kLineWords = kLineBytes / sizeof(float);
/// The pairs of each column that are transposed at a time.
constexpr int64_t kPiece = 64;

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

/// Rounds and writes `count` rows of pairs from `first`, of the panel that starts at `column`.
void pack_piece(StridedMatrix<float> matrix, int64_t depth, int64_t columns, int64_t column,
                int64_t first, int64_t count, float* panels) {
  const int64_t width = tiles<float>().width_at(column, columns);
  const int64_t used = std::min(width, columns - column);
  const int64_t steps = std::min(2 * count, depth - 2 * first);
  const StridedMatrix<float> from = matrix.at(2 * first, column);
  float* const to = panels + column * pairs_in(depth) + first * width;
  if (used < width) std::fill_n(to, count * width, 0.0F);
  if (matrix.column_step == 1) {
    for (int64_t k = 0; k < steps; k += 2) {
      pair_across(from.at(k, 0).data, k + 1 < steps ? from.at(k + 1, 0).data : nullptr, used,
                  to + k / 2 * width);
    }
    return;
  }
  alignas(kAlignment) float staged[kPanelWidth * kPiece];
  for (int64_t i = 0; i < used; ++i) pair_along(from.at(0, i).data, steps, staged + i * count);
  tiles<float>().gather({staged, 1, count}, count, used, to, width);
}

/// `pack`, in pairs, for a matrix whose rows or columns are contiguous. It is read in that order.
void pack_in_pairs(StridedMatrix<float> matrix, int64_t depth, int64_t columns, float* panels) {
  const int64_t height = pairs_in(depth);
  const bool by_rows = matrix.column_step == 1;
  const int64_t piece = by_rows ? 4 : kPiece;
  const int64_t down = divide_up(height, piece);
  const int64_t across = divide_up(columns, kPanelWidth);
  for (int64_t i = 0; i < down * across; ++i) {
    const int64_t first = (by_rows ? i / across : i % down) * piece;
    pack_piece(matrix, depth, columns, (by_rows ? i % across : i / down) * kPanelWidth, first,
               std::min(piece, height - first), panels);
  }
}

bool has_contiguous_axis(StridedMatrix<float> matrix) {
  return matrix.row_step == 1 || matrix.column_step == 1;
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
  const StridedMatrix<float> source{matrix.as<float>(), matrix.strides[0], matrix.strides[1]};
  if (!has_contiguous_axis(source))
    return packed_pairs(clone(matrix, {}, scratch), allocator, scratch);
  const int64_t depth = matrix.shape[0];
  const int64_t columns = matrix.shape[1];
  Array panels = Array::empty(kPairs, {packed_size<float>(pairs_in(depth), columns)}, allocator);
  parallel_for(divide_up(columns, kPanelWidth), depth * kPanelWidth / 4, [&](const Share& share) {
    const int64_t first = share.begin * kPanelWidth;
    pack_in_pairs(source.at(0, first), depth, std::min(columns, share.end * kPanelWidth) - first,
                  panels.as<float>() + first * pairs_in(depth));
  });
  return panels;
}

void multiply_in_pairs(const Gemm<float>& product, Allocator& scratch) {
  Gemm<float> p = product;
  const bool rounds_rows =
      p.a.column_step == 1 && bytes_of<float>(pairs_in(p.depth) * p.columns) <= block_bytes();
  const int64_t least_uses = rounds_rows ? kLeastUses : kLeastUsesOfPass;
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

bool gains_from_pairs_alone(const Gemm<float>& p) {
  return p.depth >= kLeastPairedDepth && std::min(p.rows, p.columns) >= kLeastUses &&
         has_contiguous_axis(p.a) && has_contiguous_axis(p.b);
}

void multiply_in_pairs_alone(const Gemm<float>& product, float* workspace) {
  Gemm<float> p = product;
  const int64_t pairs = pairs_in(p.depth);
  pack_in_pairs(p.b, p.depth, p.columns, workspace);
  p.packed = {workspace, kPairs};
  float* const a = workspace + packed_size<float>(pairs, p.columns);
  // Whole cache lines, and an odd number of them, so that the words of a tile use every set.
  const bool by_rows = p.a.column_step == 1;
  const int64_t pitch = (divide_up(by_rows ? pairs : p.rows, kLineWords) | 1) * kLineWords;
  if (by_rows) {
    for (int64_t i = 0; i < p.rows; ++i) pair_along(p.a.at(i, 0).data, p.depth, a + i * pitch);
  } else {
    for (int64_t k = 0; k < p.depth; k += 2) {
      pair_across(p.a.at(0, k).data, k + 1 < p.depth ? p.a.at(0, k + 1).data : nullptr, p.rows,
                  a + k / 2 * pitch);
    }
  }
  p.a = by_rows ? StridedMatrix<float>{a, pitch} : StridedMatrix<float>{a, 1, pitch};
  p.depth = pairs;
  p.paired = true;
  multiply_alone<float>(p, nullptr);
}

int64_t pairs_workspace_size(int64_t rows, int64_t columns, int64_t depth) {
  constexpr int64_t kPadding = 2 * kLineWords;
  return packed_size<float>(pairs_in(depth), columns) +
         (rows + kPadding) * (pairs_in(depth) + kPadding);
}

}  // namespace pullback::cpu
