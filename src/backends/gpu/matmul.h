#pragma once

#include "backends/gpu/epilogue.h"

namespace pullback::gpu {

/// `multiply` of product.h, with an epilogue. One that has a bias or is nonlinear needs a row-major
/// result.
void multiply_into(ir::Call& call, const Array& a, const Array& b, const Array& y,
                   const DeviceEpilogue& epilogue);

}  // namespace pullback::gpu
