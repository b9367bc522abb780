#pragma once

#include <functional>
#include <memory>
#include <memory_resource>
#include <optional>
#include <unordered_map>

#include "graph/builder.h"

namespace pullback::ir {

/// Copies part of a graph into another, with some values substituted and some nodes replaced.
/// Types are inferred anew, and what the roots do not need is left behind. Clones, casts and every
/// pass of the planner are this one operation.
class Rewriter {
 public:
  /// Gives the outputs that replace a node, from the copies of its inputs; or nothing, to copy it.
  using Rule = std::function<std::optional<Tensors>(Rewriter&, const Node&, const Tensors& inputs)>;

  explicit Rewriter(Module& target, Rule rule = {}) : target_(target), rule_(std::move(rule)) {}

  [[nodiscard]] Module& target() const { return target_; }

  /// Uses `replacement` for `value`, and copies nothing on its behalf.
  void substitute(const Value* value, Tensor replacement);

  /// Changes the copy of a value that has been reached, for the nodes still to come.
  void replace(const Value* value, Tensor replacement) { copies_[value] = std::move(replacement); }
  /// The copy of a value that has been reached.
  [[nodiscard]] const Tensor& operator[](const Value* value) const { return copies_.at(value); }
  [[nodiscard]] Tensors operator[](const Values& values) const;
  [[nodiscard]] bool reached(const Value* value) const { return copies_.contains(value); }

  /// Copies what `roots` need of `region` into the target's current region.
  Tensors copy(const Region& region, const Values& roots);

  /// Copies a region, effects included, into the target's current region; returns its results.
  Tensors inline_region(const Region& region, const Tensors& arguments = {});

  /// The same, for a region that may never run: if the new types make it fail for certain, the
  /// error is kept for run time.
  Tensors copy_guarded(const Region& region, const Tensors& arguments = {});

  /// What happens to a node when there is no rule.
  Tensors copy_node(const Node& node, const Tensors& inputs);

  /// Whether copies keep their control dependencies.
  bool keeps_control = true;
  /// Sees each value's copy, and may change it.
  std::function<void(const Value*, Tensor&)> on_copy;

 private:
  void visit(const Node& node);

  Module& target_;
  Rule rule_;
  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::unordered_map<const Value*, Tensor> copies_{&memory_};
  std::unordered_map<const Value*, Tensor> substitutes_;
};

using SlotEdit = std::function<void(const Slot& original, Slot& copy)>;

/// A copy of a graph's named values, inputs and outputs. Slots are copied at one moment, and share
/// their data until one is written. With `floats`, every float value gets that dtype.
/// `also`, if given, holds values of `source`, and receives their copies. `edit` sees each slot
/// and may change its copy.
std::shared_ptr<Module> copy_module(Module& source, std::optional<DType> floats = {},
                                    Tensors* also = nullptr, const SlotEdit& edit = {});

}  // namespace pullback::ir
