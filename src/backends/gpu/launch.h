// Starting a kernel. Its variant follows from the arguments: see kernels/prelude.cl.
#pragma once

#include <concepts>
#include <initializer_list>

#include "backends/gpu/gpu.h"
#include "backends/gpu/kernel_source.h"
#include "graph/kernel.h"

namespace pullback::gpu {

/// The threads of a group, unless a kernel is launched with the option GROUP.
inline constexpr int64_t kGroup = 256;
/// The most arrays in a SEVERAL parameter.
inline constexpr size_t kSeveral = 8;

/// The argument for FAULT. With `has_numbers`, each "{}" in the message takes a number from FAIL.
struct Fault {
  const ir::Call& call;
  std::string_view message;
  bool has_numbers = true;
};

/// An argument of a kernel. It refers to what it was made from.
struct KernelArgument {
  /// For IN and OUT. The kernel gets the first element, and nothing of the shape or the strides. An
  /// undefined array is one that the kernel does not HAVE.
  KernelArgument(const Array& array) : arrays(&array, 1) {}
  /// For SEVERAL: arrays of one dtype.
  KernelArgument(std::span<const Array> arrays) : arrays(arrays) {}
  template <std::integral Integer>
  KernelArgument(Integer value)
      : integer(static_cast<int64_t>(value)), real(static_cast<double>(value)) {}
  KernelArgument(double value) : real(value) {}
  KernelArgument(const Dims& axes) : axes(&axes) {}
  KernelArgument(const Fault& fault) : fault(&fault) {}

  std::span<const Array> arrays;
  int64_t integer = 0;
  double real = 0;
  const Dims* axes = nullptr;
  const Fault* fault = nullptr;
};

/// A macro that the kernel is compiled with. Each value costs a compilation, so it is never a
/// length.
struct KernelOption {
  std::string_view name;
  int64_t value;
};

using KernelOptions = std::initializer_list<KernelOption>;

/// Queues `groups` groups of the kernel, which may be none.
void launch(Gpu& gpu, const KernelSource& kernel, int64_t groups,
            std::span<const KernelArgument> arguments, KernelOptions options = {});

inline void launch(Gpu& gpu, std::string_view kernel, int64_t groups,
                   std::initializer_list<KernelArgument> arguments, KernelOptions options = {}) {
  launch(gpu, kernel_named(kernel), groups, {arguments.begin(), arguments.end()}, options);
}

/// The groups that give each of `count` items a thread.
inline int64_t groups_for(int64_t count) { return divide_up(count, kGroup); }

/// Whether kernels can compute with elements of this type.
bool is_computable(const Gpu& gpu, DType dtype);

/// The array as unsigned integers of its width. A kernel that only moves elements then has fewer
/// variants, and takes any dtype.
Array as_bits(Array array);

inline Gpu& gpu_of(const ir::Call& call) { return static_cast<Gpu&>(*call.backend.device()); }

}  // namespace pullback::gpu
