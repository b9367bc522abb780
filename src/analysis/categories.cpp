#include "analysis/categories.h"

#include <algorithm>
#include <unordered_set>

#include "analysis/views.h"
#include "graph/builder.h"

namespace pullback::analysis {
namespace {

bool copies_elements(const ir::Node& node) {
  return node.op->has(ir::kRearranges) || node.is(ops::kTake, ops::kTakeAlongAxis, ops::kSlice) ||
         node.is(ops::kConcatenate);
}

}  // namespace

std::set<std::string> categories_of(const ir::Value* input, const ir::Values& outputs) {
  std::set<std::string> categories;
  std::unordered_set<const ir::Value*> copies{input};
  const auto is_copy = [&](const ir::Value* value) { return copies.contains(value); };
  for (const ir::Node* node : ir::schedule(*input->node->region, outputs)) {
    if (std::ranges::none_of(node->inputs, is_copy) || reads_only_shape(*node)) continue;
    if (node->is(ops::kFindKeys)) {
      const std::vector<std::string> keys = node->attributes.get<Array>("keys").to_strings();
      categories.insert(keys.begin(), keys.end());
    } else if (copies_elements(*node)) {
      copies.insert(node->output());
    } else {
      return {};
    }
  }
  return std::ranges::any_of(outputs, is_copy) ? std::set<std::string>() : categories;
}

bool fills_gaps(const ir::Value* input, const ir::Values& outputs) {
  if (!is_float(input->type.dtype)) return false;
  std::unordered_set<const ir::Value*> copies{input};
  // Truth values that hold wherever a copy is NaN.
  std::unordered_set<const ir::Value*> gaps;
  const auto is_copy = [&](const ir::Value* value) { return copies.contains(value); };
  const auto is_gaps = [&](const ir::Value* value) { return gaps.contains(value); };
  // An imputer for another marker than NaN switches its test off with a constant.
  const auto always_holds = [](const ir::Value* value) {
    const Array* flag = ir::literal_of(value);
    return flag != nullptr && flag->size() == 1 && flag->to_ints()[0] != 0;
  };
  for (const ir::Node* node : ir::schedule(*input->node->region, outputs)) {
    const auto& in = node->inputs;
    if ((node->is(ops::kIsnan) && is_copy(in[0])) ||
        (node->is(ops::kBitwiseOr) && std::ranges::any_of(in, is_gaps)) ||
        (node->is(ops::kBitwiseAnd) && is_gaps(in[0]) && always_holds(in[1]))) {
      gaps.insert(node->output());
    } else if (std::ranges::none_of(in, is_copy) || reads_only_shape(*node) ||
               node->is(ops::kEqual)) {
      continue;
    } else if (copies_elements(*node) ||
               (node->is(ops::kAstype) && is_float(node->output()->type.dtype))) {
      copies.insert(node->output());
    } else if (!node->is(ops::kWhere) || !is_gaps(in[0]) || is_copy(in[1])) {
      return false;
    }
  }
  return !gaps.empty() && std::ranges::none_of(outputs, is_copy);
}

}  // namespace pullback::analysis
