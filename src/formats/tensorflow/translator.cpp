#include "formats/tensorflow/translator.h"

#include <algorithm>

#include "formats/tensorflow/node.h"
#include "graph/all_ops.h"
#include "graph/located.h"

namespace pullback::tensorflow {
namespace {

using dataflow::Result;

bool is_file_op(std::string_view op) {
  constexpr std::string_view kBeginnings[] = {"Save", "Restore", "MergeV2Checkpoints", "WriteFile"};
  return std::ranges::any_of(kBeginnings, [&](std::string_view b) { return op.starts_with(b); });
}

/// The types of the outputs of an op that reads data from outside, where its attributes tell them.
/// Its outputs can then be fed.
ir::Types declared_types(const NodeDef& node) {
  if (node.op == "DecodeJpeg") return {{DType::kUInt8, Dims(3, kUnknown)}};
  if (node.op != "RestoreV2" && !node.op.starts_with("IteratorGetNext") &&
      !node.op.starts_with("QueueDequeue")) {
    return {};
  }
  ir::Types types;
  try {
    const std::vector<protobuf::Message> shapes = node.attribute("output_shapes").shapes;
    for (const std::string_view name : {"output_types", "component_types", "dtypes"}) {
      for (const int64_t data_type : node.attribute(name).data_types) {
        const size_t i = types.size();
        types.push_back(
            {to_dtype(data_type), i < shapes.size() ? read_shape(shapes[i]) : std::nullopt});
      }
    }
  } catch (const Unsupported&) {
    return {};
  }
  return types;
}

bool lacks_rank(const Item& item) {
  return item.kind != Item::kHandle && item.value.kind() == Kind::kArray && !item.value.has_rank();
}

bool writes_variable(const ir::Node& node) {
  return node.is(ops::kAssign) && ir::slot_of(node.inputs[0]) != nullptr;
}

bool fills_table(const NodeDef& node) {
  return node.op.starts_with("InitializeTable") || node.op.starts_with("LookupTableImport");
}

/// Whether the node, or the function that it calls, fills a table.
bool initializes_table(const NodeDef& node, const GraphDef& graph) {
  if (!node.op.ends_with("PartitionedCall")) return fills_table(node);
  return std::ranges::any_of(node.attribute("f").functions, [&](std::string_view name) {
    const auto found = graph.functions.find(name);
    return found != graph.functions.end() && std::ranges::any_of(found->second.nodes, fills_table);
  });
}

size_t work_allowed(const GraphDef& graph) {
  size_t nodes = graph.nodes.size();
  for (const auto& entry : graph.functions) nodes += entry.second.nodes.size();
  return 200'000 + 50 * nodes;
}

}  // namespace

TfTranslator::TfTranslator(TensorFlowFile& file, ir::Module& module)
    : file_(file),
      module_(module),
      top_(file.meta.graph.nodes, file.meta.graph, "", module.label),
      translations_left_(work_allowed(file.meta.graph)) {
  formats::with_origin(ir::make_origin(module.label), [&] { facts_ = find_variables(*this); });
}

dataflow::VertexResults TfTranslator::translate() {
  std::vector<size_t> roots;
  for (size_t v = 0; v < top_.nodes().size(); ++v) {
    if (top_.structure().is_top_level(v)) roots.push_back(v);
  }
  std::ranges::stable_partition(roots, [&](size_t v) {
    return formats::with_origin(top_.vertex(v).origin, [&] {
      return initializes_table(top_.nodes()[v], file_.meta.graph);
    });
  });
  return convert(module_, top_.structure(), roots, {},
                 [&](size_t vertex, const Items& inputs) { return apply(top_, vertex, inputs); });
}

const FunctionDef& TfTranslator::function(std::string_view name) const {
  const auto found = file_.meta.graph.functions.find(name);
  if (found == file_.meta.graph.functions.end()) fail("the file has no function \"{}\"", name);
  return found->second;
}

const Body& TfTranslator::body_of(const FunctionDef& function) {
  return bodies_
      .try_emplace(&function, function.nodes, file_.meta.graph, function.name, module_.label)
      .first->second;
}

Result TfTranslator::call(const FunctionDef& function, const Items& arguments) {
  constexpr size_t kDeepest = 64;
  if (std::ranges::find(calls_, &function) != calls_.end())
    throw Unsupported("recursive functions");
  if (calls_.size() == kDeepest) fail("calls are nested more than {} deep", kDeepest);
  if (arguments.size() != function.argument_count) {
    fail("function \"{}\" takes {} arguments, not {}", function.name, function.argument_count,
         arguments.size());
  }
  const Body& body = body_of(function);
  std::vector<dataflow::Port> ports;
  for (const auto* edges : {&function.results, &function.effects}) {
    for (const std::string_view edge : *edges) ports.push_back(body.find(Edge(edge)));
  }
  std::vector<size_t> roots;
  for (const dataflow::Port& port : ports) {
    if (!body.structure().is_top_level(port.vertex)) {
      ir::fail_at(body.vertex(port.vertex).origin, "it is returned from inside a loop or branch");
    }
    roots.push_back(port.vertex);
  }
  dataflow::VertexResults results;
  for (size_t i = 0; i < arguments.size(); ++i) results[i] = {{arguments[i]}};

  calls_.push_back(&function);
  try {
    results = convert(module_, body.structure(), roots, std::move(results),
                      [&](size_t vertex, const Items& in) { return apply(body, vertex, in); });
  } catch (...) {
    calls_.pop_back();
    throw;
  }
  calls_.pop_back();

  ir::Values effects;
  for (size_t i = function.results.size(); i < roots.size(); ++i) {
    results.at(roots[i]).append_completion(effects);
  }
  const ir::Scope ordered(effects);
  Result result;
  for (size_t i = 0; i < function.results.size(); ++i) {
    const Item& item = results.at(roots[i]).output(ports[i].index);
    result.outputs.push_back(effects.empty() ? item : forward(module_, item));
  }
  result.effects = ir::wrap(effects);
  return result;
}

Result TfTranslator::apply(const Body& body, size_t vertex, Items inputs) {
  if (translations_left_ == 0) fail("its functions and loops are nested too deeply to inline");
  --translations_left_;
  const NodeDef& definition = body.nodes()[vertex];
  const TfImporter* importer = Importers::find(definition.op);
  const bool is_call = importer == nullptr && file_.meta.graph.functions.contains(definition.op);
  if (importer == nullptr && !is_call) {
    return unsupported(definition, definition.op, inputs);
  }
  const bool passes_unknown = is_call || importer->passes_unknown;
  if (!passes_unknown && std::ranges::count(inputs, Item::kUnknown, &Item::kind) > 0) {
    return unsupported(definition, "", inputs);
  }

  ir::Values earlier;
  for (Item& item : inputs) {
    if (item.is_variable()) Result{{item}}.append_completion(earlier);
    if (item.kind == Item::kSnapshot &&
        std::ranges::any_of(ir::context().after, [&](auto* v) { return follows_write(v); })) {
      item.value = item.variable;
    }
  }
  const ir::Scope ordered(earlier);
  const TfNode node(module_, this, definition, inputs);
  bool on_complex = false;
  Result result;
  try {
    on_complex = names_complex_type(definition);
    if (on_complex && !passes_unknown && !importer->takes_complex)
      throw Unsupported("complex numbers");
    result = is_call ? call(function(definition.op), node.items()) : importer->import(node);
    if (!is_call) node.refuse_unread();
  } catch (const Error& error) {
    // An error may also come from an unknown rank, which TensorFlow would learn during the run.
    const bool needs_rank = !passes_unknown && std::ranges::any_of(inputs, lacks_rank);
    if (!needs_rank && dynamic_cast<const Unsupported*>(&error) == nullptr) throw;
    return unsupported(definition, definition.op, inputs, error.what());
  }
  finish(definition, result, !on_complex && (is_call || !importer->takes_complex));
  return result;
}

Result TfTranslator::unsupported(const NodeDef& node, std::string_view op, const Items& inputs,
                                 std::string_view reason) {
  Result result = Result::unknown(module_, op, inputs, reason);
  if (const ir::Types types = declared_types(node); !types.empty()) {
    const Tensors operands = ir::wrap(ir::value_of(result.outputs[0].value)->node->inputs);
    result = TfOutputs(formats::unsupported_node(module_, op, reason, operands, types));
  }
  if (is_file_op(node.op)) follows_write_[ir::value_of(result.outputs[0].value)->node] = true;
  return result;
}

/// Gives each output a value of its own, which can be named and fed and which obeys the node's
/// control inputs. If `ranks_agree` with TensorFlow's, it also gets the rank that the file notes.
void TfTranslator::finish(const NodeDef& node, Result& result, bool ranks_agree) {
  const bool is_ordered = !ir::context().after.empty();
  std::vector<protobuf::Message> noted;
  for (size_t i = 0; i < result.outputs.size(); ++i) {
    Item& item = result.outputs[i];
    if (item.is_variable()) continue;
    const ir::Value* value = ir::value_of(item.value);
    const bool is_source =
        value != nullptr && value->node->inputs.empty() && value->node->regions.empty();
    if (value == nullptr || value->node->origin != ir::context().origin ||
        (is_source && is_ordered)) {
      item.value = identity(ir::wrap(ir::import_value(module_, item.value)));
    }
    if (!lacks_rank(item) || is_source || !ranks_agree) continue;
    if (noted.empty()) noted = node.attribute("_output_shapes").shapes;
    if (const std::optional<Dims> shape = i < noted.size() ? read_shape(noted[i]) : std::nullopt) {
      item.value = ops::ensure_shape(item.value, Dims(shape->size(), kUnknown));
    }
  }
}

std::string TfTranslator::key_of(const NodeDef& node) const {
  if (calls_.empty()) return std::string(node.name);
  return fmt::format("{}@{}", node.name, calls_.back()->name);
}

Tensor TfTranslator::constant(const TfNode& node) {
  const std::vector<protobuf::Message> tensors = node.list("value", &AttrValue::tensors);
  if (const auto found = constants_.find(&node.definition()); found != constants_.end()) {
    return found->second;
  }
  if (tensors.size() != 1) fail("it has no value");
  const std::string key = key_of(node.definition());
  const Tensor constant = ir::stored(module_, read_tensor(tensors[0], file_.owner()), key);
  file_.constants[key] = tensors[0];
  constants_[&node.definition()] = constant;
  return stored_.emplace_back(constant);
}

Tensor TfTranslator::variable(const TfNode& node) {
  const NodeDef& definition = node.definition();
  ir::Type type{node.dtype("dtype"), node.shape("shape")};
  // The first version of the op could not tell a scalar from an unknown shape.
  if (node.is("Variable") && type.shape == Dims()) type.shape.reset();
  // Nodes with one shared name are one variable, but TensorFlow 2 goes by its objects.
  const std::string_view shared = node.text("shared_name");
  const std::string identity = shared.empty() || !file_.meta.objects.empty()
                                   ? key_of(definition)
                                   : fmt::format("{}{}", node.text("container"), shared);
  if (const auto found = variables_.find(identity); found != variables_.end()) return found->second;

  const VariableFacts& facts = facts_[&definition];
  auto slot = std::make_shared<ir::Slot>();
  slot->key = key_of(definition);
  slot->variable = true;
  slot->trainable = facts.trainable && is_float(type.dtype);
  slot->initializer = facts.initializer;
  Array value;
  if (!facts.places.empty()) {
    value = file_.checkpoint->read(facts.places[0]);
    if (value.dtype != type.dtype || !ir::compatible(type.shape, value.shape)) {
      fail("it is {}, but the checkpoint holds {}", to_string(type), describe(value));
    }
    file_.variables[slot->key] = facts.places;
  }
  return stored_.emplace_back(variables_[identity] = ir::stored(module_, slot, type, value));
}

bool TfTranslator::follows_write(const ir::Value* value) {
  const auto is_known = [&](const ir::Value* v) { return follows_write_.contains(v->node); };
  for (const ir::Node* node : schedule(*value->node->region, {value}, is_known)) {
    bool follows = false;
    ir::for_each_nested(
        {node}, [&](const ir::Node& inner) { follows = follows || writes_variable(inner); });
    node->for_each_dependency([&](const ir::Value* input) {
      follows = follows || (is_known(input) && follows_write_[input->node]);
    });
    follows_write_[node] = follows;
  }
  return follows_write_[value->node];
}

}  // namespace pullback::tensorflow
