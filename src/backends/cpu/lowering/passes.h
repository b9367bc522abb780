// The passes that fuse and pack for the CPU's kernels.
#pragma once

#include "passes/passes.h"

namespace pullback::passes {

/// Computes in f32 what the program computes in float16 or bfloat16.
Program widen_halves(const Program& program);
/// Gives products their biases, residuals and activations, and packs their frozen weights.
Program fuse_epilogues(const Program& program);
/// Joins frozen depthwise layers with the 1 x 1 layers around them.
Program fuse_separable(const Program& program);
/// Computes on the bytes themselves what lies between dequantisers and a quantiser.
Program lower_quantized(const Program& program);
/// Packs the frozen weights of recurrences and of products of 8-bit integers.
Program pack_weights(const Program& program);

}  // namespace pullback::passes
