// How a backward region gets at the values of the forward region that it reverses.
#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "graph/ir.h"

namespace pullback::autodiff {

/// The tapes of one outermost `if` or `while`, which they extend in place.
///
/// Each region counts its visits, and a value that the backward pass needs is written to a list at
/// that count. Counters and lists are threaded through every enclosing region, so an inner loop
/// fills one flat tape. The backward pass only reads tapes, which makes it differentiable in turn.
class Tapes {
 public:
  explicit Tapes(ir::Node& outermost) : outermost_(outermost) {}

  /// How often a region has run, before and after one execution of its node.
  struct Visits {
    Tensor before;
    Tensor after;
    Tensor current;  ///< Inside the region: the number of this visit.
  };
  const Visits& visits(ir::Region& region);

  /// Calls `build`, during which the current region may read the values of `forward` as they were
  /// in the given visit.
  Tensors mirror(ir::Region& forward, const Tensor& visit, FunctionRef<Tensors()> build);

  /// Brings the extended nodes' captures up to date.
  void finish();

 private:
  static constexpr int kLongestRemake = 16;

  /// A threaded value at the entry and exit of the innermost node, and after the outermost.
  struct Threaded {
    const ir::Value* before = nullptr;
    const ir::Value* after = nullptr;
    const ir::Value* last = nullptr;
  };

  Threaded thread(ir::Region& target, const Tensor& first, FunctionRef<Tensor(const Tensor&)> step);
  const Tensor& tape_of(const ir::Value* value);
  std::optional<int> steps_to_remake(const ir::Value* value, int most = kLongestRemake);
  Tensor recall(const ir::Value* value, const Tensor& visit);

  ir::Node& outermost_;
  std::unordered_map<const ir::Region*, Visits> visits_;
  std::unordered_map<const ir::Value*, Tensor> tapes_;
  std::unordered_map<const ir::Node*, std::optional<int>> remade_;
};

}  // namespace pullback::autodiff
