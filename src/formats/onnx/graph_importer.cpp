#include "formats/onnx/graph_importer.h"

#include <algorithm>
#include <set>

#include "formats/formats.h"
#include "formats/onnx/export/custom_domain.h"
#include "formats/onnx/schema.h"
#include "graph/all_ops.h"
#include "tensor/budget.h"

namespace pullback::onnx {
namespace {

using formats::unsupported_node;
using formats::with_origin;

constexpr int kMaxDepth = 100;

/// The standard domains, with the newest opset of each that the importers follow.
constexpr std::pair<std::string_view, int64_t> kNewestOpsets[] = {
    {kDefaultDomain, 29}, {kMlDomain, 5}, {"ai.onnx.preview", 1}, {"ai.onnx.preview.training", 1}};

/// A file gives no version for each op. Any of them may have changed in an opset that we do not
/// know, with nothing in the node to show it: opset 29 changed the numbers of HammingWindow.
void require_known_opset(std::string_view domain, int64_t version) {
  for (const auto& [name, newest] : kNewestOpsets) {
    if (name == domain && version > newest) {
      throw Unsupported(fmt::format("opset {}; the newest known is {}", version, newest));
    }
  }
}

/// Whether nothing is known of a value, because it comes from an unsupported op.
bool is_opaque(const Tensor& tensor) {
  const ir::Value* value = tensor.defined() ? ir::value_of(tensor) : nullptr;
  return value != nullptr && value->type.kind == Kind::kNone && value->node->is(ops::kUnsupported);
}

/// The unsupported op from which an opaque value comes.
std::string cause_of(Tensor opaque) {
  while (true) {
    const ir::Node& node = *ir::value_of(opaque)->node;
    const auto& what = node.attributes.get<std::string>("what");
    if (!what.empty()) return what;
    const Tensors inputs = ir::wrap(node.inputs);
    opaque = *std::find_if(inputs.begin(), inputs.end(), is_opaque);
  }
}

/// The nodes, each after those that it reads. ONNX asks for that order, but graph editors break it
/// and other runtimes let them.
std::vector<const NodeProto*> sorted(const std::vector<NodeProto>& nodes) {
  std::unordered_map<std::string_view, size_t> producers(2 * nodes.size());
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string_view name : nodes[i].outputs) {
      if (!name.empty()) producers.emplace(name, i);
    }
  }
  enum class VisitState : std::uint8_t { kNew, kWaiting, kPlaced };
  std::vector<VisitState> states(nodes.size(), VisitState::kNew);
  std::vector<const NodeProto*> order;
  std::vector<size_t> stack;
  for (size_t i = nodes.size(); i-- > 0;) stack.push_back(i);
  while (!stack.empty()) {
    const size_t i = stack.back();
    if (states[i] != VisitState::kNew) {
      if (states[i] == VisitState::kWaiting) order.push_back(&nodes[i]);
      states[i] = VisitState::kPlaced;
      stack.pop_back();
      continue;
    }
    states[i] = VisitState::kWaiting;
    for_each_read(nodes[i], [&](std::string_view name) {
      const auto producer = producers.find(name);
      if (producer == producers.end()) return;
      if (states[producer->second] == VisitState::kWaiting) fail("\"{}\" depends on itself", name);
      if (states[producer->second] == VisitState::kNew) stack.push_back(producer->second);
    });
  }
  return order;
}

ir::Origin origin_of(const ir::Module& module, std::string_view kind, std::string_view name) {
  return ir::make_origin(fmt::format("{}: {} \"{}\"", module.label, kind, name));
}

ir::Origin origin_of(const ir::Module& module, const NodeProto& node) {
  const std::string_view name =
      node.name.empty() && !node.outputs.empty() ? node.outputs.front() : node.name;
  return ir::node_origin(module.label, name, node.op);
}

}  // namespace

ModelImporter::ModelImporter(const ModelProto& model, ir::Module& module)
    : model(model), module(module), shared(model) {
  for (const FunctionProto& function : model.functions)
    functions_.emplace(function.name, &function);
}

Tensor ModelImporter::stored(const StoredProto& place, std::string_view name) {
  if (const auto known = values_.find(place); known != values_.end()) return known->second;
  Array array = std::visit(
      [&](const auto* proto) {
        if constexpr (std::is_same_v<decltype(proto), const AttributeProto*>) {
          return read_attribute(model, *proto);
        } else {
          return read_tensor(model, *proto);
        }
      },
      place);
  std::string key(name);
  while (!places_.emplace(key, place).second) key += fmt::format("#{}", places_.size());
  const ir::Scope top_level(module.root());
  return values_[place] = ir::stored(module, std::move(array), key);
}

const FunctionProto* ModelImporter::find_function(const NodeProto& node) const {
  const auto range = functions_.equal_range(node.op);
  for (auto entry = range.first; entry != range.second; ++entry) {
    const FunctionProto* function = entry->second;
    if (function->domain == node.domain && function->overload == node.overload) return function;
  }
  return nullptr;
}

void ModelImporter::count_node() { require_within(Limit::kNodes, ++node_count_); }

std::map<std::string, StoredProto> ModelImporter::finish() {
  for (const auto& entry : places_) {
    const ir::Value* value = ir::value_of(values_.at(entry.second));
    if (!module.name_of(value).empty()) continue;
    std::string name = entry.first;
    while (module.find(name) != nullptr) name += '#';
    module.bind(name, value);
  }
  return std::move(places_);
}

GraphImporter::GraphImporter(ModelImporter& import)
    : import_(import), graph_(*import.model.graph), opsets_(&import.model.opsets) {}

GraphImporter::GraphImporter(const GraphImporter& caller, const GraphProto& graph)
    : import_(caller.import_),
      graph_(graph),
      caller_(&caller),
      outer_(&caller),
      opsets_(caller.opsets_),
      bindings_(caller.bindings_),
      depth_(caller.depth_ + 1) {
  if (depth_ > kMaxDepth) fail("functions and subgraphs are nested more than {} deep", kMaxDepth);
  for (const GraphImporter* scope = caller_; scope != nullptr; scope = scope->caller_) {
    if (&scope->graph_ == &graph) fail("the function is recursive");
  }
}

Tensor GraphImporter::lookup(std::string_view name) const {
  for (const GraphImporter* scope = this; scope != nullptr; scope = scope->outer_) {
    const auto found = scope->values_.find(name);
    if (found != scope->values_.end()) return found->second;
  }
  fail("nothing in the model gives the value \"{}\"", name);
}

void GraphImporter::define(std::string_view name, Tensor value) {
  if (depth_ == 0) {
    // A feed or a gradient addresses one name, so no two may share a value.
    const ir::Value* own = ir::import_value(import_.module, value);
    if (value.has_data() || !import_.module.name_of(own).empty()) {
      own = ir::value_of(identity(ir::wrap(own)));
    }
    value = ir::wrap(own);
    if (!values_.contains(name)) import_.module.bind(std::string(name), own);
  }
  if (!values_.emplace(name, std::move(value)).second) fail("\"{}\" is defined twice", name);
}

ir::Type GraphImporter::declared_type(std::string_view name) {
  if (declared_.empty()) {
    for (const ValueInfo& info : graph_.outputs) declared_.emplace(info.name, &info);
    for (const ValueInfo& info : graph_.values) declared_.emplace(info.name, &info);
  }
  const auto info = declared_.find(name);
  if (info == declared_.end()) return ir::Type::none();
  return parse_type(info->second->type).value_or(ir::Type::none());
}

void GraphImporter::import_initializers() {
  const auto add = [&](std::string_view name, const StoredProto& place) {
    with_origin(origin_of(import_.module, "initializer", name), [&] {
      try {
        define(name, import_.stored(place, name));
      } catch (const Unsupported& reason) {
        define(name, unsupported_node(import_.module, reason.what())[0]);
      }
    });
  };
  for (const TensorProto* tensor : graph_.initializers) {
    if (!import_.shared.tied().contains(tensor)) add(tensor->name, tensor);
  }
  for (const SparseProto* sparse : graph_.sparse_initializers) add(sparse->values->name, sparse);
}

void GraphImporter::import_shared_weights() {
  for (const TensorProto* tensor : graph_.initializers) {
    const auto tie = import_.shared.tied().find(tensor);
    if (tie != import_.shared.tied().end())
      define(tensor->name, transpose(lookup(tie->second->name)));
  }
  for (const MergedWeight& weight : import_.shared.merged()) {
    define(weight.name,
           ir::stored(import_.module, read_tensor(import_.model, *weight.original), weight.name));
    for (const NodeInput& read : weight.reads) merged_reads_.emplace(read.name().data(), &weight);
  }
}

void GraphImporter::import_model() {
  ir::Module& module = import_.module;
  import_initializers();
  import_shared_weights();
  for (const ValueInfo& input : graph_.inputs) {
    if (values_.contains(input.name)) continue;  // An initializer is its default.
    with_origin(origin_of(module, "input", input.name), [&] {
      const std::optional<ir::Type> type = parse_type(input.type);
      if (!type) {
        const std::string what = fmt::format("the type of input \"{}\"", input.name);
        define(input.name, unsupported_node(module, what)[0]);
        return;
      }
      define(input.name, ir::placeholder(module, *type));
      module.add_input(ir::value_of(lookup(input.name)));
    });
  }
  ir::Values outputs;
  for (const Tensor& output : import_nodes()) outputs.push_back(ir::value_of(output));
  module.set_outputs(std::move(outputs));
}

Tensors GraphImporter::call(const GraphProto& graph, const Tensors& arguments) {
  GraphImporter inner(*this, graph);
  inner.import_initializers();
  size_t count = 0;
  for (const ValueInfo& input : graph.inputs) {
    if (count < arguments.size()) {
      inner.values_[input.name] = arguments[count++];
    } else if (!inner.values_.contains(input.name)) {
      ++count;
    }
  }
  if (count != arguments.size()) {
    fail("a subgraph takes {} inputs, but gets {}", count, arguments.size());
  }
  Tensors results = inner.import_nodes();
  const auto opaque = std::find_if(results.begin(), results.end(), is_opaque);
  if (opaque != results.end()) throw Unsupported("it needs " + cause_of(*opaque));
  return results;
}

Tensors GraphImporter::call(const FunctionProto& function, const Tensors& arguments,
                            std::vector<BoundAttribute> attributes) {
  const std::vector<ValueInfo>& parameters = function.body.inputs;
  if (arguments.size() > parameters.size()) {
    fail("the function takes {} inputs, but gets {}", parameters.size(), arguments.size());
  }
  for (const AttributeProto& fallback : function.defaults) {
    attributes.push_back({fallback.name, &fallback});
  }
  GraphImporter inner(*this, function.body);
  inner.outer_ = nullptr;
  inner.opsets_ = &function.opsets;
  inner.bindings_ = &attributes;
  for (size_t i = 0; i < parameters.size(); ++i) {
    inner.define(parameters[i].name, i < arguments.size() ? arguments[i] : Tensor());
  }
  return inner.import_nodes();
}

Tensors GraphImporter::import_nodes() {
  for (const NodeProto* node : sorted(graph_.nodes)) {
    with_origin(origin_of(import_.module, *node), [&] { import_node(*node); });
  }
  Tensors results;
  for (const ValueInfo& output : graph_.outputs) {
    results.push_back(lookup(output.name));
    if (!results.back().defined()) fail("the output \"{}\" is an input left out", output.name);
  }
  return results;
}

void GraphImporter::import_node(const NodeProto& node) {
  if (depth_ > 0) import_.count_node();
  Tensors inputs;
  for (const std::string_view name : node.inputs) {
    const auto merged = merged_reads_.find(name.data());
    if (merged == merged_reads_.end()) {
      inputs.push_back(name.empty() ? Tensor() : lookup(name));
    } else if (merged->second->is_alias) {
      return;  // The weight has taken this Identity node's place.
    } else {
      inputs.push_back(lookup(merged->second->name));
    }
  }
  const Tensors outputs = translate(node, inputs);
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i].empty()) continue;
    if (i >= outputs.size() || !outputs[i].defined()) fail("the op has no output {}", i);
    define(node.outputs[i], outputs[i]);
  }
}

Tensors GraphImporter::translate(const NodeProto& node, const Tensors& inputs) {
  if (const FunctionProto* function = import_.find_function(node)) {
    return call(*function, inputs, resolve_attributes(node));
  }
  const auto refuse = [&](std::string_view op, std::string_view reason) {
    ir::Types types;
    for (const std::string_view output : node.outputs) types.push_back(declared_type(output));
    return unsupported_node(import_.module, op, reason, inputs, std::move(types));
  };
  const OnnxImporter* importer = node.domain == kCustomDomain
                                     ? find_custom_importer(node.op)
                                     : Importers::find(node.op, node.domain);
  if (importer == nullptr) return refuse(formats::qualified_name(node.domain, node.op), "");
  if (std::any_of(inputs.begin(), inputs.end(), is_opaque)) return refuse("", "");
  const auto opset = opsets_->find(node.domain);
  if (opset == opsets_->end() && node.domain.empty()) fail("the model names no opset for it");
  const int64_t version = opset == opsets_->end() ? 1 : opset->second;
  try {
    require_known_opset(node.domain, version);
    const OnnxNode view(*this, node, version, inputs, resolve_attributes(node));
    OpOutputs outputs = importer->import(view);
    view.refuse_unread();
    return std::move(outputs.values);
  } catch (const Unsupported& reason) {
    return refuse(formats::qualified_name(node.domain, node.op), reason.what());
  }
}

std::vector<BoundAttribute> GraphImporter::resolve_attributes(const NodeProto& node) const {
  std::vector<BoundAttribute> attributes;
  for (const AttributeProto& attribute : node.attributes) {
    if (attribute.reference.empty()) {
      attributes.push_back({attribute.name, &attribute});
      continue;
    }
    if (bindings_ == nullptr) fail("attribute \"{}\" refers to no function", attribute.name);
    const auto bound =
        std::find_if(bindings_->begin(), bindings_->end(),
                     [&](const BoundAttribute& a) { return a.name == attribute.reference; });
    if (bound != bindings_->end()) attributes.push_back({attribute.name, bound->value});
  }
  return attributes;
}

namespace {

bool is_model(std::string_view bytes) {
  // Most writers put the IR version first, which tells even a truncated file. A SavedModel has its
  // own version in that place, which is 1, and nothing where ONNX has its graph.
  try {
    for (const protobuf::Field& field : protobuf::Message(bytes)) {
      const bool is_first = field.encoded().data() == bytes.data();
      if (is_first && field.number() == field::model::kIrVersion && field.integer() > 1)
        return true;
      if (field.number() == field::model::kGraph) return field.wire() == protobuf::Wire::kBytes;
    }
  } catch (const Error&) {
    return false;
  }
  return false;
}

std::shared_ptr<const formats::ModelFile> load(ir::Module& module,
                                               std::shared_ptr<const platform::MappedFile> file,
                                               const LoadOptions&) {
  return with_origin(ir::make_origin(module.label), [&] {
    const std::shared_ptr<const ModelProto> model = parse_model(std::move(file));
    ModelImporter import(*model, module);
    GraphImporter(import).import_model();
    return std::make_shared<const OnnxFile>(model, import.finish(), import.shared);
  });
}

}  // namespace
}  // namespace pullback::onnx

const pullback::formats::ModelFormat pullback::formats::kOnnx{"onnx", "ONNX", onnx::is_model,
                                                              onnx::load, onnx::Importers::list};
