#pragma once

#include "backends/cpu/dense/microkernel.h"

namespace pullback::cpu {

/// What attention does between its products. Rows of scores are `step` apart, and have room for
/// whole vectors.
template <class T>
struct AttentionLoops {
  /// Turns scores into weights. Masked scores are rounded to `dtype`.
  void (*weigh)(T* scores, int64_t rows, int64_t length, int64_t step, T scale,
                StridedMatrix<T> mask, DType dtype, bool zero_nan);
  /// Turns the cotangent of the weights into that of the scores before they were scaled.
  void (*weigh_backward)(T* cotangent, int64_t rows, int64_t length, int64_t step, T scale,
                         const T* weights);
  /// The largest absolute value, or NaN if any is not finite.
  T (*magnitude)(StridedMatrix<T> matrix, int64_t rows, int64_t columns);
};

/// Those of the best instruction set that the processor has.
template <class T>
const AttentionLoops<T>& attention_loops();

}  // namespace pullback::cpu
