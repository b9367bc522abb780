// cuBLASLt and cuDNN for one GPU. Each is loaded by the first routine that needs it.
#pragma once

#include "backends/gpu/cuda/context.h"
#include "backends/gpu/libraries.h"

struct cublasLtContext;
struct cudnnContext;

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

class Cudnn {
 public:
  explicit Cudnn(const CudaContext& on) : on_(on) {}

  /// Null if cuDNN is not installed, or has no deterministic algorithm for it.
  std::unique_ptr<Routine> convolution(const LibraryConvolution& wanted);

 private:
  const CudaContext& on_;
  cudnnContext* handle_ = nullptr;
};

}  // namespace pullback::gpu
