#pragma once

#include <memory>
#include <vector>

#include "graph/op.h"

// The ops that the CPU's lowering passes make.
namespace pullback::ops {

/// A depthwise layer with the 1 x 1 layer before it, the one after it, or both. They run a band of
/// rows at a time, so that the wide images between them never leave the cache.
struct Separable : ir::Object {
  /// The shape of `image` after the first `count` layers.
  [[nodiscard]] Dims shape_after(Dims image, size_t count) const;
  [[nodiscard]] int64_t multiply_adds(const Dims& image) const;

  std::vector<ir::Attributes> layers;  ///< Those of each `conv_layer`. Only the last has an addend.
  std::vector<Dims> filters;           ///< The shape of each one's filter.
  size_t depthwise = 0;
};

/// Takes the image, in f32 with two spatial axes, and then each layer's other operands.
Tensor run_separable(const Tensors& inputs, std::shared_ptr<Separable> layers);

/// A matrix in the CPU's own form, for the right side of a product. One in float16 or bfloat16
/// stays that small, and stands for its values in f32; so does a filter.
Tensor pack_matrix(const Tensor& matrix);

/// The same for the first `rows` rows of a matrix of 4-bit integers. `bytes` is [columns, blocks,
/// block / 2], and the scales and zero points, in f32, broadcast to [columns, blocks, 1].
Tensor pack_int4(const Tensor& bytes, const Tensor& scales, const Tensor& zeros, int64_t rows,
                 bool allows_int8);

/// The transpose of what either of those gave, in the same memory.
Tensor transpose_packed(const Tensor& matrix);

/// A table of embeddings as it lies in its file, where it may be misaligned.
Tensor pack_table(const Tensor& table);

/// The rows of such a table, at int64 indices that are in range.
Tensor take_rows(const Tensor& table, const Tensor& indices);

/// A filter in the CPU's own form, for a convolution.
Tensor pack_filter(const Tensor& filter, int64_t groups);

/// A matrix of 8-bit integers in the CPU's own form, for `matmul_int8`.
Tensor pack_int8(const Tensor& matrix);

/// (a - a_zero) (b - b_zero) in i32, for 8-bit operands. The zero
/// points are i32, and constant along the sum.
Tensor matmul_int8(const Tensor& a, const Tensor& packed, const Tensor& a_zero,
                   const Tensor& b_zero);

/// The recurrent weight of an LSTM or a GRU in the CPU's own form.
Tensor pack_recurrent(const Tensor& weight);

}  // namespace pullback::ops
