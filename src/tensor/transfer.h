#pragma once

#include <array>

#include "pullback/ops/indexing.h"
#include "tensor/array.h"

namespace pullback {

/// The dtype and strides of one side of a `Transfer`.
struct Side {
  DType dtype;
  const Dims& strides;
};

/// A strided copy or update, planned once for its layouts. Running it allocates nothing, and a
/// large one is shared among threads. The source of a copy may be misaligned. The sides must not
/// overlap.
class Transfer {
 public:
  /// Only `Combine::kReplace` converts between dtypes.
  Transfer(const Dims& shape, const Side& from, const Side& to,
           Combine combine = Combine::kReplace);
  /// For arrays laid out like these. `source` broadcasts.
  Transfer(const Array& source, const Array& destination, Combine combine = Combine::kReplace);

  void operator()(const std::byte* from, std::byte* to) const {
    if (patches_ == 1) {
      apply_(patch_, from, to);
    } else {
      run_patches(from, to);
    }
  }

  /// A rectangle of elements that fits the first-level cache. Strides count elements.
  struct Patch {
    int64_t rows;
    int64_t columns;
    std::array<int64_t, 2> from_strides;
    std::array<int64_t, 2> to_strides;
    DType from;
    DType to;
    Combine combine;
  };
  using Apply = void (*)(const Patch&, const std::byte* from, std::byte* to);

 private:
  void run_patches(const std::byte* from, std::byte* to) const;

  Apply apply_ = nullptr;
  Patch patch_{};
  int64_t patches_ = 0;
  bool transposes_ = false;
  // The loops, outermost first. Patches tile the last two.
  Dims extents_;
  Dims from_strides_;
  Dims to_strides_;
};

}  // namespace pullback
