// What passes use to look at a program.
#pragma once

#include <memory_resource>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "graph/ir.h"

namespace pullback::passes {

/// A value, seen as the root of an expression. A step that does not match gives an empty one, from
/// which all further steps do too.
class Match {
 public:
  Match(const ir::Value* value = nullptr) : value_(value) {}

  explicit operator bool() const { return value_ != nullptr; }
  const ir::Value* operator->() const { return value_; }
  [[nodiscard]] const ir::Value* value() const { return value_; }
  /// Whether both are one value, and not empty.
  [[nodiscard]] bool same(Match other) const { return value_ != nullptr && value_ == other.value_; }

  /// This, if it is the first output of any of `ops`.
  template <std::same_as<ir::Op>... Ops>
  [[nodiscard]] Match as(const Ops&... ops) const {
    return value_ != nullptr && value_->index == 0 && value_->node->is(ops...) ? *this : Match();
  }
  /// An operand.
  Match operator[](size_t i) const { return value_ != nullptr ? value_->node->inputs[i] : nullptr; }
  /// The only element of a literal.
  [[nodiscard]] std::optional<double> number() const;
  /// Whether this is a literal whose only element is `expected`, as nearly as its dtype can say it.
  [[nodiscard]] bool equals(double expected) const;
  /// Of a binary op with one operand that `equals(expected)`, the other.
  [[nodiscard]] Match beside(double expected) const;
  /// Elements that are known before the run.
  [[nodiscard]] std::optional<Dims> ints() const;

 private:
  const ir::Value* value_;
};

/// Who reads each value of a program. A region's results are read by null.
class Uses {
 public:
  explicit Uses(const ir::Region& root) { add(root); }

  [[nodiscard]] std::span<const ir::Node* const> of(const ir::Value* value) const;
  /// The node that reads `value`, if it is read once and in its own region; or null.
  [[nodiscard]] const ir::Node* only(const ir::Value* value) const;

 private:
  void add(const ir::Region& region);

  std::pmr::monotonic_buffer_resource memory_;
  std::pmr::unordered_map<const ir::Value*, std::pmr::vector<const ir::Node*>> readers_{&memory_};
};

/// Whether `operand` is sure to broadcast to the shape of `x`, whatever the unknown lengths are.
bool broadcasts_to(const ir::Value* operand, const ir::Value* x);

/// Whether `axis` is the last of `x`, whose rank is known.
bool is_last_axis(int64_t axis, Match x);

/// Whether the node may fail for some elements of its operands, even if their shapes fit.
bool may_fail(const ir::Node& node);

}  // namespace pullback::passes
