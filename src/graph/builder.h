#pragma once

#include <memory>
#include <string>

#include "graph/access.h"

// Adding nodes to a graph.
namespace pullback::ir {

struct Slot;

/// How the calling thread adds nodes.
struct Context {
  /// Where nodes of that region's graph go. Those of another graph go to its top level.
  Region* region = nullptr;
  /// Control dependencies for new nodes.
  Values after;
  Origin origin;
  /// What owns new nodes of its graph, if not the graph itself.
  std::shared_ptr<Overlay> overlay;
};

const Context& context();

/// Changes the context until it is destroyed.
class Scope {
 public:
  enum Control : std::uint8_t { kWithControl, kWithoutControl };

  /// Builds in `region`. Control dependencies do not reach into another region: its node has them.
  explicit Scope(Region& region, Control control = kWithControl);
  explicit Scope(Origin origin);
  explicit Scope(std::shared_ptr<Overlay> overlay);
  /// Adds control dependencies.
  explicit Scope(const Values& after);
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

 private:
  Context saved_;
};

Origin make_origin(std::string text);
/// The origin `file: node "name"within (op)`. `file` and `within` may be empty.
Origin node_origin(std::string_view file, std::string_view name, std::string_view op,
                   std::string_view within = {});

/// The region of `module` that new nodes go to.
Region& current_region(Module& module);

/// Adds a region inside the current one.
Region& add_region(Module& module);

/// For a `Scope` whose nodes should last only while they are used: the overlay that is open for
/// `module`, or else a new one. Inside a loop or branch, which owns its nodes, it opens none.
std::shared_ptr<Overlay> temporary_nodes(Module& module);

/// `tensor` as a value that the current region of `module` can read. Data becomes a literal.
const Value* import_value(Module& module, const Tensor& tensor);

/// Adds a node even if every input holds data, as random and stateful ops need.
Node& add_node(Module& module, const Op& op, const Tensors& inputs, const Attributes& attributes);

/// The graph that the values among `tensors` share, or null if all hold data.
Module* common_module(const Tensors& tensors);

/// An input. The caller names it and lists it with `Module::add_input`.
Tensor placeholder(Module& module, const Type& type);

/// An immutable, anonymous value that plans may fold and merge. It keeps `value` without a copy.
Tensor literal(Module& module, Array value);
/// The array of a literal, or null.
const Array* literal_of(const Value* value);

/// A file's tensor or a user's constant, in a new slot under `key`. It keeps `value` without a
/// copy.
Tensor stored(Module& module, Array value, std::string key);
/// A value for a slot that the caller has described. `value` may be undefined for a variable.
Tensor stored(Module& module, const std::shared_ptr<Slot>& slot, const Type& type, Array value);

/// For a plan's graph: the value that another graph's `stored` value has when a run begins.
Tensor pinned(Module& module, const Value* stored, const Type& type, bool fixed);

/// The value that a variable has at this point of the run. Inside a region or under control
/// dependencies, an op that is given the variable itself reads it so; elsewhere it sees the value
/// that the run started with.
Tensor read_variable(const Tensor& variable);
/// Sets a variable to `value`, which has its dtype and fits its declared shape, and yields that.
Tensor write_variable(const Tensor& variable, const Tensor& value);

/// A control token that depends on the context's control dependencies.
Tensor token(Module& module);

/// Stands for an op that we lack: a run or gradient that needs one fails, listing them all. `what`
/// is the op's foreign name, with the reason if there is more to say. Give `Type::none()` for an
/// output whose type is unknown; and for a node that reads such an output, an empty `what`.
Tensors unsupported(Module& module, const std::string& what, const Tensors& inputs, Types types);

/// Yields values of `types` in name only: running it fails with `message`.
Tensors failure(Module& module, const std::string& message, Types types);

/// Adds an `if`, calling each arm once inside its region.
Tensors build_if(Module& module, const Tensor& predicate, FunctionRef<Tensors()> if_true,
                 FunctionRef<Tensors()> if_false);

/// Adds a `while`. `body` maps the state to (condition, state...), and is called again with wider
/// types until they hold for every step. The state's types start as `declared`, if that is given.
Tensors build_while(Module& module, const Tensor& condition, const Tensors& state,
                    FunctionRef<Tensors(const Tensors&)> body, const Types& declared = {});

/// Adds a parameter to a loop body.
const Value* add_parameter(Region& body, const Type& type);
/// Adds an output to an `if` or `while` whose regions have gained a result.
const Value* add_output(Node& node, const Type& type);

}  // namespace pullback::ir
