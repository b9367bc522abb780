#pragma once

#include "backends/gpu/launch.h"
#include "ops/chain.h"

namespace pullback::gpu {

/// A chain of elementwise ops as one generated kernel, which serves all shapes and strides.
class ChainKernel {
 public:
  /// Only the last instruction may be one that can fail.
  ChainKernel(const ops::Chain& chain, std::span<const DType> inputs);

  /// `arrays` has the inputs and then the outputs. The inputs broadcast to the outputs, which have
  /// one shape. An output may be an input too. `call` is needed for an op that can fail.
  void run(Gpu& gpu, std::span<const Array> arrays, const ir::Call* call = nullptr) const;

 private:
  const KernelSource* source_;
  std::string_view failure_;
};

/// Whether `op` is an elementwise op that a chain can hold.
bool has_elementwise_kernel(const ir::Op& op);

}  // namespace pullback::gpu
