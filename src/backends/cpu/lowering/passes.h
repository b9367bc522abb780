// The passes that fuse and pack for the CPU's kernels.
#pragma once

#include "passes/passes.h"

namespace pullback::passes {

/// Computes in f32 what the program computes in float16 or bfloat16.
Program widen_halves(const Program& program);
/// Has attention read keys and values in 16 bits, where `widen_halves` casts them for it.
Program keep_half_caches(const Program& program);
/// Gives products their biases, residuals and activations, and packs their frozen weights. `rounds`
/// says whether the backend packs floats in bfloat16.
Program pack_products(const Program& program, bool rounds);
/// Runs a fused cross-entropy and its backward pass as one step, with packed weights.
Program lower_cross_entropy(const Program& program, bool rounds);
/// Joins frozen depthwise layers with the 1 x 1 layers around them.
Program fuse_separable(const Program& program);
/// Computes on the bytes themselves what lies between dequantisers and a quantiser.
Program lower_quantized(const Program& program);
/// Packs the frozen weights of recurrences and of products of 8-bit integers, and leaves large
/// tables of embeddings in their file.
Program pack_weights(const Program& program);

}  // namespace pullback::passes
