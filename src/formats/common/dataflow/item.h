#pragma once

#include <vector>

#include "graph/builder.h"

// What travels along the edges of a TensorFlow-style graph while it is imported, and branches and
// loops over such things.
namespace pullback::dataflow {

struct Item {
  enum Kind : std::uint8_t {
    kValue,
    /// A variable that ops may both assign to and use as a value.
    kReference,
    /// The value of a reference. It shares the variable's memory, so it shows later writes.
    kSnapshot,
    /// A variable that only special ops read. `value`, if defined, is what they must wait for.
    kHandle,
    /// The result of an unsupported op, whose type is unknown.
    kUnknown,
  };

  Tensor value;
  Kind kind = kValue;
  Tensor variable = {};

  [[nodiscard]] bool is_variable() const { return kind == kReference || kind == kHandle; }
};

using Items = std::vector<Item>;

/// The outputs and side effects of a node.
struct Result {
  Items outputs;
  /// What a control edge from the node waits for, besides the outputs.
  Tensors effects = {};

  /// The result of an `unsupported_node`. Its one item stands for every output.
  static Result unknown(ir::Module& module, std::string_view op, const Items& inputs,
                        std::string_view reason = {});

  [[nodiscard]] bool is_unknown() const;
  [[nodiscard]] const Item& output(size_t index) const;
  /// Appends what a control edge from the node waits for.
  void append_completion(ir::Values& after) const;
};

/// The same item, available only after the context's control dependencies.
Item forward(ir::Module& module, const Item& item);

/// Adds an `if` whose arms give `count` items. An arm that is certain to fail does so when it runs.
Result branch(ir::Module& module, const Item& predicate, size_t count, FunctionRef<Items()> if_true,
              FunctionRef<Items()> if_false);

/// Adds a `while`. `head` maps the loop's variables to the condition followed by the state, and is
/// told whether this is the first time; `body` maps the state to the next variables. The outputs
/// are the state for which the condition failed.
Result loop(ir::Module& module, const Items& initial,
            FunctionRef<Items(const Items& variables, bool first)> head,
            FunctionRef<Items(const Items& state)> body);

}  // namespace pullback::dataflow
