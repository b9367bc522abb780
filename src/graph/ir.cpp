#include "graph/ir.h"

#include <algorithm>
#include <exception>
#include <map>
#include <unordered_set>

#include "graph/all_ops.h"
#include "tensor/fail.h"

namespace pullback::ir {
namespace {

/// An error whose message already says where it happened.
class LocatedError : public Error {
 public:
  using Error::Error;
};

/// A set of one graph's nodes that costs nothing to make. A thread has one at a time.
class NodeSet {
 public:
  NodeSet() {
    thread_local std::vector<std::uint64_t> marks;
    thread_local std::uint64_t sets_made = 0;
    marks_ = &marks;
    mark_ = ++sets_made;
  }

  bool contains(const Node* node) const {
    return node->index < marks_->size() && (*marks_)[node->index] == mark_;
  }
  void insert(const Node* node) {
    if (node->index >= marks_->size()) marks_->resize(2 * size_t{node->index} + 1);
    (*marks_)[node->index] = mark_;
  }
  void erase(const Node* node) { (*marks_)[node->index] = 0; }

 private:
  std::vector<std::uint64_t>* marks_;
  std::uint64_t mark_;
};

void sort_by_age(std::vector<const Node*>& nodes) {
  if (nodes.size() < 2) return;
  // Sorting copies of the ids avoids a cache miss on each node in each comparison.
  std::vector<std::pair<size_t, const Node*>> numbered;
  numbered.reserve(nodes.size());
  for (const Node* node : nodes) numbered.emplace_back(node->id, node);
  std::ranges::sort(numbered, {}, &std::pair<size_t, const Node*>::first);
  for (size_t i = 0; i < nodes.size(); ++i) nodes[i] = numbered[i].second;
}

Values roots_of(const Region& region) {
  Values roots = region.effects;
  roots.insert(roots.end(), region.results.begin(), region.results.end());
  return roots;
}

}  // namespace

Value& NodeOutputs::add(Node& node, const Type& type) {
  if (empty()) return first_.emplace(node, 0, type);
  return *rest_.emplace_back(std::make_unique<Value>(node, size(), type));
}

bool Node::has_effect() const {
  return op->has(kEffect) ||
         std::ranges::any_of(regions, [](const Region* inner) { return !inner->effects.empty(); });
}

void Node::for_each_dependency(FunctionRef<void(const Value*)> visit) const {
  for (const Values* values : {&after, &inputs, &captures}) {
    for (const Value* value : *values) visit(value);
  }
}

bool Region::encloses(const Region* other) const {
  while (other != nullptr && other != this) other = other->parent;
  return other != nullptr;
}

std::vector<const Node*> schedule(const Region& region, const Values& roots,
                                  FunctionRef<bool(const Value*)> is_given) {
  NodeSet pending;
  std::vector<const Node*> needed;
  const auto followed = [&](const Value* value) {
    return value->node->region == &region && !is_given(value);
  };
  const auto reach = [&](const Value* value) {
    if (!followed(value) || pending.contains(value->node)) return;
    pending.insert(value->node);
    needed.push_back(value->node);
  };
  for (const Value* root : roots) reach(root);
  bool in_order = true;
  for (size_t visited = 0; visited < needed.size(); ++visited) {
    const Node& node = *needed[visited];
    node.for_each_dependency([&](const Value* value) {
      in_order = in_order && value->node->id < node.id;
      reach(value);
    });
  }
  sort_by_age(needed);
  if (in_order) return needed;

  // A loop or branch that was given tapes depends on younger nodes.
  std::vector<const Node*> order;
  order.reserve(needed.size());
  std::vector<const Node*> stack(needed.rbegin(), needed.rend());
  while (!stack.empty()) {
    const Node* node = stack.back();
    const size_t height = stack.size();
    if (pending.contains(node)) {
      node->for_each_dependency([&](const Value* value) {
        if (followed(value) && pending.contains(value->node)) stack.push_back(value->node);
      });
    }
    if (stack.size() > height) continue;
    stack.pop_back();
    if (pending.contains(node)) order.push_back(node);
    pending.erase(node);
  }
  return order;
}

std::vector<const Node*> schedule(const Region& region, const Values& roots) {
  return schedule(region, roots, [](const Value*) { return false; });
}

std::vector<const Node*> schedule(const Region& region) {
  return schedule(region, roots_of(region));
}

void for_each_nested(const std::vector<const Node*>& nodes, FunctionRef<void(const Node&)> visit) {
  for (const Node* node : nodes) {
    for (const Region* inner : node->regions) for_each_nested(schedule(*inner), visit);
    visit(*node);
  }
}

void refuse_unsupported(const std::vector<const Node*>& nodes) {
  std::map<std::string, std::vector<const Node*>> lacking;
  for_each_nested(nodes, [&](const Node& node) {
    if (!node.is(ops::kUnsupported)) return;
    const auto& what = node.attributes.get<std::string>("what");
    if (!what.empty()) lacking[what].push_back(&node);
  });
  if (lacking.empty()) return;
  std::string lines;
  for (const auto& [what, uses] : lacking) {
    lines += "\n  " + what;
    if (uses[0]->origin) lines += ", at " + uses[0]->origin->text;
    if (uses.size() > 1) lines += fmt::format(" and {} more", uses.size() - 1);
  }
  fail("this needs {} that Pullback does not support:{}", lacking.size() == 1 ? "an op" : "ops",
       lines);
}

void update_captures(Node& node) {
  node.captures.clear();
  std::unordered_set<const Value*> seen;
  for (const Region* inner : node.regions) {
    const auto note = [&](const Value* value) {
      if (value->node->region != inner && seen.insert(value).second) node.captures.push_back(value);
    };
    for (const Node* member : schedule(*inner)) member->for_each_dependency(note);
    for (const Value* result : inner->results) note(result);
  }
}

void rethrow_from(const Origin& origin) {
  try {
    throw;
  } catch (const LocatedError&) {
    throw;
  } catch (const Interrupted&) {
    throw;
  } catch (const Error& error) {
    if (!origin) throw;
    std::throw_with_nested(LocatedError(origin->text + ": " + error.what()));
  }
}

}  // namespace pullback::ir
