#include "backends/cpu/dense/pairs.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/lowering/keep_winograd.h"
#include "backends/cpu/lowering/passes.h"
#include "graph/rounding_backend.h"
#include "platform/once.h"

namespace pullback {
namespace {

using namespace cpu;

class CpuBackend : public ir::Backend {
 public:
  CpuBackend() : Backend("cpu") {
    for (const auto family : {attention_kernels,     containers_kernels,
                              conv_kernels,          cross_entropy_kernels,
                              elementwise_kernels,   embedding_kernels,
                              indexing_kernels,      int4_gemm_kernels,
                              int8_conv_kernels,     int8_elementwise_kernels,
                              int8_gemm_kernels,     interpolate_kernels,
                              linalg_kernels,        list_kernels,
                              matmul_kernels,        nms_kernels,
                              norm_kernels,          pool_kernels,
                              random_kernels,        recurrent_kernels,
                              reduce_kernels,        rope_kernels,
                              rows_kernels,          separable_kernels,
                              slice_kernels,         sort_kernels,
                              special_kernels,       strings_kernels,
                              tree_ensemble_kernels, update_kernels,
                              view_kernels}) {
      add(family());
    }
    for (const ir::Op* op : ir::all_ops()) {
      if (op->host_kernel != nullptr) add({{*op, op->host_kernel}});
    }
  }

  [[nodiscard]] passes::Program lower(const passes::Program& program) const override {
    return lower_with(program, false);
  }

 protected:
  static passes::Program lower_with(const passes::Program& program, bool rounds) {
    using namespace passes;
    const Program widened = recompute(keep_half_caches(widen_halves(lower_quantized(program))));
    const Program packed = lower_cross_entropy(pack_weights(widened), rounds);
    return fuse_chains(fuse_separable(pack_products(packed, rounds)));
  }
};

class RoundingCpuBackend final : public CpuBackend {
 public:
  RoundingCpuBackend() {
    add(rounding_attention_kernels());
    add(rounding_conv_kernels());
    add(rounding_cross_entropy_kernels());
    add(rounding_matmul_kernels());
    add(rounding_recurrent_kernels());
  }

  [[nodiscard]] passes::Program lower(const passes::Program& program) const override {
    return passes::keep_winograd(lower_with(program, true));
  }
};

}  // namespace

const ir::Backend& ir::cpu_backend() {
  return platform::once([] { return CpuBackend(); });
}

const ir::Backend& ir::rounding_cpu_backend() {
  if (!gains_from_pairs()) return cpu_backend();
  return platform::once([] { return RoundingCpuBackend(); });
}

}  // namespace pullback
