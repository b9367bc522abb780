#pragma once

#include "graph/all_ops.h"
#include "graph/kernel.h"

// Each file of kernels lists its own in the function that is named after it.
namespace pullback::cpu {

ir::Kernels attention_kernels();
ir::Kernels containers_kernels();
ir::Kernels conv_kernels();
ir::Kernels cross_entropy_kernels();
ir::Kernels elementwise_kernels();
ir::Kernels embedding_kernels();
ir::Kernels indexing_kernels();
ir::Kernels int4_gemm_kernels();
ir::Kernels int8_conv_kernels();
ir::Kernels int8_elementwise_kernels();
ir::Kernels int8_gemm_kernels();
ir::Kernels interpolate_kernels();
ir::Kernels linalg_kernels();
ir::Kernels list_kernels();
ir::Kernels matmul_kernels();
ir::Kernels nms_kernels();
ir::Kernels norm_kernels();
ir::Kernels pool_kernels();
ir::Kernels random_kernels();
ir::Kernels recurrent_kernels();
ir::Kernels reduce_kernels();
ir::Kernels rope_kernels();
ir::Kernels rows_kernels();
ir::Kernels separable_kernels();
ir::Kernels slice_kernels();
ir::Kernels sort_kernels();
ir::Kernels special_kernels();
ir::Kernels strings_kernels();
ir::Kernels tree_ensemble_kernels();
ir::Kernels update_kernels();
ir::Kernels view_kernels();

}  // namespace pullback::cpu
