#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "graph/ir.h"

namespace pullback::analysis {

/// The nodes that some results need, in order.
struct Computation {
  explicit Computation(ir::Values values);

  ir::Values results;
  std::vector<const ir::Node*> nodes;
  /// The values whose elements follow from those of an input, and not only from its shape.
  ir::ValueSet fed;
};

/// What has become of one axis of an earlier value.
struct AxisFate {
  /// From the best to the worst.
  enum Kind : std::uint8_t {
    kKept,
    kLost,    ///< It went through an op that cannot be followed.
    kPooled,  ///< It was reduced, or one of its entries was picked.
    kMixed,   ///< Its entries were combined, as the steps of a sequence are.
  };

  Kind kind = kKept;
  /// Where it is, if it is kept.
  size_t axis = 0;
  /// Whether a reshape may have joined it with the axes behind it.
  bool merged = false;
  /// Whether each entry is sure to be computed from its own entry alone, and all in the same way.
  bool proven = true;
  /// The node that pooled or mixed it.
  const ir::Node* cause = nullptr;
};

/// The fate of an axis in each value that is computed from it.
using AxisTrace = std::unordered_map<const ir::Value*, AxisFate>;

AxisTrace trace_axis(const Computation& needed, const ir::Value* value, size_t axis);

/// Whether the node is part of a quantiser that takes its range from the whole batch. That decides
/// only how the examples are rounded.
bool quantizes_by_batch(const ir::Node& node);

/// Where `value` has the traced axis, if it is known to.
std::optional<size_t> axis_in(const AxisTrace& trace, const ir::Value* value);

}  // namespace pullback::analysis
