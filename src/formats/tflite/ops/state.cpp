// Variables and hash tables. A subgraph that is called once fills them, which we do at loading.
#include <algorithm>

#include "formats/tflite/node.h"
#include "formats/tflite/translator.h"
#include "graph/all_ops.h"
#include "graph/module.h"
#include "ops/strings.h"
#include "pullback/session.h"

namespace pullback::tflite {
namespace {

std::string variable_name(const LiteNode& node) {
  const std::string_view container = node.text("container");
  const std::string name =
      fmt::format("{}{}{}", container, container.empty() ? "" : "/", node.text("shared_name"));
  return name.empty() ? "variable" : name;
}

/// The oldest files number their variables with constants.
LiteResource& resource_of(const LiteNode& node) {
  LiteTranslator& translator = node.translator();
  Tensor handle = node.input();
  if (handle.kind() == Kind::kArray) {
    handle = translator.handle(fmt::format("resource {}", node.known_integer(0)));
  }
  LiteResource* resource = translator.resource(handle);
  if (resource == nullptr) throw Unsupported("a handle that is chosen during the run");
  return *resource;
}

/// The value of an initialiser's tensor, which follows from constants.
Array computed(const LiteNode& node, size_t i) {
  const Tensor value = node.input(i);
  if (const ir::Slot* slot = ir::slot_of(ir::value_of(value))) return node.module().read(*slot);
  ir::Module& module = node.module();
  for (const ir::Node* needed : schedule(module.root(), {ir::value_of(value)})) {
    if (needed->is(ops::kUnsupported)) throw Unsupported("a value from an op that is unsupported");
  }
  return ir::array_of(Session(ir::wrap(module.shared_from_this())).run({}, {value})[0]);
}

bool is_variable(const Tensor& value) {
  const ir::Slot* slot = value.defined() ? ir::slot_of(ir::value_of(value)) : nullptr;
  return slot != nullptr && slot->variable;
}

OpOutputs VarHandle(const LiteNode& node) { return node.translator().handle(variable_name(node)); }

OpOutputs ReadVariable(const LiteNode& node) {
  const LiteResource& resource = resource_of(node);
  if (!resource.value.defined()) throw Unsupported("a variable that nothing has initialised");
  return is_variable(resource.value) ? ir::read_variable(resource.value) : resource.value;
}

/// A variable that only its initialiser assigns to is just a name for that value. So its weights
/// train as constants do, and are saved to the initialiser's buffer.
OpOutputs AssignVariable(const LiteNode& node) {
  LiteTranslator& translator = node.translator();
  LiteResource& resource = resource_of(node);
  const Tensor value = node.input(1);
  if (translator.is_initializing()) {
    if (!translator.is_assigned(resource.name)) {
      resource.value = value;
    } else {
      const Array first = computed(node, 1);
      resource.value = translator.add_variable(resource.name, {first.dtype, first.shape}, first);
    }
    return Tensors();
  }
  if (!resource.value.defined()) {
    resource.value = translator.add_variable(resource.name, ir::type_of(value), {});
  }
  if (!is_variable(resource.value)) throw Unsupported("of a variable that was taken as constant");
  if (!ir::compatible(ir::type_of(resource.value).shape, ir::type_of(value).shape)) {
    throw Unsupported("a value that changes the variable's shape");
  }
  ir::write_variable(resource.value, value);
  return Tensors();
}

OpOutputs Hashtable(const LiteNode& node) {
  node.ignore({"key_dtype", "value_dtype"});
  return node.translator().handle(fmt::format("hash table {}", node.integer("table_id")));
}

OpOutputs FlexHashTable(const LiteNode& node) {
  const std::string name = tensorflow::text_attribute(flex_node_def(node), "shared_name");
  if (name.empty()) throw Unsupported("a table without a name");
  return node.translator().handle(fmt::format("hash table \"{}\"", name));
}

/// A table that has been filled stays as it is.
OpOutputs HashtableImport(const LiteNode& node) {
  if (!node.translator().is_initializing() &&
      !(node.input_def(1).is_constant() && node.input_def(2).is_constant())) {
    throw Unsupported("keys or values that are computed during the run");
  }
  LiteResource& table = resource_of(node);
  if (table.keys.defined()) return Tensors();
  const Array keys = computed(node, 1);
  const Array values = computed(node, 2);
  if (keys.shape != values.shape) {
    fail("its keys are {}, but its values {}", describe(keys), describe(values));
  }
  table.values = values.reshaped({values.size()});
  table.keys = keys.reshaped({keys.size()});
  return Tensors();
}

const LiteResource& filled_table(const LiteNode& node) {
  const LiteResource& table = resource_of(node);
  if (!table.keys.defined()) throw Unsupported("a table that nothing has filled");
  return table;
}

/// A key that is missing has the position -1, where the default is put.
OpOutputs HashtableFind(const LiteNode& node) {
  const LiteResource& table = filled_table(node);
  const Tensor values = concatenate({ir::wrap(table.values), reshape(node.input(2), 1)});
  return take(values, ops::find_keys(node.input(1), table.keys));
}

OpOutputs HashtableSize(const LiteNode& node) {
  return full(node.output_def().shape.to_vector(), filled_table(node).keys.size(), DType::kInt64);
}

}  // namespace

/// Initialisers and the other signatures do not count, since no run of this graph calls them.
std::set<std::string> find_assigned_variables(LiteTranslator& translator) {
  const Model& model = translator.model();
  std::set<size_t> skipped;
  for (const LiteSignature& signature : model.signatures) skipped.insert(signature.subgraph);
  for (size_t subgraph = 0; subgraph < model.subgraphs.size(); ++subgraph) {
    for (const OperatorDef& op : model.subgraphs[subgraph].operators) {
      if (op.name != "CALL_ONCE" || op.is_custom) continue;
      skipped.insert(LiteNode(translator, subgraph, op, {}).integer("subgraph"));
    }
  }
  skipped.erase(translator.entry());

  std::set<std::string> assigned;
  for (size_t subgraph = 0; subgraph < model.subgraphs.size(); ++subgraph) {
    if (skipped.contains(subgraph)) continue;
    // A handle that is an argument of the subgraph gets the empty name.
    std::map<int, std::string> names;
    for (const OperatorDef& op : model.subgraphs[subgraph].operators) {
      if (op.is_custom) continue;
      if (op.name == "VAR_HANDLE" && !op.outputs.empty()) {
        names[op.outputs[0]] = variable_name(LiteNode(translator, subgraph, op, {}));
      }
      if (op.name == "ASSIGN_VARIABLE" && !op.inputs.empty()) assigned.insert(names[op.inputs[0]]);
    }
  }
  return assigned;
}

void add_state_importers(LiteImporters& table) {
  table.add(
      {
          {"VAR_HANDLE", VarHandle, nullptr, "container shared_name"},
          {"READ_VARIABLE", ReadVariable, &ops::kReadVariable},
          {"ASSIGN_VARIABLE", AssignVariable, &ops::kAssign},
          {"HASHTABLE", Hashtable, nullptr, "table_id key_dtype value_dtype"},
          {"HASHTABLE_IMPORT", HashtableImport},
          {"HASHTABLE_FIND", HashtableFind},
          {"HASHTABLE_SIZE", HashtableSize},
      },
      LiteFamily::kComplex);
  table.add(
      {
          {"FlexHashTableV2", FlexHashTable},
          {"FlexInitializeTableV2", HashtableImport},
          {"FlexLookupTableImportV2", HashtableImport},
          {"FlexLookupTableFindV2", HashtableFind},
          {"FlexLookupTableSizeV2", HashtableSize},
      },
      LiteFamily::kCustom);
}

}  // namespace pullback::tflite
