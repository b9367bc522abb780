// Which keys a mask shuts out, judged by its values. So causal, windowed and padding masks are all
// found, however the model computes them.
#pragma once

#include "backends/cpu/dense/microkernel.h"
#include "tensor/array.h"

namespace pullback::cpu {

/// The keys that some queries attend to.
struct KeyRange {
  int64_t first;
  int64_t last;
  /// By how much the mask lowers any other key's score, at least.
  double margin;
};

/// A `KeyRange` for each row of a mask of `T` whose rows have no gaps, as three float64s along the
/// last axis. It is undefined if no key is shut out.
template <class T>
Array key_ranges(const Array& mask, Allocator& allocator);

/// The smallest range that covers some rows of that array.
KeyRange covering(StridedMatrix<double> ranges, int64_t rows);

}  // namespace pullback::cpu
