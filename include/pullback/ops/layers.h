#pragma once

#include <cstdint>
#include <optional>

#include "pullback/ops/nn.h"

// Attention, and other layers that are made of those in nn.h.
namespace pullback {

struct AttentionOptions {
  /// Broadcasts to the scores, [..., queries, keys]. Bools say which keys a query may see, and
  /// floats are added. A query that may see no key gives zeros.
  Tensor mask = {};
  /// A query sees only the keys up to its own position, both counted from the start.
  bool causal = false;
  /// Multiplies the scores; by default 1 / sqrt(depth).
  std::optional<double> scale = {};
};

/// softmax(queries keys^T * scale) values. All three are [..., positions, depth].
Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                 const AttentionOptions& options = {});

/// `attention` for each of `heads` equal parts of the last axis, with the results side by side. A
/// mask broadcasts to [..., heads, queries, keys].
Tensor multi_head_attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                            std::int64_t heads, const AttentionOptions& options = {});

/// The transpose of `extract_patches`: adds each of `patches`, [batch, channels, kernel...,
/// output...], into its window of an image with the spatial `size`.
Tensor fold_patches(const Tensor& patches, const Ints& size, const Window& window = {});

/// Where `max_pool` finds each of its results, as an int64 index into its channel's flattened
/// image.
Tensor max_pool_indices(const Tensor& x, const Shape& kernel, const Window& window = {});

/// `x` with the first `lengths[b]` steps of each sequence `b` reversed.
Tensor reverse_steps(const Tensor& x, const Tensor& lengths, std::int64_t time_axis = 1,
                     std::int64_t batch_axis = 0);

}  // namespace pullback
