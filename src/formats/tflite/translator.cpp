#include "formats/tflite/translator.h"

#include <algorithm>

#include "formats/tflite/node.h"
#include "formats/tflite/quantized/quantized.h"
#include "formats/tflite/tensors.h"
#include "graph/all_ops.h"
#include "graph/module.h"
#include "tensor/budget.h"

namespace pullback::tflite {
namespace {

size_t work_for(const SubgraphDef& subgraph) {
  size_t work = 1 + subgraph.tensors.size() + subgraph.inputs.size() + subgraph.outputs.size();
  for (const OperatorDef& op : subgraph.operators) work += 1 + op.inputs.size() + op.outputs.size();
  return work;
}

size_t work_allowed(const Model& model) {
  size_t work = 0;
  for (const SubgraphDef& subgraph : model.subgraphs) work += work_for(subgraph);
  return 500'000 + 50 * work;
}

bool lacks_rank(const Tensor& value) {
  return value.defined() && value.kind() == Kind::kArray && !value.has_rank();
}

bool has_static_inputs(const SubgraphDef& subgraph) {
  return std::ranges::none_of(subgraph.inputs, [&](int index) {
    return subgraph.tensors[index].signature.contains(kUnknown);
  });
}

/// Operators have no names, so one goes by that of its first output, or else by its number.
ir::Origin origin_of(const ir::Module& module, const Model& model, size_t subgraph, size_t number) {
  constexpr size_t kLongestName = 200;
  const OperatorDef& op = model.subgraphs[subgraph].operators[number];
  const bool has_output = !op.outputs.empty() && op.outputs[0] != kNoTensor;
  std::string name(has_output ? model.tensor({subgraph, op.outputs[0]}).name.substr(0, kLongestName)
                              : "");
  if (name.empty()) name = fmt::format("#{}", number);
  return ir::node_origin(module.label, name, op.name,
                         subgraph == 0 ? "" : fmt::format(" of subgraph {}", subgraph));
}

}  // namespace

ir::Type declared_type(const TensorDef& tensor) {
  std::optional<Dims> shape;
  if (tensor.has_rank || !tensor.shape.empty()) shape = tensor.signature;
  if (!is_complex(tensor)) {
    return tensor.dtype() ? ir::Type{*tensor.dtype(), shape} : ir::Type::none();
  }
  if (shape) shape->push_back(2);
  return {tensor.type == TensorType::kComplex64 ? DType::kFloat32 : DType::kFloat64, shape};
}

bool is_untyped(const Tensor& value) {
  return value.defined() && value.kind() == Kind::kNone && !value.has_data() &&
         ir::value_of(value)->node->is(ops::kUnsupported);
}

LiteTranslator::LiteTranslator(ir::Module& module, const Model& model, size_t entry)
    : module_(module),
      model_(model),
      entry_(entry),
      has_static_inputs_(has_static_inputs(model.subgraphs[entry])),
      work_left_(work_allowed(model)) {}

const SubgraphDef& LiteTranslator::subgraph(int64_t index) const {
  if (index < 0 || index >= std::ssize(model_.subgraphs)) fail("there is no subgraph {}", index);
  return model_.subgraphs[index];
}

void LiteTranslator::spend(size_t work) {
  if (work > work_left_) fail("its subgraphs are nested too deeply to inline");
  work_left_ -= work;
}

Tensors LiteTranslator::translate(int64_t index, const Tensors& arguments) {
  const SubgraphDef& body = subgraph(index);
  Frame frame{static_cast<size_t>(index), Tensors(body.tensors.size())};
  if (std::ranges::count(calls_, frame.subgraph) > 0) fail("subgraph {} calls itself", index);
  require_within(Limit::kNesting, std::ssize(calls_));
  spend(work_for(body));
  if (arguments.size() != body.inputs.size()) {
    fail("subgraph {} takes {} values, not {}", index, body.inputs.size(), arguments.size());
  }
  for (size_t i = 0; i < arguments.size(); ++i) frame.values[body.inputs[i]] = arguments[i];

  calls_.push_back(frame.subgraph);
  try {
    for (size_t i = 0; i < body.operators.size(); ++i) {
      formats::with_origin(origin_of(module_, model_, frame.subgraph, i),
                           [&] { apply(frame, body.operators[i]); });
    }
  } catch (...) {
    calls_.pop_back();
    throw;
  }
  calls_.pop_back();
  for (const int output : body.outputs) frame.values[output] = read(frame, output);
  return std::move(frame.values);
}

Tensors LiteTranslator::call(int64_t index, const Tensors& arguments) {
  const Tensors values = translate(index, arguments);
  Tensors outputs;
  for (const int output : subgraph(index).outputs) outputs.push_back(values[output]);
  return outputs;
}

void LiteTranslator::initialize(int64_t index) {
  if (!initializers_.insert(index).second) return;
  const ir::Scope top(module_.root(), ir::Scope::kWithoutControl);
  const bool was_initializing = std::exchange(initializing_, true);
  translate(index, {});
  initializing_ = was_initializing;
}

Tensor LiteTranslator::read(Frame& frame, int index, const OperatorDef* reader) {
  if (index == kNoTensor) return {};
  if (frame.values[index].defined()) return frame.values[index];
  const TensorId id{frame.subgraph, index};
  const TensorDef& tensor = model_.tensor(id);
  if (tensor.is_variable) return first_state(id, reader);
  if (tensor.is_constant()) {
    if (const auto found = constants_.find(id); found != constants_.end()) return found->second;
    const ir::Scope top(module_.root(), ir::Scope::kWithoutControl);
    const Tensor stored = stored_constant(module_, model_, id);
    sources_[id] = stored;
    return constants_[id] = within_pattern(stored, tensor);
  }
  if (!tensor.dtype() || !tensor.shape.contains(0)) {
    fail("nothing computes tensor {} (\"{}\")", index, tensor.name);
  }
  return ir::literal(module_, Array::zeros(*tensor.dtype(), tensor.shape));
}

/// LiteRT keeps every such state until it is reset. But converters write an op over a whole
/// sequence for a layer that starts each sequence from zero, so only streams keep theirs here.
Tensor LiteTranslator::first_state(TensorId id, const OperatorDef* reader) {
  if (!sources_.contains(id)) {
    const TensorDef& tensor = model_.tensor(id);
    if (!tensor.dtype() || tensor.dtype() == DType::kString) {
      throw Unsupported(fmt::format("a state of {}", type_name(tensor.type)));
    }
    const std::vector<int64_t>& zero_points = tensor.quantization.zero_points;
    const double level = zero_points.empty() ? 0 : static_cast<double>(zero_points[0]);
    const Array zero = Array::scalar(level, *tensor.dtype()).broadcast(tensor.shape);
    const bool lasts = reader == nullptr || is_streaming(LiteNode(*this, id.subgraph, *reader, {}));
    const ir::Scope top(module_.root(), ir::Scope::kWithoutControl);
    sources_[id] = lasts ? add_variable(slot_key(id), {zero.dtype, zero.shape}, zero)
                         : identity(ir::literal(module_, zero));
  }
  const Tensor& state = sources_.at(id);
  return ir::slot_of(ir::value_of(state)) != nullptr ? ir::read_variable(state) : state;
}

void LiteTranslator::apply(Frame& frame, const OperatorDef& definition) {
  const Tensors results = import(frame, definition);
  if (results.size() < definition.outputs.size()) {
    fail("it has {} outputs, but the op gives {}", definition.outputs.size(), results.size());
  }
  store_states(frame, definition, results);
  for (size_t i = 0; i < definition.outputs.size(); ++i) {
    const int index = definition.outputs[i];
    if (index == kNoTensor) continue;
    frame.values[index] = finish(results[i], model_.tensor({frame.subgraph, index}));
  }
}

Tensors LiteTranslator::import(Frame& frame, const OperatorDef& definition) {
  const SubgraphDef& body = model_.subgraphs[frame.subgraph];
  Tensors inputs;
  const auto unsupported = [&](std::string_view op, std::string_view reason) {
    ir::Types types;
    for (const int index : definition.outputs) {
      types.push_back(index == kNoTensor ? ir::Type::none() : declared_type(body.tensors[index]));
    }
    Tensors outputs = formats::unsupported_node(module_, op, reason, inputs, types);
    // An op without outputs is there for its effect, which must not be skipped in silence.
    if (types.empty()) ir::current_region(module_).effects.push_back(ir::value_of(outputs[0]));
    outputs.resize(types.size());
    return outputs;
  };
  try {
    for (const int index : definition.inputs) inputs.push_back(read(frame, index, &definition));
    const LiteNode node(*this, frame.subgraph, definition, inputs);
    if (std::ranges::any_of(inputs, is_untyped)) return unsupported("", "");
    if (!node.is_known() && definition.is_custom) return import_tensorflow_op(node);
    return import_quantized(node);
  } catch (const Error& error) {
    // An error may also come from an unknown rank, which LiteRT would learn during the run.
    if (dynamic_cast<const Unsupported*>(&error) == nullptr &&
        std::ranges::none_of(inputs, lacks_rank)) {
      throw;
    }
    return unsupported(definition.name, error.what());
  }
}

void LiteTranslator::store_states(Frame& frame, const OperatorDef& definition,
                                  const Tensors& results) {
  size_t next = definition.outputs.size();
  for (const int index : definition.inputs) {
    if (index == kNoTensor || next == results.size()) continue;
    const TensorId id{frame.subgraph, index};
    if (!model_.tensor(id).is_variable) continue;
    const Tensor& state = results[next++];
    const auto first = sources_.find(id);
    const bool lasts =
        first != sources_.end() && ir::slot_of(ir::value_of(first->second)) != nullptr;
    frame.values[index] = lasts ? ir::write_variable(first->second, state) : state;
  }
}

/// Gives an output a value of its own, which can be named and fed, and the lengths that the file
/// knows and our rules do not, as after a loop. Older files write 1 for a length that they lack.
Tensor LiteTranslator::finish(Tensor value, const TensorDef& tensor) {
  if (resource(value) != nullptr) return value;
  const ir::Value* given = ir::value_of(value);
  if (given == nullptr || given->node->origin != ir::context().origin) {
    if (is_untyped(value)) return value;
    value = identity(ir::wrap(ir::import_value(module_, value)));
  }
  std::optional<Dims> declared = declared_type(tensor).shape;
  if (value.kind() != Kind::kArray || !declared) return value;
  const bool is_trusted = declared->contains(kUnknown) || (tensor.has_rank && has_static_inputs_);
  if (!is_trusted) declared = Dims(declared->size(), kUnknown);
  const std::optional<Dims> known = ir::type_of(value).shape;
  const bool says_more = ir::compatible(known, declared) && ir::refine(known, declared) != known;
  return says_more ? ops::ensure_shape(value, *declared) : value;
}

Tensor LiteTranslator::handle(const std::string& name) {
  if (const auto found = handles_.find(name); found != handles_.end()) return found->second;
  const ir::Scope top(module_.root(), ir::Scope::kWithoutControl);
  const Tensor token = ir::token(module_);
  resources_[ir::value_of(token)] = {name};
  return handles_[name] = token;
}

LiteResource* LiteTranslator::resource(const Tensor& value) {
  const auto found = resources_.find(ir::value_of(value));
  return found == resources_.end() ? nullptr : &found->second;
}

bool LiteTranslator::is_assigned(const std::string& name) {
  if (!assigned_) assigned_ = find_assigned_variables(*this);
  return assigned_->contains(name) || assigned_->contains("");
}

Tensor LiteTranslator::add_variable(const std::string& name, const ir::Type& type, Array value) {
  auto slot = std::make_shared<ir::Slot>();
  slot->key = "state:" + name;
  slot->variable = true;
  return variables_[name] = ir::stored(module_, slot, type, std::move(value));
}

}  // namespace pullback::tflite
