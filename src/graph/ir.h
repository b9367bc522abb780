#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <unordered_set>
#include <vector>

#include "graph/op.h"

namespace pullback::ir {
struct Value;
}

/// What a `Tensor` points to. For a graph value it is a member of that `Value`. For data, `value`
/// is null and the `Datum` follows in the same allocation.
struct pullback::detail::TensorState {
  const ir::Value* value = nullptr;
};

// The one intermediate representation. Regions are open: a node may read any value of the regions
// around its own. Nodes of a user's graph never change once added, so planning needs no lock.
namespace pullback::ir {

class Module;
struct Node;
struct Overlay;
struct Region;

struct Value {
  Value(Node& node, size_t index, Type type) : node(&node), index(index), type(std::move(type)) {}
  Value(const Value&) = delete;
  Value& operator=(const Value&) = delete;

  Node* node;
  size_t index;
  Type type;
  /// The elements of a small integer or bool array, as far as they are known (`kUnknownEntry`).
  std::optional<Dims> content;
  detail::TensorState handle{this};
};

using Values = std::vector<const Value*>;
using ValueSet = std::unordered_set<const Value*>;

/// Where a node came from.
struct Location {
  std::string text;  ///< As errors print it: `model.onnx: node "fc1" (MatMul)`.
  /// The name and the op of that node of the file; both are empty for any other place.
  std::string node = {};
  std::string op = {};
};
using Origin = std::shared_ptr<const Location>;

/// A node's values. They keep their addresses as more are added.
class NodeOutputs {
 public:
  struct Iterator {
    const Value& operator*() const { return (*outputs)[index]; }
    Iterator& operator++() {
      ++index;
      return *this;
    }
    bool operator==(const Iterator&) const = default;

    const NodeOutputs* outputs;
    size_t index;
  };

  [[nodiscard]] size_t size() const { return first_ ? 1 + rest_.size() : 0; }
  [[nodiscard]] bool empty() const { return !first_; }
  [[nodiscard]] Iterator begin() const { return {this, 0}; }
  [[nodiscard]] Iterator end() const { return {this, size()}; }
  [[nodiscard]] const Value& front() const { return *first_; }
  Value& operator[](size_t i) { return i == 0 ? *first_ : *rest_[i - 1]; }
  const Value& operator[](size_t i) const { return i == 0 ? *first_ : *rest_[i - 1]; }
  Value& add(Node& node, const Type& type);

 private:
  std::optional<Value> first_;
  std::vector<std::unique_ptr<Value>> rest_;
};

struct Node {
  const Op* op = nullptr;
  Attributes attributes;
  Values inputs;
  /// Control dependencies: values that are computed first. Planning turns them into plain order.
  Values after;
  NodeOutputs outputs;
  Region* region = nullptr;
  /// `if` has two and `while` one.
  std::vector<Region*> regions;
  /// The values from outside that `regions` read.
  Values captures;
  Origin origin;
  Overlay* overlay = nullptr;  ///< Its owner, unless that is the module.
  size_t id = 0;               ///< The order of creation.
  /// A small number that no other node of the module has while this one lasts.
  std::uint32_t index = 0;
  /// Set by `Module::publish`. Until then only the thread that builds the node may read it.
  std::atomic<bool> published = false;
  /// It follows from literals and frozen weights alone, so a plan computes it once.
  bool fixed = false;

  /// Whether its op is any of `ops`.
  template <std::same_as<Op>... Ops>
  [[nodiscard]] bool is(const Ops&... ops) const {
    return op->is(ops...);
  }
  [[nodiscard]] const Value* output(size_t i = 0) const { return &outputs[i]; }
  /// Whether it, or anything in its regions, runs even if nothing reads it.
  [[nodiscard]] bool has_effect() const;
  /// Visits inputs, captures and control dependencies.
  void for_each_dependency(FunctionRef<void(const Value*)> visit) const;
};

/// The top level of a graph, an arm of an `if` or the body of a `while`.
///
/// `if` takes a predicate; its arms have no parameters, and its outputs are an arm's results.
/// `while` takes (condition, state...); its body maps the state to (condition, state...), and its
/// outputs are the last state.
struct Region {
  Module* module = nullptr;
  Region* parent = nullptr;
  Node* owner = nullptr;
  Values parameters;
  Values results;
  /// Outputs of the nodes in it that have effects. They run whenever the region does, but at the
  /// top level of a user's graph only if a fetch depends on them.
  Values effects;

  /// While a gradient is built: the forward region that this one reverses, and how to get at one of
  /// that region's values from here.
  const Region* mirrors = nullptr;
  std::function<const Value*(const Value*)> recall;

  /// Whether `other` is this region or lies in it.
  [[nodiscard]] bool encloses(const Region* other) const;
};

/// The nodes of `region` that `roots` need, each after its dependencies and otherwise in order of
/// creation. The search does not go on from a value for which `is_given` holds.
std::vector<const Node*> schedule(const Region& region, const Values& roots,
                                  FunctionRef<bool(const Value*)> is_given);
std::vector<const Node*> schedule(const Region& region, const Values& roots);

/// The nodes that a region's results and effects need.
std::vector<const Node*> schedule(const Region& region);

/// Visits `nodes` and those in their regions, inner ones before their owner.
void for_each_nested(const std::vector<const Node*>& nodes, FunctionRef<void(const Node&)> visit);

/// Fails if any of `nodes`, or of those in their regions, is an op that we lack, and lists them.
void refuse_unsupported(const std::vector<const Node*>& nodes);
/// Recomputes `captures` after the node's regions have changed.
void update_captures(Node& node);

/// Rethrows the `Error` in flight with the origin in front, unless it already names a node.
[[noreturn]] void rethrow_from(const Origin& origin);

}  // namespace pullback::ir

// Neighbouring nodes get neighbouring buckets, so a pass over a large graph stays in the cache.
template <class T>
requires std::is_same_v<T, pullback::ir::Node> || std::is_same_v<T, pullback::ir::Value>
struct std::hash<const T*> {
  size_t operator()(const T* item) const noexcept {
    return reinterpret_cast<std::uintptr_t>(item) / sizeof(pullback::ir::Node);
  }
};
