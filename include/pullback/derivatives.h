#pragma once

#include <functional>

#include "pullback/tensor.h"

// Derivatives beyond `grad`. Like its results, these are graph values: they can be run,
// differentiated again and exported, through loops and branches too.
namespace pullback {

/// How `of` changes as each of `wrt` moves along its tangent, which is broadcast to its shape.
Tensor jvp(const Tensor& of, const Tensors& wrt, const Tensors& tangents);

/// The Hessian of `sum(of)` by all of `wrt`, times `vectors`: one part for each of `wrt`.
Tensors hvp(const Tensor& of, const Tensors& wrt, const Tensors& vectors);

struct JacobianOptions {
  /// The first axis of both `of` and `wrt` counts examples that do not affect each other. The
  /// result has that axis once, and holds each example's own derivatives.
  bool batched = false;
};

/// The derivative of each element of `of` by each of `wrt`, with the axes of `of` and then those
/// of `wrt`. Its rows or its columns, whichever are fewer, are computed as one batch.
Tensor jacobian(const Tensor& of, const Tensor& wrt, const JacobianOptions& options = {});

/// The second derivatives, with the axes of `of` and then those of `wrt` twice.
Tensor hessian(const Tensor& of, const Tensor& wrt, const JacobianOptions& options = {});

/// `function` applied to each slice of `inputs` along their first axis, with its results stacked.
///
/// It is called once, and its ops then run on all slices together. Slices are taken one at a time
/// only if they decide a branch, the length of a loop or an index into a tensor array. Each
/// slice draws its own random numbers. Assignments and assertions are refused.
Tensors vmap(const std::function<Tensors(const Tensors&)>& function, const Tensors& inputs);

/// From the cotangent of a value, that value and its inputs: a cotangent for each input, or an
/// undefined tensor for zero. It may use only its arguments and data, and is called when a session
/// plans a run, on that thread.
using GradientRule =
    std::function<Tensors(const Tensor& cotangent, const Tensor& value, const Tensors& inputs)>;

/// `value`, whose gradient goes to `inputs` by `rule`, and not the way that it was computed.
Tensor custom_gradient(const Tensor& value, const Tensors& inputs, GradientRule rule);

}  // namespace pullback
