#pragma once

#include <cstdint>

namespace pullback::cpu {

template <class T>
struct RowLoss {
  T loss;   ///< -log_softmax(logits)[label]
  T total;  ///< The softmax's divisor.
};

/// Leaves in `logits` the slopes of the loss by them, times `total`.
template <class T>
RowLoss<T> cross_entropy_of_row(T* logits, std::int64_t length, std::int64_t label);

}  // namespace pullback::cpu
