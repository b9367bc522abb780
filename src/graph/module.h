#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "graph/ir.h"
#include "platform/mutex.h"

namespace pullback::ir {

/// The storage of a weight or a variable: the "slot" attribute of a `stored` node.
struct Slot : Object {
  /// What the file that it came from calls it. Saving finds the slot by this.
  std::string key;
  bool variable = false;
  bool trainable = false;  ///< Of variables only; which constants to train is inferred.
  /// For a variable without a value: the name of the op that gives it one.
  std::string initializer;

  // Guarded by `Module::state_mutex`, and changed through `Module::store`.
  /// Has any strides, is misaligned if the file has it so, and lies on a device if it was trained
  /// there. Undefined until initialised.
  Array value;
  /// Unique among all slots of the process, and new with each change.
  std::uint64_t version = 0;
  bool modified = false;  ///< Whether it has been written since it was loaded.
};

/// Where a graph comes from.
class Source {
 public:
  virtual ~Source() = default;

  /// Such as "ONNX, opset 17, from pytorch 2.4".
  [[nodiscard]] virtual std::string description() const = 0;

  /// The text that the file keeps under `key`; empty if there is none.
  [[nodiscard]] virtual std::string metadata(const std::string& /*key*/) const { return {}; }
};

/// A module's source, which one thread may replace while others read it.
class SharedSource {
 public:
  SharedSource& operator=(std::shared_ptr<const Source> source);
  // NOLINTNEXTLINE(bugprone-unhandled-self-assignment): it assigns a copy.
  SharedSource& operator=(const SharedSource& other) { return *this = other.load(); }
  [[nodiscard]] std::shared_ptr<const Source> load() const;
  operator std::shared_ptr<const Source>() const { return load(); }
  std::shared_ptr<const Source> operator->() const { return load(); }
  explicit operator bool() const { return load() != nullptr; }

 private:
  mutable platform::Mutex mutex_;
  std::shared_ptr<const Source> source_;
};

/// Nodes that are added to a graph for a while, such as a trainer's loss or a gradient. They are
/// freed with the last handle to the overlay, and a `Tensor` for one of their values is a handle.
/// Once the rest of the graph reads or names one of them, they all stay for good.
struct Overlay : std::enable_shared_from_this<Overlay> {
  explicit Overlay(Module& module) : module(&module) {}

  Module* const module;
  std::atomic<bool> kept = false;
  // Guarded by the module.
  std::vector<std::unique_ptr<Node>> nodes;
  std::vector<std::unique_ptr<Region>> regions;
};

/// Copies of slots, by their originals.
using SlotCopies = std::unordered_map<const Slot*, Slot>;

/// The nodes, names and weights behind a `Graph`.
class Module : public std::enable_shared_from_this<Module> {
 public:
  Region& root() { return root_; }
  /// A handle to an empty overlay. It keeps the module alive.
  std::shared_ptr<Overlay> add_overlay();
  /// `overlay`, unless it is null, owns what these add.
  Region& add_region(Region& parent, Overlay* overlay = nullptr);
  Node& add_node(Overlay* overlay = nullptr);
  /// Lets other threads see a node that has been filled in, and lists its effect with its region.
  void publish(Node& node);
  /// The published nodes that stay for good, in order of creation. Another thread may still be
  /// adding results to a loop among them.
  [[nodiscard]] std::vector<const Node*> nodes() const;

  /// Adds a name, which must be new. A value may have several, and goes by its first.
  void bind(const std::string& name, const Value* value);
  /// The value with this name, or null.
  [[nodiscard]] const Value* find(std::string_view name) const;
  /// The value with this name. The error suggests near ones.
  [[nodiscard]] const Value* at(std::string_view name) const;
  [[nodiscard]] std::string name_of(const Value* value) const;
  /// Every name with its value, in order of binding.
  [[nodiscard]] std::vector<std::pair<std::string, const Value*>> names() const;

  [[nodiscard]] Values inputs() const;
  [[nodiscard]] Values outputs() const;
  void add_input(const Value* value);
  void set_inputs(Values values);
  void set_outputs(Values values);

  /// A slot's current value, aligned and on the host. Fails if it has none.
  [[nodiscard]] Array read(const Slot& slot) const;
  /// Every slot as it is at one moment.
  [[nodiscard]] SlotCopies copy_slots() const;
  /// Gives a slot a new value and version. The caller holds `state_mutex`, and the value lies in no
  /// arena.
  void store(Slot& slot, Array value);

  /// Held briefly to read slots, and for the whole of a change to several.
  mutable platform::Mutex state_mutex;
  /// Held by a run or training step that writes slots, from start to end, so writers take turns.
  platform::TurnMutex writer_mutex;
  /// Grows with each `store`, so that a reader can tell at a glance that nothing has changed.
  std::atomic<std::uint64_t> epoch = 0;

  /// Null for a graph built in code.
  SharedSource source;
  /// The file's name, for messages.
  std::string label;

 private:
  struct NameHash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  void drop(Overlay& overlay);

  mutable platform::Mutex mutex_;
  /// In order of creation, which is the order in which passes read them.
  std::vector<std::unique_ptr<Node[]>> blocks_;
  size_t nodes_in_blocks_ = 0;
  std::unordered_map<const Overlay*, std::unique_ptr<Overlay>> overlays_;
  size_t next_id_ = 0;
  std::uint32_t next_index_ = 0;
  std::vector<std::uint32_t> free_indices_;
  Region root_{.module = this};
  std::deque<Region> regions_;
  std::vector<std::pair<std::string, const Value*>> names_;
  std::unordered_map<std::string, const Value*, NameHash, std::equal_to<>> by_name_;
  std::unordered_map<const Value*, size_t> first_name_;
  Values inputs_;
  Values outputs_;
};

/// Makes a value last as long as its module, even if it lies in an overlay.
void keep(const Value* value);

/// A number for `Slot::version`.
std::uint64_t next_version();

/// What `Module::read` makes of a value that was taken from `slot` earlier.
Array usable_value(const Slot& slot, const Array& value);

/// The slot of a value made by `stored`, or null.
Slot* slot_of(const Value* value);

}  // namespace pullback::ir
