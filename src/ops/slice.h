#pragma once

#include "tensor/dims.h"

namespace pullback::ops {

/// The indices `start`, `start + step`, ... of an axis.
struct Range {
  int64_t start;
  int64_t step;
  int64_t length;
};

/// What `[start:stop:step]` means for an axis of `size`, by Python's rules.
Range resolve_range(int64_t size, int64_t start, int64_t stop, int64_t step);

}  // namespace pullback::ops
