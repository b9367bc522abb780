// Matrix products on a GPU, by the vendor's library or by our own kernels.
#pragma once

#include "graph/kernel.h"

namespace pullback::gpu {

struct ProductOptions {
  double alpha = 1;
  /// Whether the product is added to what `c` holds. Otherwise `c` is not read.
  bool accumulates = false;
};

/// c = alpha * a @ b, for views of one rank, which is 2 or more, and with any strides. The leading
/// axes of `a` and `b` broadcast to those of `c`, which must overlap neither. All three have one
/// dtype, except that the product of 16-bit floats may be f32. It honours `may_round`.
void multiply(ir::Call& call, const Array& a, const Array& b, const Array& c,
              const ProductOptions& options = {});

}  // namespace pullback::gpu
