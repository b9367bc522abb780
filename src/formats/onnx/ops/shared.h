#pragma once

#include "formats/onnx/node.h"
#include "ops/ranked.h"

// What the importers of several families share.
namespace pullback::onnx {

/// `x` in the type that kernels compute in, so that a composite rounds to a narrow one only once.
inline Tensor widened(const Tensor& x) { return astype(x, compute_type(x.dtype())); }

/// `x`, known to have `rank` axes.
inline Tensor with_rank(const Tensor& x, int64_t rank) {
  return x.has_rank() && x.rank() == rank ? x : ops::ensure_shape(x, Dims(rank, kUnknown));
}

/// `x + bias`, where `bias` may be undefined.
inline Tensor plus(const Tensor& x, const Tensor& bias) { return bias.defined() ? x + bias : x; }

/// `x * factor`, with no op for a factor of 1.
inline Tensor scaled(const Tensor& x, double factor) { return factor == 1 ? x : x * factor; }

/// A vector with one entry for each channel, shaped to broadcast against `image`.
inline Tensor per_channel(const Tensor& vector, const Tensor& image) {
  return with_trailing_axes(vector, early_rank(image) - 2);
}

/// An axis of `x`, counted from the start. Fails if `x` lacks it; when it runs, at the latest.
Tensor axis_of(const Tensor& x, int64_t axis);

/// `merge_from`, for an axis that `x` must have.
Tensor merge_from_axis(const Tensor& x, int64_t axis);

/// `swapaxes`, where the graph may compute one of the axes. The other counts from the end.
Tensor swap_axes(const Tensor& x, const Tensor& axis, int64_t other);

/// `x` with elements added before and after its last axis.
Tensor pad_last(const Tensor& x, const Operand& before, const Operand& after,
                const PadOptions& options = {});

/// An activation that an attribute names, as recurrent and fused ops do.
struct NamedActivation {
  std::string_view name;
  size_t parameter_count;
  /// The defaults of its parameters.
  double alpha;
  double beta;
  Tensor (*function)(const Tensor& x, double alpha, double beta);

  Tensor operator()(const Tensor& x) const { return function(x, alpha, beta); }
};

/// The activation of this name, in any case. Throws `Unsupported`.
NamedActivation find_activation(std::string_view name);

/// The window that `strides`, `dilations` and `pads` describe. Each list is empty, or has an entry
/// for each of the same axes.
Window explicit_window_of(const OnnxNode& node);

/// The same with `auto_pad`.
Window window_of(const OnnxNode& node);

/// The weight of a convolution, which `kernel_shape` only repeats.
Tensor checked_weight(const OnnxNode& node, const Tensor& weight);

/// What AveragePool and GlobalAveragePool make of `x`.
Tensor average_windows(const OnnxNode& node, const Tensor& x);
Tensor global_average_pool(const Tensor& x);

/// The convolution that a node's attributes describe. `bias` may be undefined.
Tensor convolve(const OnnxNode& node, const Tensor& x, const Tensor& weight,
                const Tensor& bias = {});

/// A quantised array less its zero point, which may be undefined, in a type wide enough for sums.
Tensor centered(const Tensor& x, const Tensor& zero_point);

/// Gemm, of inputs 0 to 2.
Tensor gemm(const OnnxNode& node);

/// [batch, length, heads * size] as [batch, heads, length, size], and back.
Tensor split_heads(const Tensor& x, int64_t heads);
Tensor merge_heads(const Tensor& x);

/// Keys or values with each head repeated for the heads of `query` that share it.
Tensor share_heads(const Tensor& x, const Tensor& query);

/// Scores squeezed into the bounds of `softcap`, if the node has one. Masks must come after this,
/// which would make their infinities finite.
Tensor soft_capped(const OnnxNode& node, const Tensor& scores);

/// Turns the first features of `x` in pairs, by angles that broadcast against one of each pair.
Tensor rotate(const Tensor& x, const Tensor& cosines, const Tensor& sines, bool interleaved);

}  // namespace pullback::onnx
