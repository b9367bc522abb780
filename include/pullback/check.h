#pragma once

#include <cstdint>

#include "pullback/session.h"
#include "pullback/tensor.h"

namespace pullback {

struct CheckOptions {
  /// 2 also checks the gradient's own gradient, and so on.
  int order = 1;
  /// The largest error allowed, as a share of the derivative's size.
  double tolerance = 1e-5;
  /// A value with up to this many elements is checked element by element, and a larger one along
  /// this many random directions.
  int probes = 8;
  /// Chooses the directions and the weights on the elements of `of`.
  std::uint64_t seed = 0;
  /// As in `SessionOptions`.
  bool optimize = true;
};

/// Compares `grad(of, wrt)` with central differences, on a float64 copy of the graph, and throws an
/// `Error` that says where they disagree. Several step sizes are tried, so a kink near the fed
/// point does no harm; one exactly at it does.
void check_gradients(const Tensor& of, const Tensors& wrt, const Feeds& feeds = {},
                     const CheckOptions& options = {});

}  // namespace pullback
