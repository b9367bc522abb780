#include "formats/keras/translator.h"

#include <algorithm>
#include <utility>

#include "analysis/claims.h"
#include "formats/keras/weights.h"
#include "graph/all_ops.h"
#include "tensor/budget.h"

namespace pullback::keras {
namespace {

using Results = std::map<LayerPort, std::vector<Masked>>;

/// The result of a layer that we lack. Nothing is known of it.
bool is_unknown(const Masked& tensor) { return tensor.value.kind() != Kind::kArray; }

Masked result_at(const Results& results, const KerasLayer& model, const LayerPort& port) {
  const std::vector<Masked>& outputs = results.at({port.layer, port.call});
  if (port.output < outputs.size()) return outputs[port.output];
  if (!is_unknown(outputs[0]))
    fail("the layer \"{}\" has no output {}", model.children[port.layer].name, port.output);
  return outputs[0];
}

LayerArgument resolved(const CallWire& wire, const Results& results, const KerasLayer& model) {
  LayerArgument argument{wire.form, wire.constant};
  if (wire.form == CallWire::kTensor) argument.tensor = result_at(results, model, wire.port);
  for (const CallWire& item : wire.items) argument.items.push_back(resolved(item, results, model));
  return argument;
}

std::vector<Masked> all_tensors(const LayerArguments& arguments) {
  LayerArgument all{.form = CallWire::kList, .items = arguments.positional};
  for (const auto& [name, value] : arguments.named) {
    if (name != "mask") all.items.push_back(value);
  }
  return all.tensors();
}

bool is_scaling(const KerasLayer& layer) {
  return layer.name.starts_with(kScalingLayer) && layer.calls.size() == 1 &&
         layer.calls[0].ports().size() == 1;
}

/// Keras's own layers take batches of any size, whatever the input says. Other code may not.
bool may_fix_batch(const KerasLayer& model) {
  bool found = false;
  for_each_layer(model, [&](const KerasLayer& layer) {
    found |= layer.is_custom || layer.class_name == "TFOpLambda" ||
             layer.class_name == "TensorFlowOpLayer" || layer.is_function;
  });
  return found;
}

/// The dtype that a mixed policy gives to the output at `port`, if it has one.
std::optional<DType> narrow_dtype(const KerasLayer& model, const LayerPort& port) {
  const KerasLayer& layer = model.children[port.layer];
  if (layer.is_model() && port.output < layer.outputs.size())
    return narrow_dtype(layer, layer.outputs[port.output]);
  constexpr std::string_view kMixed = "mixed_";
  const std::string policy = policy_of(layer);
  if (!policy.starts_with(kMixed) || layer.class_name.ends_with("OpLambda")) return std::nullopt;
  return dtype_named(policy.substr(kMixed.size()));
}

}  // namespace

const std::function<Tensors(const Tensors&)>* KerasTranslator::custom_object(
    const std::string& name) const {
  // A class or a function may be registered as "Package>name".
  for (const std::string& key : {name, name.substr(name.rfind('>') + 1)}) {
    const auto found = options_.custom_objects.find(key);
    if (found != options_.custom_objects.end()) return &found->second;
  }
  return nullptr;
}

Tensor KerasTranslator::variable(const LayerWeight& weight, bool is_frozen) {
  Tensor& known = variables_[weight.key];
  if (known.defined()) return known;
  // A weight lies outside any loop that reads it.
  const ir::Scope top(module_.root(), ir::Scope::kWithoutControl);
  const data::Hdf5Object& stored = *contents_.weights.find(weight.place);
  const Array value = stored.value.array(is_bfloat16(stored));
  auto slot = std::make_shared<ir::Slot>();
  slot->key = weight.key;
  slot->variable = is_float(value.dtype);
  slot->trainable = slot->variable && weight.trainable && !is_frozen;
  known = ir::stored(module_, slot, {value.dtype, value.shape}, value);
  if (module_.find(weight.key) == nullptr) module_.bind(weight.key, ir::value_of(known));
  return known;
}

std::vector<Masked> KerasTranslator::call_supplied(
    const std::function<Tensors(const Tensors&)>& function, const LayerCall& call) {
  Tensors operands;
  for (const Masked& input : all_tensors(call.arguments())) operands.push_back(input.value);
  for_each_layer(call.layer(), [&](const KerasLayer& layer) {
    for (const LayerWeight& weight : layer.weights) {
      if (!weight.place.empty()) operands.push_back(variable(weight, call.arguments().is_frozen));
    }
  });
  const Tensors results = function(operands);
  if (results.empty() || !std::ranges::all_of(results, &Tensor::defined))
    fail("its custom object gave no result");
  return LayerOutputs(results).values;
}

std::vector<Masked> KerasTranslator::call_or_throw(const KerasLayer& layer,
                                                   LayerArguments arguments) {
  ++wrappers_;
  try {
    std::vector<Masked> outputs = call(layer, std::move(arguments));
    // An inner model has gone on past a layer that we lack.
    if (std::ranges::any_of(outputs, is_unknown))
      throw Unsupported(fmt::format("a layer of \"{}\"", layer.name));
    --wrappers_;
    return outputs;
  } catch (const Unsupported& reason) {
    --wrappers_;
    throw Unsupported(fmt::format("{}: {}", layer.class_name, reason.what()));
  }
}

std::vector<Masked> KerasTranslator::call(const KerasLayer& layer, LayerArguments arguments) {
  const LayerCall call(*this, layer, std::move(arguments));
  for (const std::string& name : {layer.path, layer.name, layer.class_name}) {
    const auto* supplied = custom_object(name);
    if (supplied != nullptr) return call_supplied(*supplied, call);
  }
  if (!layer.problem.empty()) throw Unsupported(layer.problem);
  if (layer.is_model()) return run_model(layer, call.inputs(), call.passing({}));
  const auto* importer =
      Importers::find(layer.class_name, layer.is_function ? kKerasFunctions : "");
  if (layer.is_custom || importer == nullptr)
    throw Unsupported(fmt::format("the layer \"{}\"{}", layer.name, kSupplyIt));
  std::vector<Masked> outputs = importer->import(call).values;
  call.refuse_unread();
  if (outputs.empty()) fail("it has no output");
  if (importer->options == MaskRule::kKept ||
      (importer->options == MaskRule::kKeptByKeras3 && call.is_keras3()))
    outputs[0].mask = call.given().mask;
  return outputs;
}

void KerasTranslator::name_outputs(const KerasLayer& model, LayerPort call,
                                   std::vector<Masked>& outputs) {
  const std::string& path = model.children[call.layer].path;
  for (size_t i = 0; i < outputs.size(); ++i) {
    call.output = i;
    Tensor& value = outputs[i].value;
    const size_t number = call.call * outputs.size() + i;
    std::string name = number == 0 ? path : fmt::format("{}:{}", path, number);
    const bool is_outermost = &model == &contents_.model;
    if (const auto chosen = chosen_names_.find(call);
        is_outermost && chosen != chosen_names_.end()) {
      name = chosen->second;
    } else if (name == contents_.output_name) {
      name += ":0";
    }
    value = ir::wrap(ir::import_value(module_, value));
    if (is_outermost && std::ranges::count(model.outputs, call) > 0 && !is_unknown(outputs[i]) &&
        is_float(value.dtype())) {
      value = astype(value, narrow_dtype(model, call).value_or(value.dtype()));
    }
    // Each output is a value of its own, which can be fed.
    if (!module_.name_of(ir::value_of(value)).empty() ||
        ir::value_of(value)->node->is(ops::kLiteral))
      value = identity(value);
    if (wrappers_ > 0 || module_.find(name) != nullptr) continue;
    module_.bind(name, ir::value_of(value));
    CallPath whole = path_;
    whole.push_back(call);
    sources_[name] = {whole, value.dtype(), ir::type_of(value).shape, outputs[i].mask.defined()};
  }
}

std::vector<Masked> KerasTranslator::run_model(const KerasLayer& model,
                                               const std::vector<Masked>& inputs,
                                               const LayerArguments& outer) {
  if (inputs.size() != model.inputs.size())
    fail("it takes {} inputs, not {}", model.inputs.size(), inputs.size());
  Results results;
  for (size_t i = 0; i < inputs.size(); ++i) results[model.inputs[i]] = {inputs[i]};
  for (const LayerPort& port : calls_in_order(model)) {
    if (results.contains(port)) continue;
    const KerasLayer& layer = model.children[port.layer];
    formats::with_origin(ir::node_origin(module_.label, layer.path, layer.class_name), [&] {
      if (layer.is_input()) fail("it is none of its model's inputs");
      LayerArguments arguments = outer;
      for (const CallWire& wire : layer.calls[port.call].positional)
        arguments.positional.push_back(resolved(wire, results, model));
      for (const auto& [name, wire] : layer.calls[port.call].named)
        arguments.named.emplace_back(name, resolved(wire, results, model));
      Tensors operands;
      for (const LayerPort& read : layer.calls[port.call].ports())
        operands.push_back(result_at(results, model, read).value);
      const auto lacking = [&](std::string_view op, std::string_view reason) {
        return LayerOutputs(formats::unsupported_node(module_, op, reason, operands)).values;
      };
      std::vector<Masked> outputs;
      path_.push_back(port);
      if (std::ranges::any_of(operands, [](const Tensor& x) { return is_unknown({x}); })) {
        // All that the user must supply is named at once.
        const bool is_missing = layer.is_custom && custom_object(layer.name) == nullptr &&
                                custom_object(layer.class_name) == nullptr;
        outputs = is_missing
                      ? lacking(layer.class_name, fmt::format("the layer \"{}\"", layer.name))
                      : lacking("", "");
      } else {
        try {
          outputs = call(layer, std::move(arguments));
        } catch (const Unsupported& reason) {
          outputs = lacking(layer.class_name, reason.what());
        }
      }
      path_.pop_back();
      name_outputs(model, port, outputs);
      results[port] = std::move(outputs);
    });
  }
  std::vector<Masked> outputs;
  for (const LayerPort& port : model.outputs) outputs.push_back(result_at(results, model, port));
  return outputs;
}

Tensor KerasTranslator::add_input(const KerasLayer& layer) {
  if (!layer.is_input()) fail("it is listed as an input, but is no InputLayer");
  const Json& newer = layer.config["batch_shape"];
  const Json& given = plain(newer.is_null() ? layer.config["batch_input_shape"] : newer);
  if (!given.is_list()) {
    fail(
        "the file does not give its shape. In Keras, begin the model with an Input layer and save "
        "it again");
  }
  Dims shape = lengths_of(given);
  require_within(Limit::kRank, std::ssize(shape));
  for (int64_t& length : shape) length = std::max(length, kUnknown);
  if (!shape.empty() && !may_fix_batch(contents_.model)) shape[0] = kUnknown;
  const Json& old_dtype = layer.config["input_dtype"];
  const std::string policy = old_dtype.is_text() ? old_dtype.text() : policy_of(layer);
  const bool is_plain = !policy.empty() && policy.find('_') == std::string::npos;
  Tensor input =
      ir::placeholder(module_, {is_plain ? dtype_named(policy) : DType::kFloat32, shape});
  module_.add_input(ir::value_of(input));
  module_.bind(layer.name, ir::value_of(input));
  return input;
}

/// A dict's keys name the outputs, and a scaling leaves the names of the model's ends as they were.
void KerasTranslator::choose_names() {
  const KerasLayer& model = contents_.model;
  const auto is_free = [&](const std::string& name) {
    return !name.empty() && std::ranges::count(model.children, name, &KerasLayer::name) == 0;
  };
  for (size_t i = 0; i < model.output_keys.size(); ++i) {
    if (is_free(model.output_keys[i]))
      chosen_names_.emplace(model.outputs[i], model.output_keys[i]);
  }
  if (!contents_.output_name.empty()) chosen_names_[model.outputs[0]] = contents_.output_name;
  for (size_t i = 0; i < model.children.size(); ++i) {
    if (!is_scaling(model.children[i])) continue;
    const LayerPort read = model.children[i].calls[0].ports()[0];
    const KerasLayer& source = model.children[read.layer];
    const auto inner = [](const std::string& name) {
      return fmt::format("{}{}/scaled", analysis::kScalingPrefix, name);
    };
    if (source.is_input()) {
      chosen_names_[{i}] = inner(source.name);
    } else {
      const bool is_first = read.call == 0 && read.output == 0;
      const std::string name =
          is_first ? source.name : fmt::format("{}:{}", source.name, read.call + read.output);
      chosen_names_[read] = inner(chosen_names_.emplace(LayerPort{i}, name).first->second);
    }
  }
}

ValueSources KerasTranslator::translate() {
  const KerasLayer& model = contents_.model;
  std::vector<Masked> inputs;
  for (const LayerPort& port : model.inputs) {
    const KerasLayer& layer = model.children[port.layer];
    formats::with_origin(ir::node_origin(module_.label, layer.path, layer.class_name), [&] {
      const Tensor& input = inputs.emplace_back(Masked{add_input(layer)}).value;
      sources_[layer.name] = {{port}, input.dtype(), ir::type_of(input).shape};
    });
  }
  choose_names();
  ir::Values outputs;
  formats::with_origin(ir::make_origin(module_.label), [&] {
    for (const Masked& output : run_model(model, inputs, {.is_frozen = !model.trainable}))
      outputs.push_back(ir::value_of(output.value));
  });
  module_.set_outputs(outputs);
  const auto add_aliases = [&](const std::vector<std::string>& keys, const ir::Values& values) {
    for (size_t i = 0; i < keys.size(); ++i) {
      if (!keys[i].empty() && module_.find(keys[i]) == nullptr) module_.bind(keys[i], values[i]);
    }
  };
  add_aliases(model.input_keys, module_.inputs());
  add_aliases(model.output_keys, outputs);
  return std::move(sources_);
}

}  // namespace pullback::keras
