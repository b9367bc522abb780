#include "graph/module.h"

#include <algorithm>
#include <cctype>

#include "graph/all_ops.h"
#include "tensor/budget.h"
#include "tensor/device.h"
#include "tensor/fail.h"
#include "tensor/mapped_array.h"

namespace pullback::ir {
namespace {

constexpr size_t kBlockNodes = 32;

std::string lowercase(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return lower;
}

std::string quoted_list(const std::vector<std::string>& names) {
  constexpr size_t kMost = 6;
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), kMost); ++i) {
    text += fmt::format("{}\"{}\"", i == 0 ? "" : ", ", names[i]);
  }
  return names.size() > kMost ? text + ", ..." : text;
}

}  // namespace

SharedSource& SharedSource::operator=(std::shared_ptr<const Source> source) {
  const std::lock_guard lock(mutex_);
  source_.swap(source);
  return *this;
}

std::shared_ptr<const Source> SharedSource::load() const {
  const std::lock_guard lock(mutex_);
  return source_;
}

std::shared_ptr<Overlay> Module::add_overlay() {
  auto owned = std::make_unique<Overlay>(*this);
  Overlay* overlay = owned.get();
  {
    const std::lock_guard lock(mutex_);
    overlays_.emplace(overlay, std::move(owned));
  }
  // A kept overlay holds on to this deleter, which must therefore let go of the module.
  return {overlay, [module = shared_from_this()](Overlay* unused) mutable {
            std::exchange(module, nullptr)->drop(*unused);
          }};
}

void Module::drop(Overlay& overlay) {
  if (overlay.kept) return;
  // It is destroyed after the lock is released, since a node may hold a user's function.
  std::unique_ptr<Overlay> dropped;
  const std::lock_guard lock(mutex_);
  for (const auto& node : overlay.nodes) free_indices_.push_back(node->index);
  dropped = std::move(overlays_.extract(&overlay).mapped());
}

Region& Module::add_region(Region& parent, Overlay* overlay) {
  // Passes recurse once for each level.
  int depth = 0;
  for (const Region* outer = &parent; outer != nullptr; outer = outer->parent) ++depth;
  require_within(Limit::kNesting, depth);
  const Region region{.module = this, .parent = &parent};
  const std::lock_guard lock(mutex_);
  return overlay != nullptr ? *overlay->regions.emplace_back(std::make_unique<Region>(region))
                            : regions_.emplace_back(region);
}

Node& Module::add_node(Overlay* overlay) {
  const std::lock_guard lock(mutex_);
  require_within(Limit::kNodes, int64_t{next_index_} - std::ssize(free_indices_) + 1);
  if (overlay == nullptr && nodes_in_blocks_ % kBlockNodes == 0) {
    blocks_.push_back(std::make_unique<Node[]>(kBlockNodes));
  }
  Node& node = overlay != nullptr ? *overlay->nodes.emplace_back(std::make_unique<Node>())
                                  : blocks_.back()[nodes_in_blocks_++ % kBlockNodes];
  node.overlay = overlay;
  node.id = next_id_++;
  if (free_indices_.empty()) {
    node.index = next_index_++;
  } else {
    node.index = free_indices_.back();
    free_indices_.pop_back();
  }
  return node;
}

void Module::publish(Node& node) {
  const bool outlived_by_region = node.overlay != nullptr && node.region == &root_;
  if (node.has_effect() && !outlived_by_region) {
    const std::lock_guard lock(mutex_);
    node.region->effects.push_back(node.output());
  }
  node.published.store(true, std::memory_order_release);
}

std::vector<const Node*> Module::nodes() const {
  std::vector<const Node*> all;
  const auto add = [&](const Node& node) {
    if (node.published.load(std::memory_order_acquire)) all.push_back(&node);
  };
  const std::lock_guard lock(mutex_);
  all.reserve(nodes_in_blocks_);
  for (size_t i = 0; i < nodes_in_blocks_; ++i) add(blocks_[i / kBlockNodes][i % kBlockNodes]);
  const size_t in_order = all.size();
  for (const auto& entry : overlays_) {
    if (!entry.second->kept) continue;
    for (const auto& node : entry.second->nodes) add(*node);
  }
  if (all.size() > in_order) std::ranges::sort(all, {}, &Node::id);
  return all;
}

void Module::bind(const std::string& name, const Value* value) {
  keep(value);
  const std::lock_guard lock(mutex_);
  if (!by_name_.emplace(name, value).second) fail("the name \"{}\" is used twice", name);
  first_name_.emplace(value, names_.size());
  names_.emplace_back(name, value);
}

const Value* Module::find(std::string_view name) const {
  const std::lock_guard lock(mutex_);
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : found->second;
}

const Value* Module::at(std::string_view name) const {
  if (const Value* value = find(name)) return value;
  std::string message =
      fmt::format("{}{}no value is named \"{}\"", label, label.empty() ? "" : ": ", name);
  const auto mention = [&](std::string_view heading, const std::vector<std::string>& names) {
    if (!names.empty()) message += fmt::format("; {}: {}", heading, quoted_list(names));
  };
  const auto names_of = [&](const Values& values) {
    std::vector<std::string> names;
    for (const Value* value : values) names.push_back(name_of(value));
    return names;
  };
  std::vector<std::string> similar;
  const std::string wanted = lowercase(name);
  for (const auto& entry : names()) {
    if (wanted.size() > 2 && lowercase(entry.first).find(wanted) != std::string::npos) {
      similar.push_back(entry.first);
    }
  }
  mention("similar names", similar);
  mention("inputs", names_of(inputs()));
  mention("outputs", names_of(outputs()));
  throw Error(message);
}

std::string Module::name_of(const Value* value) const {
  const std::lock_guard lock(mutex_);
  const auto found = first_name_.find(value);
  return found == first_name_.end() ? "" : names_[found->second].first;
}

std::vector<std::pair<std::string, const Value*>> Module::names() const {
  const std::lock_guard lock(mutex_);
  return names_;
}

Values Module::inputs() const {
  const std::lock_guard lock(mutex_);
  return inputs_;
}

Values Module::outputs() const {
  const std::lock_guard lock(mutex_);
  return outputs_;
}

void Module::add_input(const Value* value) {
  keep(value);
  const std::lock_guard lock(mutex_);
  inputs_.push_back(value);
}

void Module::set_inputs(Values values) {
  std::ranges::for_each(values, keep);
  const std::lock_guard lock(mutex_);
  inputs_ = std::move(values);
}

void Module::set_outputs(Values values) {
  std::ranges::for_each(values, keep);
  const std::lock_guard lock(mutex_);
  outputs_ = std::move(values);
}

Array Module::read(const Slot& slot) const {
  std::unique_lock lock(state_mutex);
  const Array value = slot.value;
  lock.unlock();
  return usable_value(slot, value);
}

SlotCopies Module::copy_slots() const {
  const std::vector<const Node*> all = nodes();
  SlotCopies copies;
  const std::lock_guard lock(state_mutex);
  for (const Node* node : all) {
    if (const Slot* slot = slot_of(node->output())) copies.emplace(slot, *slot);
  }
  return copies;
}

// NOLINTNEXTLINE(readability-make-member-function-const): the slot is part of the module's state.
void Module::store(Slot& slot, Array value) {
  slot.value = std::move(value);
  slot.version = next_version();
  slot.modified = true;
  ++epoch;
}

void keep(const Value* value) {
  if (Overlay* overlay = value->node->overlay) overlay->kept = true;
}

std::uint64_t next_version() {
  static std::atomic<std::uint64_t> last = 0;
  return ++last;
}

Array usable_value(const Slot& slot, const Array& value) {
  if (!value.defined()) {
    fail("the variable \"{}\" has no value yet{}", slot.key,
         slot.initializer.empty()
             ? ""
             : fmt::format("; run its initialiser \"{}\" first", slot.initializer));
  }
  return aligned(to_host(value));
}

Slot* slot_of(const Value* value) {
  return value->node->is(ops::kStored) ? &value->node->attributes.object<Slot>("slot") : nullptr;
}

}  // namespace pullback::ir
