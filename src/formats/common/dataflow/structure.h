#pragma once

#include <compare>
#include <string_view>
#include <vector>

#include "graph/ir.h"

// Finds the loops and branches that Switch, Merge, Enter, Exit and NextIteration nodes spell out.
// TensorFlow 1 and SameDiff share this dialect. Only edges count, never the names of nodes.
namespace pullback::dataflow {

enum class VertexRole : std::uint8_t {
  kPlain,
  kIdentity,
  kSwitch,  ///< Takes a value and a predicate. Output 1 is alive if that holds, else output 0.
  kMerge,
  kEnter,
  kExit,
  kNextIteration,
  kLoopCond,
  kTrigger,  ///< Runs whether its control inputs are alive or not.
};

/// An output of a vertex.
struct Port {
  size_t vertex = 0;
  size_t index = 0;

  friend auto operator<=>(const Port&, const Port&) = default;
};

/// A node of the file.
struct Vertex {
  VertexRole role = VertexRole::kPlain;
  ir::Origin origin;
  std::vector<Port> inputs = {};
  std::vector<size_t> controls = {};
  /// Running it twice differs from running it once, as for a write or a random draw.
  bool stateful = false;
  std::string_view frame = {};  ///< Of an Enter.
  bool invariant = false;       ///< Whether an Enter gives its value to every step.
};

/// Where values come from, behind the vertices that only pass their first input on. The source of
/// a cycle of those is one of its members.
class ValueSources {
 public:
  ValueSources(const std::vector<Vertex>& vertices, FunctionRef<bool(size_t)> passes_on);

  Port operator()(const Port& port) const { return behind_[port.vertex].value_or(port); }

 private:
  std::vector<std::optional<Port>> behind_;
};

/// A predicate and its outcome.
struct BranchCondition {
  Port predicate;
  bool holds = false;

  friend auto operator<=>(const BranchCondition&, const BranchCondition&) = default;
};

/// The tests under which something is alive, within its frame. Sorted.
using Guard = std::vector<BranchCondition>;

Guard join(const Guard& a, const Guard& b);

/// A loop, or the top level.
struct LoopFrame {
  size_t parent = 0;
  std::string_view name = {};
  std::vector<size_t> enters = {};
  std::vector<size_t> merges = {};  ///< One for each variable.
  std::vector<size_t> exits = {};
  std::optional<size_t> condition = {};
  /// What runs before each test of the condition: once more than the body does.
  std::vector<size_t> head = {};
  /// The values of the head that the body or the exits read.
  std::vector<Port> state = {};
};

/// Merges that become one `if`.
struct Branch {
  Port predicate;
  std::vector<size_t> merges;
  /// Its arms need a stateful node that runs in an earlier branch too.
  bool repeats_state = false;
};

/// A graph with its structure. Building it fails, naming a vertex, if there is none.
struct Structure {
  /// The loop and the branch that a vertex lies in.
  struct Placement {
    /// The frame of its inputs: so an Enter is outside its loop, and an Exit inside.
    size_t frame = 0;
    /// The frame of its outputs.
    size_t output_frame = 0;
    /// When it runs. For an Exit, when its loop does.
    Guard guard;
    /// It is a Merge or a Switch of a loop variable.
    bool of_loop = false;
    /// Of a Merge: the input that it takes on the first step, if its predicate holds, or always.
    size_t first_input = 0;
    std::optional<size_t> branch;
    /// Of a trigger: what it waits for inside arms, where no Merge asks for it.
    std::vector<size_t> strays;
  };

  explicit Structure(std::vector<Vertex> given);

  /// Visits what must be built before a vertex can be. A loop or a branch counts as one vertex.
  void for_each_dependency(size_t vertex, FunctionRef<void(size_t)> visit) const;

  [[nodiscard]] bool is_loop_merge(size_t vertex) const;
  /// Whether the vertex's outputs exist outside every loop and branch.
  [[nodiscard]] bool is_top_level(size_t vertex) const;

  std::vector<Vertex> vertices;
  std::vector<Placement> places;
  std::vector<LoopFrame> frames;  ///< The first is the top level.
  std::vector<Branch> branches;
  ValueSources behind_identities;
};

}  // namespace pullback::dataflow
