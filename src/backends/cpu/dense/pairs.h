#pragma once

#include "backends/cpu/dense/gemm.h"
#include "graph/backend.h"

// Products whose operands are rounded to bfloat16. Two steps of the sum share a word (`kPairs`), so
// such a product is blocked and packed as an f32 product of half the depth.
namespace pullback::cpu {

/// Whether this processor multiplies pairs faster than floats. Nothing below may be called if not.
bool gains_from_pairs();

/// How much faster.
double pair_speedup();

/// A shorter sum gains nothing, and is often arithmetic on coordinates, which must not be rounded.
inline constexpr int64_t kLeastPairedDepth = 16;

/// An element must be used so often to repay its rounding in the cache, and in a pass over memory.
inline constexpr int64_t kLeastUses = 24;
inline constexpr int64_t kLeastUsesOfPass = 64;

constexpr int64_t pairs_in(int64_t count) { return (count + 1) / 2; }

/// Rounds `count` floats into pairs. An odd one out is paired with zero.
void pair_neighbours(const float* from, int64_t count, float* to);

/// A stack of f32 matrices, [count, rows, depth], with pairs along its last axis. Each matrix is
/// row-major, or column-major if the given ones are.
Array paired(const Array& stack, Allocator& allocator);

/// The same for one matrix.
Array paired(StridedMatrix<float> matrix, int64_t rows, int64_t depth, Allocator& allocator);

/// A product's left operand in pairs, in the layout that the microkernel reads best.
Array paired_left(const Gemm<float>& product, Allocator& allocator);

/// `packed_matrix` in `kPairs`, for a matrix in f32.
Array packed_pairs(const Array& matrix, Allocator& allocator, Allocator& scratch);

/// `multiply`, with both operands rounded if the product is large enough to repay that.
void multiply_in_pairs(const Gemm<float>& product, Allocator& scratch);

/// That if `rounds`, which only f32 may, and otherwise `multiply`.
template <class T>
void multiply_rounding_if(bool rounds, const Gemm<T>& product, Allocator& scratch) {
  if constexpr (std::is_same_v<T, float>) {
    if (rounds) return multiply_in_pairs(product, scratch);
  }
  multiply(product, scratch);
}

/// Whether a product that is not packed suits `multiply_in_pairs_alone`.
bool gains_from_pairs_alone(const Gemm<float>& product);

/// Rounds both operands into the workspace, and multiplies them on the calling thread.
void multiply_in_pairs_alone(const Gemm<float>& product, float* workspace);

/// The workspace for that, and for any product with no greater lengths.
int64_t pairs_workspace_size(int64_t rows, int64_t columns, int64_t depth);

// The kernels that take the place of the usual ones at this precision.
ir::Kernels rounding_attention_kernels();
ir::Kernels rounding_conv_kernels();
ir::Kernels rounding_cross_entropy_kernels();
ir::Kernels rounding_matmul_kernels();
ir::Kernels rounding_recurrent_kernels();

}  // namespace pullback::cpu
