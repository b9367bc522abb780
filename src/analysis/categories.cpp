#include "analysis/categories.h"

#include <algorithm>
#include <unordered_set>

#include "analysis/views.h"

namespace pullback::analysis {

std::set<std::string> categories_of(const ir::Value* input, const ir::Values& outputs) {
  std::set<std::string> categories;
  std::unordered_set<const ir::Value*> copies{input};
  const auto is_copy = [&](const ir::Value* value) { return copies.contains(value); };
  for (const ir::Node* node : ir::schedule(*input->node->region, outputs)) {
    if (std::ranges::none_of(node->inputs, is_copy) || reads_only_shape(*node)) continue;
    if (node->is(ops::kFindKeys)) {
      const std::vector<std::string> keys = node->attributes.get<Array>("keys").to_strings();
      categories.insert(keys.begin(), keys.end());
    } else if (node->op->has(ir::kRearranges) ||
               node->is(ops::kTake, ops::kTakeAlongAxis, ops::kSlice) ||
               node->is(ops::kConcatenate)) {
      copies.insert(node->output());
    } else {
      return {};
    }
  }
  return std::ranges::any_of(outputs, is_copy) ? std::set<std::string>() : categories;
}

}  // namespace pullback::analysis
