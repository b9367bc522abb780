// The host's side of kernels/quads.cl.
#pragma once

#include <algorithm>

#include "backends/gpu/launch.h"

namespace pullback::gpu {

/// The array's strides, with 0 for each axis of length 1, whose stride may be anything.
inline Dims effective_strides(const Array& array) {
  Dims strides = array.strides;
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (array.shape[axis] == 1) strides[axis] = 0;
  }
  return strides;
}

inline bool starts_on_quad(const Array& array) {
  return word_of(array.data) % (4 * item_size(array.dtype)) == 0;
}

inline bool are_multiples_of_four(const Dims& values) {
  return std::ranges::all_of(values, [](int64_t value) { return value % 4 == 0; });
}

/// Whether the array's quads along an axis are what the option WHOLE promises.
inline bool has_whole_quads(const Array& array, size_t axis) {
  Dims steps = effective_strides(array);
  const int64_t step = std::exchange(steps[axis], array.shape[axis]);
  return step == 1 && are_multiples_of_four(steps) && starts_on_quad(array);
}

using KernelArguments = std::vector<KernelArgument>;

/// For a kernel whose parameters come in runs that several kernels have.
inline KernelArguments joined(KernelArguments first, const KernelArguments& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace pullback::gpu
