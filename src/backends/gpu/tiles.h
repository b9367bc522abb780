// Our own kernel for large matrix products, and for convolutions as products that are never spelled
// out in memory.
#pragma once

#include "backends/gpu/epilogue.h"

namespace pullback::gpu {

/// As kernels/tiles.cl numbers them.
enum class ConvPass : std::uint8_t { kForward, kTransposed, kWeightGrad };

/// y[row, column] = the sum over the depth of a[row, step] * b[step, column], for each matrix of a
/// batch. The arrays give only their first elements and dtypes, and nothing is empty.
///
/// In a convolution `a` is an image. The rows are the result's pixels, and the steps are the taps
/// and then the channels; for a weight's gradient it is the reverse. A row and a step meet at
/// `origin` plus the moves of both, and outside the `image` they read zero. A transposed
/// convolution is given with the moves and the origin of the forward one.
struct Contraction {
  /// The axes that count the rows, or the steps.
  struct Nest {
    Dims lengths;
    Dims a_strides;
    Dims other_strides;  ///< In `y` for the rows, and in `b` for the steps.
    Dims moves = {};     ///< For each spatial axis.
  };

  Array a;
  Array b;
  Array y;
  Dims batch;
  Dims a_batch;
  Dims b_batch;
  Dims y_batch;
  Nest rows;
  Nest depth;
  int64_t columns;
  int64_t b_column;
  int64_t y_column;
  int64_t bias_step = 0;  ///< From one matrix to the next.
  ConvPass pass = ConvPass::kForward;
  Dims image = {};
  Dims origin = {};
};

void multiply_tiles(ir::Call& call, const Contraction& product, const DeviceEpilogue& epilogue);

/// Whether `multiply_tiles` computes float32 on tensor cores, from two halves of each number.
bool splits_floats(const Gpu& gpu);

}  // namespace pullback::gpu
