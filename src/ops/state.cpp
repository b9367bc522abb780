#include "pullback/state.h"

#include <algorithm>

#include "graph/all_ops.h"
#include "graph/module.h"
#include "graph/rewrite.h"
#include "ops/rules.h"
#include "ops/writes.h"

namespace pullback {
namespace {

using namespace ops;

thread_local std::weak_ptr<ir::Module> affected;

Tensor noted(Tensor effect) {
  if (!effect.has_data()) affected = ir::module_of(effect)->weak_from_this();
  return effect;
}

std::string mention(const Tensor& x) {
  const std::string type = to_string(ir::type_of(x));
  return x.name().empty() ? "this " + type : fmt::format("\"{}\" ({})", x.name(), type);
}

ir::Slot& weight_slot(const Tensor& x) {
  ir::Slot* slot = x.has_data() ? nullptr : ir::slot_of(ir::value_of(x));
  if (slot == nullptr) fail("{} is not a variable or a constant", mention(x));
  return *slot;
}

void require_variable(const Tensor& x) {
  const ir::Slot* slot = ir::slot_of(ir::value_of(x));
  if (slot == nullptr || !slot->variable)
    fail("cannot assign to {}, which is not a variable", mention(x));
}

void assign_data(const Array& destination, const Array& source) {
  require_writable(destination);
  const Array values = may_overlap(source, destination) ? clone(source) : source;
  copy(values, destination);
  if (destination.dtype == DType::kString) {
    // Other views share the buffer, which must go on keeping their text too.
    Buffer& buffer = *destination.buffer.get();
    const auto count = static_cast<int64_t>(buffer.size / sizeof(StringRef));
    own_strings({DType::kString, {count}, {1}, buffer.data, destination.buffer});
  }
}

Tensor converted(const Operand& value, const Tensor& destination) {
  const Tensor given = ir::as_tensor(value, destination.dtype());
  if ((given.dtype() == DType::kString) != (destination.dtype() == DType::kString)) {
    fail("cannot assign {} to {}", to_string(ir::type_of(given)), mention(destination));
  }
  return astype(given, destination.dtype());
}

/// The destination as it is when an update gets to it.
Tensor current(const Tensor& destination) {
  if (destination.has_data()) return destination;
  require_variable(destination);
  return ir::read_variable(destination);
}

Graph with_slots_changed(const Graph& graph, const Tensors& weights,
                         FunctionRef<void(ir::Slot&)> change) {
  ir::Module& module = *ir::module_of(graph);
  std::vector<const ir::Slot*> chosen;
  for (const Tensor& weight : weights) {
    chosen.push_back(&weight_slot(weight));
    if (ir::module_of(weight) != &module) fail("{} belongs to another graph", mention(weight));
  }
  return ir::wrap(
      ir::copy_module(module, {}, nullptr, [&](const ir::Slot& original, ir::Slot& copied) {
        if (std::ranges::find(chosen, &original) != chosen.end()) change(copied);
      }));
}

ir::Values graph_values(const Tensors& tensors) {
  ir::Values values;
  for (const Tensor& tensor : tensors) {
    if (!tensor.has_data()) values.push_back(ir::value_of(tensor));
  }
  return values;
}

}  // namespace

bool ops::may_overlap(const Array& a, const Array& b) {
  if (a.size() == 0 || b.size() == 0) return false;
  const std::span<std::byte> first = a.extent();
  const std::span<std::byte> second = b.extent();
  return std::less()(first.data(), second.data() + second.size()) &&
         std::less()(second.data(), first.data() + first.size());
}

void ops::require_writable(const Array& destination) {
  if (!destination.buffer->writable)
    fail("cannot assign to {}, which is read-only", describe(destination));
  for (size_t i = 0; i < destination.rank(); ++i) {
    if (destination.shape[i] > 1 && destination.strides[i] == 0) {
      fail("cannot assign to {}, which repeats its elements along axis {}", describe(destination),
           i);
    }
  }
}

std::shared_ptr<ir::Module> ops::graph_affected_by(FunctionRef<void()> build) {
  const std::weak_ptr<ir::Module> outer = std::exchange(affected, {});
  build();
  std::shared_ptr<ir::Module> module = affected.lock();
  if (!module) affected = outer;
  return module;
}

Tensor assign(const Tensor& destination, const Operand& source) {
  if (!destination.has_data()) require_variable(destination);
  const Tensor values = converted(source, destination);
  if (destination.has_data()) {
    if (!values.has_data()) fail("cannot assign a graph's value to data; assign it to a variable");
    assign_data(ir::array_of(destination), ir::array_of(values));
    return destination;
  }
  const Type type = ir::type_of(destination);
  const bool spreads = type.is_static() && ir::type_of(values) != type;
  return noted(ir::write_variable(destination,
                                  spreads ? broadcast_to(values, destination.shape()) : values));
}

Tensor assign_add(const Tensor& destination, const Operand& amount) {
  return assign(destination, current(destination) + converted(amount, destination));
}

Tensor assign_subtract(const Tensor& destination, const Operand& amount) {
  return assign(destination, current(destination) - converted(amount, destination));
}

Tensor assign_scatter(const Tensor& destination, const Tensor& indices, const Operand& updates,
                      int64_t axis, Combine combine) {
  return assign(destination, scatter(current(destination), indices, converted(updates, destination),
                                     axis, combine));
}

Tensor no_op(const Tensor& x, const Tensors& after) {
  const ControlDependencies ordered(after);
  const ir::Values& dependencies = ir::context().after;
  ir::Module* module = x.defined() ? ir::module_of(x) : nullptr;
  if (module == nullptr && !dependencies.empty())
    module = dependencies.back()->node->region->module;
  if (module == nullptr) return x.defined() ? x : Tensor::none();
  for (const Tensor& value : after) {
    if (!value.has_data() && ir::module_of(value) != module)
      fail("the operands belong to different graphs");
  }
  return x.defined() ? ir::outputs_of(ir::add_node(*module, ops::kIdentity, {x}, {}))[0]
                     : ir::token(*module);
}

Tensor assert_all(const Tensor& condition, const std::string& message) {
  // In a loop or branch, even a condition that is known must wait until it is reached.
  const ir::Region* region = ir::context().region;
  const bool waits = condition.has_data() && region != nullptr;
  return noted(
      check(waits ? ir::wrap(ir::import_value(*region->module, condition)) : condition, message));
}

Tensor get_value(const Tensor& weight) {
  const ir::Slot& slot = weight_slot(weight);
  return ir::wrap(clone(ir::module_of(weight)->read(slot)));
}

void set_value(const Tensor& weight, const Tensor& value) {
  ir::Slot& slot = weight_slot(weight);
  if (!slot.variable && !is_float(weight.dtype())) {
    fail("cannot change the constant {}, on which the graph's shapes may depend", mention(weight));
  }
  const Array& given = ir::array_of(value);
  if (!ir::compatible(ir::type_of(weight).shape, given.shape)) {
    fail("cannot give {} the value {}", mention(weight), describe(given));
  }
  Array copied = clone(ir::array_of(converted(value, weight)));
  ir::Module& module = *ir::module_of(weight);
  const std::lock_guard turn(module.writer_mutex);
  const std::lock_guard lock(module.state_mutex);
  module.store(slot, std::move(copied));
}

Graph with_variables(const Graph& graph, const Tensors& constants, bool trainable) {
  return with_slots_changed(graph, constants, [&](ir::Slot& slot) {
    slot.variable = true;
    slot.trainable = trainable && (!slot.value.defined() || is_float(slot.value.dtype));
  });
}

Graph with_constants(const Graph& graph, const Tensors& variables) {
  return with_slots_changed(graph, variables, [](ir::Slot& slot) {
    slot.value = ir::usable_value(slot, slot.value);
    slot.variable = false;
    slot.trainable = false;
  });
}

struct ControlDependencies::State {
  Tensors kept;
  ir::Scope scope;
};

ControlDependencies::ControlDependencies(const Tensors& values)
    : state_(new State{values, ir::Scope(graph_values(values))}) {}

ControlDependencies::~ControlDependencies() = default;

}  // namespace pullback
