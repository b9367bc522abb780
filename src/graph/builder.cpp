#include "graph/builder.h"

#include <algorithm>

#include "graph/all_ops.h"
#include "graph/content.h"
#include "graph/module.h"
#include "tensor/budget.h"
#include "tensor/fail.h"

namespace pullback::ir {
namespace {

thread_local Context current;

void check_attributes(const Op& op, const Attributes& attributes) {
  const auto declared = [&](const Attributes::Entry& entry) {
    return std::ranges::any_of(op.attributes, [&](const AttributeSpec& spec) {
      return spec.name == entry.name && static_cast<size_t>(spec.kind) == entry.value.index();
    });
  };
  if (attributes.entries().size() != op.attributes.size() ||
      !std::ranges::all_of(attributes.entries(), declared)) {
    fail("the attributes given to {} are not those that it declares", op.name);
  }
}

/// Whether computing the node once is safe, and will not make a large array out of small ones.
bool is_fixed(const Node& node) {
  if (node.region->parent != nullptr || !node.after.empty()) return false;
  if (node.is(ops::kLiteral)) return true;
  if (node.op->has(kEffect | kUnique | kStructural)) return false;
  constexpr int64_t kSmall = 1 << 16;
  int64_t budget = kSmall;
  for (const Value* input : node.inputs) {
    if (!input->node->fixed) return false;
    budget = std::min(budget + 2 * product(*input->type.shape), INT64_MAX / 2);
  }
  for (const Value& output : node.outputs) {
    if (!output.type.is_static() || product(*output.type.shape) > budget) return false;
  }
  return true;
}

Overlay* open_overlay(const Module& module) {
  return current.overlay && current.overlay->module == &module ? current.overlay.get() : nullptr;
}

/// A value that is read from outside its overlay must last as long as its reader may.
void note_read(const Value* value) {
  if (value->node->overlay != current.overlay.get()) keep(value);
}

/// Whether an op that is given `value` must read the variable at this point of the run.
bool needs_read(Module& module, const Value* value) {
  const Slot* slot = slot_of(value);
  return slot != nullptr && slot->variable && !value->node->attributes.flag("pinned") &&
         (&current_region(module) != &module.root() || !current.after.empty());
}

}  // namespace

const Context& context() { return current; }

Scope::Scope(Region& region, Control control) : saved_(current) {
  if (control == kWithoutControl || &current_region(*region.module) != &region) {
    current.after.clear();
  }
  current.region = &region;
}

Scope::Scope(Origin origin) : saved_(current) { current.origin = std::move(origin); }

Scope::Scope(std::shared_ptr<Overlay> overlay) : saved_(current) {
  current.overlay = std::move(overlay);
}

Scope::Scope(const Values& after) : saved_(current) {
  current.after.insert(current.after.end(), after.begin(), after.end());
}

Scope::~Scope() { current = std::move(saved_); }

Origin make_origin(std::string text) {
  return std::make_shared<const Location>(Location{std::move(text)});
}

Origin node_origin(std::string_view file, std::string_view name, std::string_view op,
                   std::string_view within) {
  return std::make_shared<const Location>(Location{
      fmt::format("{}{}node \"{}\"{} ({})", file, file.empty() ? "" : ": ", name, within, op),
      std::string(name), std::string(op)});
}

Region& current_region(Module& module) {
  return current.region != nullptr && current.region->module == &module ? *current.region
                                                                        : module.root();
}

Region& add_region(Module& module) {
  return module.add_region(current_region(module), open_overlay(module));
}

std::shared_ptr<Overlay> temporary_nodes(Module& module) {
  const bool opens = open_overlay(module) == nullptr && &current_region(module) == &module.root();
  return opens ? module.add_overlay() : current.overlay;
}

Module* common_module(const Tensors& tensors) {
  Module* common = nullptr;
  for (const Tensor& tensor : tensors) {
    Module* module = module_of(tensor);
    if (module == nullptr) continue;
    if (common != nullptr && common != module) fail("the operands belong to different graphs");
    common = module;
  }
  return common;
}

const Value* visible_value(Module& module, const Value* value) {
  const Region* home = value->node->region;
  if (home->module != &module) fail("the operands belong to different graphs");
  note_read(value);
  const Region& here = current_region(module);
  if (home->encloses(&here)) return value;
  for (const Region* region = &here; region != nullptr; region = region->parent) {
    if (region->mirrors == home) return region->recall(value);
  }
  fail("a value from inside a loop or branch is used outside it; return it instead");
}

const Value* import_value(Module& module, const Tensor& tensor) {
  if (const Value* value = value_of(tensor)) {
    value = visible_value(module, value);
    return needs_read(module, value) ? value_of(read_variable(tensor)) : value;
  }
  if (tensor.kind() == Kind::kArray) {
    return value_of(literal(module, private_copy(array_of(tensor))));
  }
  if (tensor.kind() == Kind::kNone) return value_of(token(module));
  const ListData& data = *std::get<List>(datum_of(tensor));
  const auto size = [&](size_t count) {
    return literal(module, Array::scalar(static_cast<double>(count), DType::kInt64));
  };
  Tensor list = ops::kListNew({size(data.elements.size())},
                              {{"types", Types{Type::list(data.dtype, data.element_shape)}},
                               {"growing", data.growing},
                               {"write_once", data.write_once},
                               {"uniform", data.uniform}});
  for (size_t i = 0; i < data.elements.size(); ++i) {
    if (data.elements[i].defined()) {
      list = ops::kListWrite({list, size(i), wrap(data.elements[i])});
    }
  }
  return value_of(list);
}

Node& place_node(Module& module, const Op& op, Values inputs, const Attributes& attributes,
                 const Types& types) {
  Values after;
  for (const Value* dependency : current.after) {
    if (dependency->node->region->module == &module) {
      after.push_back(visible_value(module, dependency));
    }
  }
  for (const Type& type : types) {
    if (!type.shape) continue;
    require_within(Limit::kRank, std::ssize(*type.shape));
    product(*type.shape);  // Refuses a size that overflows.
  }
  std::ranges::for_each(inputs, note_read);
  Node& node = module.add_node(open_overlay(module));
  node.op = &op;
  node.attributes = attributes;
  node.inputs = std::move(inputs);
  node.after = std::move(after);
  node.region = &current_region(module);
  node.origin = current.origin;
  for (const Type& type : types) add_output(node, type);
  return node;
}

Node& add_node(Module& module, const Op& op, Values inputs, const Attributes& attributes) {
  check_attributes(op, attributes);
  if (op.infer == nullptr) fail("{} has regions, and cannot be added like other ops", op.name);
  std::vector<const Type*> types;
  types.reserve(inputs.size());
  for (const Value* input : inputs) types.push_back(&input->type);
  const auto content = [&](size_t i) { return inputs[i]->content; };
  const Types inferred = op.infer(Inference(op, attributes, types, content));
  Node& node = place_node(module, op, std::move(inputs), attributes, inferred);
  node.fixed = is_fixed(node);
  infer_content(node);
  module.publish(node);
  return node;
}

Node& add_like(Module& module, const Node& model, Values inputs) {
  const auto is_alike = [](const Value* a, const Value* b) {
    return a->type == b->type && a->content == b->content;
  };
  if (!std::ranges::equal(inputs, model.inputs, is_alike)) {
    return add_node(module, *model.op, std::move(inputs), model.attributes);
  }
  Node& node = place_node(module, *model.op, std::move(inputs), model.attributes, {});
  for (const Value& output : model.outputs) {
    node.outputs.add(node, output.type).content = output.content;
  }
  node.fixed = is_fixed(node);
  module.publish(node);
  return node;
}

Node& add_node(Module& module, const Op& op, const Tensors& inputs, const Attributes& attributes) {
  Values values;
  values.reserve(inputs.size());
  for (const Tensor& input : inputs) values.push_back(import_value(module, input));
  return add_node(module, op, std::move(values), attributes);
}

const Value* add_output(Node& node, const Type& type) { return &node.outputs.add(node, type); }

Array private_copy(const Array& array) {
  // A broadcast view stays one, so that a large constant of one number stays small.
  Dims distinct = array.shape;
  for (size_t i = 0; i < array.rank(); ++i) {
    if (array.strides[i] == 0) distinct[i] = std::min<int64_t>(distinct[i], 1);
  }
  return clone(array.view(distinct, array.strides)).broadcast(array.shape);
}

}  // namespace pullback::ir
