#pragma once

#include "pullback/tensor.h"
#include "tensor/function_ref.h"

// The parts of those kinds of non-maximum suppression that change the scores as they go.
namespace pullback::tensorflow {

/// The boxes that were kept, best first, and their scores.
struct Selection {
  Tensor indices;
  Tensor scores;
};

/// Takes the best box again and again. `lower(scores, box)` gives the scores once it is taken.
Selection select_greedily(const Tensor& scores, const Tensor& limit, const Tensor& least,
                          FunctionRef<Tensor(const Tensor&, const Tensor&)> lower);

/// How much each of `boxes` overlaps the one at the index `chosen`.
Tensor intersections_over_unions(const Tensor& boxes, const Tensor& chosen);

}  // namespace pullback::tensorflow
