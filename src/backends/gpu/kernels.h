#pragma once

#include "graph/all_ops.h"
#include "graph/kernel.h"

// Each file of kernels lists its own in the function that is named after it.
namespace pullback::gpu {

ir::Kernels attention_kernels();
ir::Kernels conv_kernels();
ir::Kernels cross_entropy_kernels();
ir::Kernels elementwise_kernels();
ir::Kernels indexing_kernels();
ir::Kernels interpolate_kernels();
ir::Kernels matmul_kernels();
ir::Kernels movement_kernels();
ir::Kernels norm_kernels();
ir::Kernels pool_kernels();
ir::Kernels random_kernels();
ir::Kernels recurrent_kernels();
ir::Kernels reduce_kernels();
ir::Kernels rope_kernels();
ir::Kernels softmax_kernels();
ir::Kernels sort_kernels();
ir::Kernels update_kernels();

/// Whether the call's products may round their operands, as `precision="bfloat16"` allows.
bool may_round(const ir::Call& call);

}  // namespace pullback::gpu
