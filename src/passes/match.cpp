#include "passes/match.h"

#include "graph/builder.h"

namespace pullback::passes {

using ir::Node;
using ir::Value;

std::optional<double> Match::number() const {
  const Array* array = value_ != nullptr ? literal_of(value_) : nullptr;
  if (array == nullptr || array->size() != 1 || array->dtype == DType::kString) return std::nullopt;
  return array->item();
}

bool Match::equals(double expected) const {
  const std::optional<double> given = number();
  if (!given) return false;
  const DType dtype = value_->type.dtype;
  return *given == (is_float(dtype) ? Array::scalar(expected, dtype).item() : expected);
}

Match Match::beside(double expected) const {
  const Match& op = *this;
  if (op[1].equals(expected)) return op[0];
  return op[0].equals(expected) ? op[1] : Match();
}

std::optional<Dims> Match::ints() const {
  if (value_ == nullptr || !value_->content) return std::nullopt;
  return value_->content->contains(ir::kUnknownEntry) ? std::nullopt : value_->content;
}

void Uses::add(const ir::Region& region) {
  for (const Node* node : schedule(region)) {
    node->for_each_dependency([&](const Value* value) { readers_[value].push_back(node); });
    for (const ir::Region* inner : node->regions) add(*inner);
  }
  for (const Value* result : region.results) readers_[result].push_back(nullptr);
}

std::span<const Node* const> Uses::of(const Value* value) const {
  const auto found = readers_.find(value);
  if (found == readers_.end()) return {};
  return found->second;
}

const Node* Uses::only(const Value* value) const {
  // A node that captures the value counts beside the one inside it that reads it.
  return of(value).size() == 1 ? of(value)[0] : nullptr;
}

bool broadcasts_to(const Value* operand, const Value* x) {
  if (operand == x) return true;
  if (!operand->type.is_static() || !x->type.shape) return false;
  const Dims& small = *operand->type.shape;
  const Dims& large = *x->type.shape;
  for (size_t i = 1; i <= small.size(); ++i) {
    const int64_t length = small[small.size() - i];
    if (i > large.size() || (length != 1 && length != large[large.size() - i])) return false;
  }
  return true;
}

bool is_last_axis(int64_t axis, Match x) {
  return axis == -1 || axis + 1 == std::ssize(*x->type.shape);
}

bool may_fail(const Node& node) {
  if (node.op->has(ir::kNeverFailsOnFloats)) return !is_float(node.output()->type.dtype);
  return !node.op->has(ir::kNeverFails);
}

}  // namespace pullback::passes
