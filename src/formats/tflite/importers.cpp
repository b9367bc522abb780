// Chooses a model's inputs and outputs, and names its values.
#include "formats/tflite/importers.h"

#include <algorithm>

#include "formats/tflite/node.h"
#include "formats/tflite/quantized/quantized.h"
#include "formats/tflite/translator.h"
#include "graph/module.h"

namespace pullback::tflite {

// The families of importers. Each is defined by the file that it is named after.
void add_arrays_importers(LiteImporters& table);
void add_control_importers(LiteImporters& table);
void add_detection_importers(LiteImporters& table);
void add_indexing_importers(LiteImporters& table);
void add_layers_importers(LiteImporters& table);
void add_math_importers(LiteImporters& table);
void add_mediapipe_importers(LiteImporters& table);
void add_recurrent_importers(LiteImporters& table);
void add_stablehlo_importers(LiteImporters& table);
void add_stablehlo_windows_importers(LiteImporters& table);
void add_state_importers(LiteImporters& table);

void add_importers(LiteImporters& table) {
  add_arrays_importers(table);
  add_control_importers(table);
  add_detection_importers(table);
  add_indexing_importers(table);
  add_layers_importers(table);
  add_math_importers(table);
  add_mediapipe_importers(table);
  add_recurrent_importers(table);
  add_stablehlo_importers(table);
  add_stablehlo_windows_importers(table);
  add_state_importers(table);
}

namespace {

/// Whether an operator takes only the batch size that the file was converted with.
bool fixes_batch(const LiteNode& node) {
  const OperatorDef& op = node.definition();
  const auto is_state = [&](int index) {
    return index != kNoTensor && node.model().tensor({node.subgraph(), index}).is_variable;
  };
  if (std::ranges::any_of(op.inputs, is_state)) return is_streaming(node);
  if (!node.is("RESHAPE") || op.inputs.size() < 2 || !node.input_def(1).is_constant()) return false;
  const TensorDef& from = node.input_def();
  const TensorDef& to = node.output_def();
  const std::string_view minus_one("\xFF\xFF\xFF\xFF");
  return from.signature.size() > 1 && from.signature[0] == kUnknown &&
         product(from.shape) == product(to.shape) &&
         node.input_def(1).data.find(minus_one) == std::string_view::npos;
}

/// Whether the inputs leave only their batch size open, and an operator then fixes it. Declaring
/// that size lets tasks feed the model in slices.
bool has_fixed_batch(LiteTranslator& translator) {
  const SubgraphDef& subgraph = translator.model().subgraphs[translator.entry()];
  bool is_open = false;
  for (const int index : subgraph.inputs) {
    const Dims& signature = subgraph.tensors[index].signature;
    if (signature.size() > 1 && signature.sub(1).contains(kUnknown)) return false;
    is_open |= signature.contains(kUnknown);
  }
  return is_open && std::ranges::any_of(subgraph.operators, [&](const OperatorDef& op) {
           return fixes_batch(LiteNode(translator, translator.entry(), op, {}));
         });
}

Tensors add_inputs(LiteTranslator& translator) {
  const SubgraphDef& subgraph = translator.model().subgraphs[translator.entry()];
  const bool is_fixed = has_fixed_batch(translator);
  // Before files had this flag, an empty shape meant a scalar.
  const bool notes_ranks = std::ranges::any_of(subgraph.tensors, &TensorDef::has_rank);
  Tensors inputs;
  for (const int index : subgraph.inputs) {
    const TensorDef& tensor = subgraph.tensors[index];
    ir::Type type = declared_type(tensor);
    if (type.kind != Kind::kArray) {
      fail("its input \"{}\" is a {}, which is not supported", tensor.name, type_name(tensor.type));
    }
    if (!type.shape && !notes_ranks && !is_complex(tensor)) type.shape = Dims();
    if (is_fixed && tensor.shape.size() > 1) (*type.shape)[0] = tensor.shape[0];
    inputs.push_back(ir::placeholder(translator.module(), type));
    translator.module().add_input(ir::value_of(inputs.back()));
  }
  return inputs;
}

/// Each output waits for every write, so that any run changes the state as LiteRT's does.
void add_outputs(ir::Module& module, const SubgraphDef& subgraph, Tensors& values) {
  const ir::Values effects = module.root().effects;
  const ir::Scope ordered(effects);
  ir::Values outputs;
  for (const int index : subgraph.outputs) {
    if (!effects.empty()) values[index] = identity(values[index]);
    outputs.push_back(ir::value_of(values[index]));
  }
  if (outputs.empty() && !effects.empty()) {
    outputs.push_back(ir::value_of(ir::token(module)));
    module.bind("done", outputs.back());
  }
  module.set_outputs(outputs);
}

/// A value goes by the first name that it gets, so the best names come first.
void bind_names(const LiteTranslator& translator, const LiteSignature& signature,
                const Tensors& inputs, const Tensors& values) {
  ir::Module& module = translator.module();
  const auto bind = [&](std::string_view name, const Tensor& value) {
    if (!name.empty() && module.find(name) == nullptr) {
      module.bind(std::string(name), ir::value_of(value));
    }
  };
  const auto bind_tensor = [&](TensorId id, const Tensor& value) {
    bind(translator.model().tensor(id).name, value);
    bind(value_name(id), value);
  };
  for (size_t i = 0; i < inputs.size(); ++i) bind(signature.inputs[i].name, inputs[i]);
  for (const LiteSignature::Port& port : signature.outputs) bind(port.name, values[port.tensor]);
  for (const auto& [id, source] : translator.sources()) bind_tensor(id, source);
  for (int index = 0; index < std::ssize(values); ++index) {
    const TensorId id{signature.subgraph, index};
    if (!values[index].defined()) continue;
    const auto first = translator.sources().find(id);
    if (first != translator.sources().end() && translator.model().tensor(id).is_variable) {
      bind(first->second.name() + ":next", values[index]);
    } else {
      bind_tensor(id, values[index]);
    }
  }
  for (const auto& [name, variable] : translator.variables()) {
    if (variable.name().empty()) bind(name, variable);
  }
}

}  // namespace

void import_model(ir::Module& module, const Model& model, const LoadOptions& options) {
  const LiteSignature signature = choose_signature(model, options.signature);
  LiteTranslator translator(module, model, signature.subgraph);
  const Tensors inputs = add_inputs(translator);
  QuantizedPorts ports(translator);
  Tensors values = ports.translate(inputs);
  add_outputs(module, model.subgraphs[signature.subgraph], values);
  bind_names(translator, signature, inputs, values);
  ports.name_values();
}

std::string value_name(TensorId id) {
  return id.subgraph == 0 ? fmt::format("tensor {}", id.index)
                          : fmt::format("tensor {} of subgraph {}", id.index, id.subgraph);
}

formats::ForeignOps list_ops() { return LiteImporters::list(); }

}  // namespace pullback::tflite
