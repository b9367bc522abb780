// Which values a gradient passes through.
#pragma once

#include <unordered_set>
#include <vector>

#include "graph/ir.h"

namespace pullback::autodiff {

/// A value is active if it depends differentiably on a `wrt`, and an `of` so depends on it. Only
/// active values get cotangents: a zero one could still turn into NaN.
class Activity {
 public:
  /// All values must be visible from `region`. With `straight_through`, the integers that come from
  /// a quantiser can be active too.
  Activity(const ir::Region& region, const ir::Values& of, const ir::Values& wrt,
           bool straight_through);

  [[nodiscard]] bool operator()(const ir::Value* value) const { return active_.contains(value); }
  /// The nodes of the region, and of those around it, that may lie between `wrt` and `of`.
  [[nodiscard]] const std::vector<const ir::Node*>& nodes() const { return nodes_; }
  /// Whether a gradient can pass through the node at all.
  [[nodiscard]] bool passes(const ir::Node& node) const;
  /// Fails if the gradient needs a rule that is missing, or meets a quantiser that it
  /// may not pass.
  void require_rules() const;

 private:
  [[nodiscard]] bool reads_varied(const ir::Node& node) const;
  [[nodiscard]] bool stands_for_floats(const ir::Value& output) const;
  void spread_forward(const std::vector<const ir::Node*>& nodes);
  void spread_backward(ir::Values pending);

  bool straight_through_;
  std::vector<const ir::Node*> nodes_;
  std::unordered_set<const ir::Value*> varied_;
  std::unordered_set<const ir::Value*> active_;
};

}  // namespace pullback::autodiff
