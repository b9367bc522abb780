#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "pullback/graph.h"
#include "pullback/ops/indexing.h"

// Writing to arrays and variables, and putting such effects in order.
//
// At the top level of a graph, a write runs only if a fetch depends on it; in a loop or branch, it
// runs whenever that does. The writes of a run happen in the order in which they were added, and if
// the run fails, none of them lasts.
namespace pullback {

/// Writes `source`, broadcast and converted, to `destination`, and returns the new value.
///
/// Data is written at once, through its view; the two may overlap. For a variable, the result is a
/// value whose computation does the write. Its gradient goes to `source`.
Tensor assign(const Tensor& destination, const Operand& source);

/// Assigns `destination + amount`, with the value that a variable has by then.
Tensor assign_add(const Tensor& destination, const Operand& amount);

/// Assigns `destination - amount`, with the value that a variable has by then.
Tensor assign_subtract(const Tensor& destination, const Operand& amount);

/// Assigns `scatter(destination, indices, updates, axis, combine)`.
Tensor assign_scatter(const Tensor& destination, const Tensor& indices, const Operand& updates,
                      std::int64_t axis = 0, Combine combine = Combine::kReplace);

/// `x`, once `after` and the current control dependencies have run. Without `x`, a control token.
Tensor no_op(const Tensor& x = {}, const Tensors& after = {});

/// A control token whose computation fails with `message` unless all of `condition` is true. It is
/// an effect, and runs when a write would.
Tensor assert_all(const Tensor& condition, const std::string& message);

/// A copy of the value that a variable, constant or file's weight has now.
Tensor get_value(const Tensor& weight);

/// Gives a variable or a floating-point weight a copy of `value`, which has its shape, without a
/// run. Sessions use it from their next run on.
void set_value(const Tensor& weight, const Tensor& value);

/// A copy of `graph` in which these constants are variables. Its values go by the same names.
Graph with_variables(const Graph& graph, const Tensors& constants, bool trainable = true);

/// A copy of `graph` in which these variables are constants with their current values. Running a
/// write to one of them is an error.
Graph with_constants(const Graph& graph, const Tensors& variables);

/// While this lasts, the nodes that its thread adds run after `values`, and see the writes among
/// them. Scopes of both kinds must end in reverse order.
class ControlDependencies {
 public:
  explicit ControlDependencies(const Tensors& values);
  ~ControlDependencies();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// While this lasts, the names that its thread gives start with `name` and a slash, and errors
/// from the nodes that it adds say so. Scopes nest.
class NameScope {
 public:
  explicit NameScope(const std::string& name);
  ~NameScope();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace pullback
