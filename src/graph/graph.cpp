#include "pullback/graph.h"

#include "graph/content.h"
#include "graph/edited_source.h"
#include "graph/module.h"
#include "graph/names.h"
#include "graph/rewrite.h"
#include "pullback/state.h"
#include "tensor/fail.h"

namespace pullback {

using detail::Access;

namespace {

thread_local std::string name_prefix;

/// Data as it is, or the value that a stored weight has now.
Array data_or_weight(const Tensor& value) {
  const ir::Slot* slot = value.has_data() ? nullptr : ir::slot_of(ir::value_of(value));
  return slot != nullptr ? ir::module_of(value)->read(*slot) : ir::array_of(value);
}

const ir::Value* top_level_value(ir::Module& module, const Tensor& tensor) {
  const ir::Scope top(module.root());
  return ir::import_value(module, tensor);
}

}  // namespace

Graph Access::make(std::shared_ptr<ir::Module> module) { return Graph(std::move(module)); }
const std::shared_ptr<ir::Module>& Access::module(const Graph& graph) { return graph.module_; }

Graph ir::wrap(std::shared_ptr<Module> module) { return Access::make(std::move(module)); }
const std::shared_ptr<ir::Module>& ir::module_of(const Graph& graph) {
  return Access::module(graph);
}

std::string ir::scoped_name(const std::string& name) { return name_prefix + name; }

struct NameScope::State {
  explicit State(const ir::Origin& origin) : located(origin) {}

  std::string outer_prefix = name_prefix;
  ir::Scope located;
};

NameScope::NameScope(const std::string& name) {
  if (name.empty()) fail("a scope needs a name");
  const ir::Origin origin = ir::make_origin(fmt::format("in \"{}{}\"", name_prefix, name));
  state_ = std::make_unique<State>(origin);
  name_prefix += name + "/";
}

NameScope::~NameScope() { name_prefix = state_->outer_prefix; }

Graph::Graph() : module_(std::make_shared<ir::Module>()) {}

Tensor Graph::placeholder(const std::string& name, DType dtype, const std::optional<Shape>& shape) {
  for (const int64_t length : shape.value_or(Shape())) {
    if (length < kUnknown) fail("the input \"{}\" cannot have an axis of length {}", name, length);
  }
  if (name.empty()) fail("an input needs a name");
  Tensor input = set_name(ir::placeholder(*module_, {dtype, shape}), name);
  module_->add_input(ir::value_of(input));
  return input;
}

Tensor Graph::constant(const Tensor& value, const std::string& name) {
  return set_name(ir::stored(*module_, ir::private_copy(data_or_weight(value)), ""), name);
}

Tensor Graph::variable(const Tensor& value, const std::string& name, bool trainable) {
  auto slot = std::make_shared<ir::Slot>();
  slot->variable = true;
  slot->trainable = trainable && is_float(value.dtype());
  return set_name(
      ir::stored(*module_, slot, ir::type_of(value), pullback::clone(data_or_weight(value))), name);
}

Tensor Graph::set_name(const Tensor& value, const std::string& name) {
  const ir::Value* named = value.has_data() ? ir::import_value(*module_, value)
                                            : ir::visible_value(*module_, ir::value_of(value));
  if (!name.empty()) module_->bind(name_prefix + name, named);
  return ir::wrap(named);
}

void Graph::set_outputs(const Tensors& outputs) {
  ir::Values values;
  for (const Tensor& output : outputs) values.push_back(top_level_value(*module_, output));
  const ir::Values before = module_->outputs();
  if (module_->source && !before.empty() && before != values)
    ir::mark_restructured(*module_, ir::edits_of(*module_).kept);
  module_->set_outputs(std::move(values));
}

Tensors Graph::inputs() const { return ir::wrap(module_->inputs()); }
Tensors Graph::outputs() const { return ir::wrap(module_->outputs()); }
Tensor Graph::operator[](std::string_view name) const { return ir::wrap(module_->at(name)); }
bool Graph::contains(std::string_view name) const { return module_->find(name) != nullptr; }
Graph Graph::clone() const { return Graph(ir::copy_module(*module_)); }

Graph Graph::astype(DType dtype) const {
  if (!is_float(dtype)) fail("a graph computes in a float type, not in {}", dtype_name(dtype));
  const std::shared_ptr<ir::Module> copy = ir::copy_module(*module_, dtype);
  if (copy->source) ir::mark_retyped(*copy);
  return Graph(copy);
}

}  // namespace pullback
