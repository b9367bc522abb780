#pragma once

#include "formats/tensorflow/node.h"
#include "pullback/ops/array.h"

namespace pullback::tensorflow {

/// Rows of uneven `lengths` whose elements lie one after the other, as those of TensorFlow's ragged
/// and sparse tensors do. All members are int64 vectors.
struct RaggedRows {
  explicit RaggedRows(const Tensor& lengths)
      : splits(pad(cumsum(lengths, 0), 1, 0)),
        numbers(repeat(arange(0, size_of(lengths)), lengths, 0)),
        columns(arange(0, size_of(numbers)) - take(splits, numbers)) {}

  Tensor splits;   ///< Where each row begins, and then where the last ends.
  Tensor numbers;  ///< For each element, its row.
  Tensor columns;  ///< For each element, its place in that row.
};

}  // namespace pullback::tensorflow
