#pragma once

#include <memory>
#include <optional>
#include <string>

#include "graph/builder.h"
#include "pullback/ops/nn.h"

// Ops that importers and gradient rules need, and users do not.
namespace pullback::ops {

/// `indices` as int64 in [0, length), after counting negative ones from the end. Fails otherwise.
Tensor wrap_index(const Tensor& indices, const Tensor& length);

/// A token. Running it fails with `message` unless every element of `condition` holds.
Tensor check(const Tensor& condition, const std::string& message);

/// `x`, whose use fails with `message` unless every element of `condition` holds. Unlike `check` it
/// is no effect: it can be folded, and runs only if its result is needed.
Tensor checked(const Tensor& x, const Tensor& condition, const std::string& message);

/// `x`, of which the graph knows only `shape`, so that any array of that shape may be fed instead.
Tensor overridable(const Tensor& x, const std::optional<Dims>& shape);

/// `x`, checked when it runs to fit `shape`, which may have unknown axes.
Tensor ensure_shape(const Tensor& x, const Dims& shape);

/// `base` with `update` added to the part that `slice` would read with the same bounds.
Tensor slice_add(const Tensor& base, const Tensor& update, const Ints& starts, const Ints& stops,
                 const Ints& axes, const Ints& steps);

/// For each window, the element of `values` at the place where `x` is largest.
Tensor max_select(const Tensor& x, const Tensor& values, const Shape& kernel, const Window& window);

/// The sum of each window.
Tensor sum_pool(const Tensor& x, const Shape& kernel, const Window& window);

/// Calls `step(index, state)` for each index below `count`. It returns the next state and then any
/// further values, which are stacked; `shapes` gives theirs, for when there are no steps. Returns
/// the last state and then the stacks.
Tensors scan_steps(const Tensor& count, const Tensors& state, const ir::Types& stacked,
                   const Tensors& shapes, FunctionRef<Tensors(const Tensor&, const Tensors&)> step);

/// Calls `build`, and returns the graph to which it added a write or an assertion, or null. A loop
/// over data learns so that its body belongs in a graph, even if no result does.
std::shared_ptr<ir::Module> graph_affected_by(FunctionRef<void()> build);

}  // namespace pullback::ops
