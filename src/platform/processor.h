#pragma once

// Instructions that not every compiler can detect. On another architecture each answer is false.
namespace pullback::platform {

/// Whether the processor has AMX for bytes and bfloat16, and Linux lets this process use it. The
/// permission holds for all threads, and in forked children. From then on an alternate signal stack
/// must have room for the tiles; if one has none already, the permission is refused.
bool request_amx();

bool has_avx_vnni();

/// Whether NEON has `sdot` and `udot`.
bool has_neon_dot();

}  // namespace pullback::platform
