// cuBLASLt for one GPU. It is loaded by the first product that needs it.
#pragma once

#include "backends/gpu/cuda/context.h"
#include "backends/gpu/libraries.h"

struct cublasLtContext;

namespace pullback::gpu {

class Cublas {
 public:
  explicit Cublas(const CudaContext& on) : on_(on) {}

  /// Null if cuBLASLt has no algorithm for it.
  std::unique_ptr<Routine> product(const LibraryProduct& wanted);

 private:
  class Matmul;

  const CudaContext& on_;
  cublasLtContext* handle_ = nullptr;
  /// Products run one after the other, so all share it.
  CUdeviceptr workspace_ = 0;
};

}  // namespace pullback::gpu
