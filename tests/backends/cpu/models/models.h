// Stand-ins for the instructions that this processor lacks. The C++ tests link to this library, and
// the Python tests load it.
#pragma once

#include "backends/cpu/dense/mixed_kernels.h"

namespace pullback::cpu {

/// Makes AMX's instructions work in this process, if the processor has all else that our kernels
/// for it need. Returns whether they now do.
bool emulate_amx();

/// What `Int8Loops::dense` or `depthwise` must compute, one product at a time.
void multiply_plainly(const Int8Loops& loops, bool depthwise, const Int8Panel& panel);

extern "C" {

/// Chooses a row of `mixed_kernel_table`, if it can be run here. "neon_dot_model" is plain loops
/// with the layouts of that row. Null restores the library's own choice.
bool use_mixed_kernels(const char* name);

/// How many products of tiles have been emulated, or -1 if the processor runs them itself.
std::int64_t emulated_tile_products();

/// Whether the calling thread has configured its emulated tiles, and not released them.
bool holds_emulated_tiles();
}

}  // namespace pullback::cpu
