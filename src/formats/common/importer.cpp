#include "formats/common/importer.h"

#include <algorithm>

namespace pullback::formats {

Tensors unsupported_node(ir::Module& module, std::string_view op, std::string_view reason,
                         Tensors inputs, ir::Types types) {
  std::erase_if(inputs, [](const Tensor& input) { return !input.defined(); });
  const std::string what = reason.empty() ? std::string(op) : fmt::format("{} ({})", op, reason);
  return ir::unsupported(module, what, inputs, std::move(types));
}

Tensor ForeignNode::literal(const Operand& data) const {
  return ir::wrap(ir::import_value(module_, ir::as_tensor(data, DType::kInt64)));
}

void ForeignNode::ignore(std::initializer_list<std::string_view> names) const {
  for (const std::string_view name : names) ignore(name);
}

void ForeignNode::ignore_from(std::string_view list, size_t first) const {
  unread_.erase(unread_.lower_bound({list, first}), unread_.lower_bound({list, kNamed}));
}

void ForeignNode::refuse_unread() const {
  if (unread_.empty()) return;
  const auto [name, i] = *unread_.begin();
  throw Unsupported(i == kNamed ? fmt::format("attribute \"{}\"", name)
                                : fmt::format("{} {}", name, i));
}

size_t ForeignNode::position_of(std::string_view name, std::string_view value,
                                std::initializer_list<std::string_view> options) {
  const auto* found = std::ranges::find(options, value);
  if (found == options.end()) throw Unsupported(fmt::format("{}=\"{}\"", name, value));
  return static_cast<size_t>(found - options.begin());
}

}  // namespace pullback::formats
