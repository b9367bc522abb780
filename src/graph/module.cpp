#include "graph/module.h"

#include <algorithm>
#include <cctype>

#include "tensor/budget.h"
#include "tensor/fail.h"
#include "tensor/mapped_file.h"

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

Module::Module() { regions_.push_back({.module = this}); }

Region& Module::add_region(Region& parent) {
  // Passes recurse once for each level.
  int depth = 0;
  for (const Region* outer = &parent; outer != nullptr; outer = outer->parent) ++depth;
  require_within(Limit::kNesting, depth);
  const std::lock_guard lock(mutex_);
  return regions_.emplace_back(Region{.module = this, .parent = &parent});
}

Node& Module::add_node() {
  const std::lock_guard lock(mutex_);
  require_within(Limit::kNodes, static_cast<int64_t>(node_count_) + 1);
  if (node_count_ % kBlockNodes == 0) blocks_.push_back(std::make_unique<Node[]>(kBlockNodes));
  Node& node = blocks_.back()[node_count_ % kBlockNodes];
  node.id = node_count_++;
  return node;
}

std::vector<const Node*> Module::nodes() const {
  const std::lock_guard lock(mutex_);
  std::vector<const Node*> all(node_count_);
  for (size_t i = 0; i < all.size(); ++i) all[i] = &blocks_[i / kBlockNodes][i % kBlockNodes];
  return all;
}

void Module::bind(const std::string& name, const Value* value) {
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
  const std::lock_guard lock(mutex_);
  inputs_.push_back(value);
}

void Module::set_inputs(Values values) {
  const std::lock_guard lock(mutex_);
  inputs_ = std::move(values);
}

void Module::set_outputs(Values values) {
  const std::lock_guard lock(mutex_);
  outputs_ = std::move(values);
}

Array Module::read(const Slot& slot) const {
  std::unique_lock lock(state_mutex);
  const Array value = slot.value;
  lock.unlock();
  return usable_value(slot, value);
}

// NOLINTNEXTLINE(readability-make-member-function-const): the slot is part of the module's state.
void Module::store(Slot& slot, Array value) {
  slot.value = std::move(value);
  slot.version = next_version();
  slot.modified = true;
  ++epoch;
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
  return aligned(value);
}

Slot* slot_of(const Value* value) {
  return value->node->is("stored") ? &value->node->attributes.object<Slot>("slot") : nullptr;
}

}  // namespace pullback::ir
