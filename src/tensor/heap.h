#pragma once

#include "tensor/buffer.h"

namespace pullback {

/// `heap()` for the results of runs. It keeps the last large blocks that were freed, up to 256 MiB:
/// `malloc` would give them back to the system, and each run would fault their pages in again.
Allocator& recycling_heap();

}  // namespace pullback
