#pragma once

#include "backends/cpu/loops.h"

namespace pullback::cpu {

/// The vector loop for a cast that quantisers make: from f32 to 8 bits, or from 8 bits or i32 to
/// f32. It is null for any other.
Loop integer_conversion(DType from, DType to);

}  // namespace pullback::cpu
