#pragma once

#include "backends/cpu/loops.h"

namespace pullback::cpu {

inline bool is_half(DType dtype) { return dtype == DType::kFloat16 || dtype == DType::kBFloat16; }

/// The vector loop between f32 and float16 or bfloat16. It is null for other dtypes, and where the
/// processor has no instructions for it.
Loop half_conversion(DType from, DType to);

}  // namespace pullback::cpu
