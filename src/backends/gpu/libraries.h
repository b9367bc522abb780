// The work that a driver may hand to a vendor's library.
#pragma once

#include <optional>

#include "backends/gpu/driver.h"
#include "pullback/dtype.h"
#include "tensor/dims.h"

namespace pullback::gpu {

/// y = alpha * a @ b + bias + addend, for `count` matrices. The routine's arguments are the
/// addresses of `a`, `b`, `y`, the bias and the addend, and then the bits of alpha as a double.
struct LibraryProduct {
  struct Matrix {
    bool is_transposed;  ///< Whether its columns are consecutive, rather than its rows.
    int64_t leading;     ///< The stride from one of those to the next.
    int64_t batch_stride;
  };
  enum class Addend : std::uint8_t { kNone, kInPlace, kSeparate };

  /// For `Gpu::routine`.
  [[nodiscard]] std::vector<Word> key() const;

  DType dtype;
  DType result_dtype;
  bool may_round;
  int64_t count;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  Matrix a;
  Matrix b;
  Matrix y;  ///< It is never transposed, and the addend lies like it.
  bool has_bias;
  Addend addend;
  int64_t alignment;  ///< In bytes, of every matrix and of the bias.
};

/// Whether `PULLBACK_GPU_PRODUCTS` asks for the "library" or for our "own" kernels, if for either.
std::optional<bool> asks_for_library();

}  // namespace pullback::gpu
