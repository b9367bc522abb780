#pragma once

#include <functional>
#include <optional>

#include "pullback/tensor.h"

namespace pullback {

/// The results of `if_true` or of `if_false`, whichever the one-element `predicate` chooses. Both
/// are called to build the graph; only one runs. Their results must agree in number and dtype. A
/// predicate that holds data chooses at once, like an `if` statement.
Tensors cond(const Tensor& predicate, const std::function<Tensors()>& if_true,
             const std::function<Tensors()>& if_false);

/// Replaces `state` by `body(state)` for as long as `condition(state)` holds. Shapes may change
/// from step to step, in which case the functions are called again with those axes unknown. A loop
/// that involves no graph runs at once.
Tensors while_loop(const std::function<Tensor(const Tensors&)>& condition,
                   const std::function<Tensors(const Tensors&)>& body, Tensors state);

/// What a step of `scan` gives, and what the whole of it does.
struct Scanned {
  Tensors state;
  Tensors outputs;
};

struct ScanOptions {
  /// The number of steps; by default the length of the inputs, with which it must agree.
  std::optional<Operand> length = {};
  /// Go from the last slice to the first. Outputs still line up with the inputs.
  bool reverse = false;
};

/// Calls `step(state, slices)` for the slices of `inputs` along their first axis. Returns the last
/// state, and each output stacked over the steps.
Scanned scan(const std::function<Scanned(const Tensors& state, const Tensors& slices)>& step,
             Tensors state, const Tensors& inputs, const ScanOptions& options = {});

}  // namespace pullback
