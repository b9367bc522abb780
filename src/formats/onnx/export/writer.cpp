#include "formats/onnx/export/writer.h"

#include <algorithm>
#include <unordered_set>

#include "formats/onnx/export/custom_domain.h"
#include "formats/onnx/export/messages.h"
#include "formats/onnx/model_writer.h"
#include "formats/onnx/schema.h"
#include "graph/all_ops.h"

namespace pullback::onnx {
namespace {

using ir::Value;
using protobuf::Builder;

/// The lowest opset that has all of our forms, and the IR version that came with it.
constexpr int64_t kOpset = 21;
constexpr int64_t kIrVersion = 10;
constexpr int64_t kMlOpset = 4;
/// Protobuf reads no message of 2 GiB.
constexpr size_t kLargestModel = (size_t{1} << 31) - (size_t{1} << 20);
/// Smaller tensors stay in the model, where shape inference can read them.
constexpr size_t kSmallestExternal = 1024;

int64_t opset_for(DType dtype) {
  if (dtype == DType::kFloat6E2M3 || dtype == DType::kFloat6E3M2) return 28;
  if (dtype == DType::kInt2 || dtype == DType::kUInt2) return 25;
  if (dtype == DType::kFloat8E8M0) return 24;
  return dtype == DType::kFloat4E2M1 ? 23 : kOpset;
}

/// Each opset that `opset_for` gives came with the IR version that has its types.
int64_t ir_version_for(int64_t opset) { return kIrVersion + std::clamp<int64_t>(opset - 22, 0, 4); }

/// The type under which a region takes or gives a value. A token is a bool that nothing reads, and
/// the gaps of a list have a shape of their own.
ir::Type carried(ir::Type type) {
  if (type.kind == Kind::kNone) return {DType::kBool, Dims()};
  if (type.kind == Kind::kList) type.shape.reset();
  return type;
}

/// What the model's own file called the node that this one comes from, with a slash; or nothing.
std::string scope_of(const ir::Node& node) {
  return node.origin && !node.origin->op.empty() ? node.origin->node + "/" : std::string();
}

class GraphWriter {
 public:
  GraphWriter(ir::Module& program, const ModelInterface& interface, std::set<std::string>& notes)
      : interface_(interface), notes_(notes) {
    const ir::Region& root = program.root();
    taken_.insert(interface.outputs.begin(), interface.outputs.end());
    taken_.insert(interface.inputs.begin(), interface.inputs.end());
    for (const auto& entry : interface.weights) reserved_.insert(entry.second.name);
    for (size_t i = 0; i < root.parameters.size(); ++i)
      add_input(root.parameters[i], interface.inputs[i]);
    for (size_t i = 0; i < root.results.size(); ++i) {
      const Value* value = root.results[i];
      if (declared(value->type, interface.outputs[i]) != value->type) continue;
      wanted_.emplace(value, interface.outputs[i]);
    }
    add_nodes(graph_, root);
    for (size_t i = 0; i < root.results.size(); ++i)
      add_output(root.results[i], interface.outputs[i]);
    graph_.bytes(field::graph::kName, "main");
  }

  void write(const formats::Destination& to) {
    size_t size = graph_.size();
    for (const auto& [name, array] : initializers_) size += tensor_proto(name, array).size() + 16;
    const bool has_external_data = interface_.external_data || size > kLargestModel;
    ModelWriter writer(to);
    // The file that was asked for is there even if no tensor is large enough for it.
    if (has_external_data) writer.append([](auto /*sink*/) {});
    std::map<std::string, size_t> offsets;
    for (const auto& initializer : initializers_) {
      const Array& array = initializer.second;
      if (!has_external_data || array.dtype == DType::kString ||
          raw_size(array.dtype, array.shape) < kSmallestExternal) {
        continue;
      }
      offsets[initializer.first] =
          writer.append([&](protobuf::ByteSink sink) { write_raw(array, array.dtype, sink); });
    }
    const std::string location = writer.finish_data();
    for (const auto& [name, array] : initializers_) {
      graph_.message(field::graph::kInitializer,
                     offsets.contains(name) ? external_tensor_proto(name, array.dtype, array.shape,
                                                                    location, offsets[name])
                                            : tensor_proto(name, array));
    }
    for (const std::string& note : writer.commit(model())) notes_.insert(note);
  }

 private:
  Builder model() {
    Builder model;
    // Each opset since 23 has come with an IR version.
    model.integer(field::model::kIrVersion, ir_version_for(opsets_[""]))
        .bytes(field::model::kProducerName, "pullback")
        .message(field::model::kGraph, std::move(graph_));
    for (const auto& [domain, version] : opsets_) {
      model.message(field::model::kOpsetImport, opset_proto(domain, version));
    }
    for (const auto& [key, text] : interface_.metadata) {
      model.message(field::model::kMetadata, entry(key, text));
    }
    return model;
  }

  void note_dtype(DType dtype) { opsets_[""] = std::max(opsets_[""], opset_for(dtype)); }

  std::string fresh(const std::string& stem) {
    std::string name = stem;
    while (reserved_.contains(name) || !taken_.insert(name).second) {
      name = fmt::format("{}_{}", stem, ++counts_[stem]);
    }
    return name;
  }

  const std::string& name(const Value* value, const std::string& stem) {
    note_dtype(value->type.dtype);
    const auto wanted = wanted_.find(value);
    return names_[value] = wanted != wanted_.end() ? wanted->second : fresh(stem);
  }

  /// A weight keeps its name, unless an input or another output has that.
  std::string add_weight(const Value* value) {
    const ir::Slot* slot = slot_of(value);
    if (const auto known = weight_names_.find(slot); known != weight_names_.end()) {
      return known->second;
    }
    const ModelInterface::NamedWeight& weight = interface_.weights.at(slot);
    const auto wanted = wanted_.find(value);
    const bool is_free = (wanted != wanted_.end() && wanted->second == weight.name) ||
                         taken_.insert(weight.name).second;
    return weight_names_[slot] =
               add_initializer(is_free ? weight.name : fresh(weight.name), weight.value);
  }

  std::string add_initializer(const std::string& name, const Array& array) {
    note_dtype(array.dtype);
    initializers_.emplace_back(name, array);
    return name;
  }

  /// Sources are written when they are first read.
  const std::string& read(const Value* value) {
    if (const auto known = names_.find(value); known != names_.end()) return known->second;
    if (value->node->is(ops::kStored)) return names_[value] = add_weight(value);
    const Array* array = literal_of(value);
    return names_[value] = add_initializer(
               fresh("constant"), array != nullptr ? *array : Array::scalar(0, DType::kBool));
  }

  /// The name of `value` as an optional, if `type` is one.
  std::string read_as(Builder& graph, const Value* value, ir::Type type) {
    if (!type.optional || value->type.optional) return read(value);
    std::string wrapped = fresh("Optional");
    type.optional = false;
    const bool is_empty = value->type.kind == Kind::kNone;
    Builder node =
        node_proto({"Optional"}, is_empty ? NameList() : NameList{read(value)}, {wrapped});
    if (is_empty) {
      node.message(field::node::kAttribute,
                   attribute_proto("type", AttributeType::kTypeProto)
                       .message(field::attribute::kTypeProto, type_proto(carried(type))));
    }
    graph.message(field::graph::kNode, std::move(node));
    return wrapped;
  }

  std::string read_scalar(Builder& graph, const Value* value) {
    if (value->type.shape == Dims()) return read(value);
    std::string scalar = fresh("Squeeze");
    graph.message(field::graph::kNode, node_proto({"Squeeze"}, {read(value)}, {scalar}));
    return scalar;
  }

  /// An array among a model's inputs and outputs must have a rank, unless it is an optional; which
  /// runtimes take and give just like an array.
  ir::Type declared(ir::Type type, const std::string& name) {
    if (type.kind != Kind::kArray || type.shape || type.optional) return type;
    notes_.insert(
        fmt::format("the rank of \"{}\" is not known, so it is declared as an optional", name));
    type.optional = true;
    return type;
  }

  void add_input(const Value* value, const std::string& input) {
    const ir::Type type = declared(value->type, input);
    note_dtype(type.dtype);
    graph_.message(field::graph::kInput, value_info(input, type));
    names_[value] = input;
    if (type == value->type) return;
    names_[value] = fresh(input + "/value");
    graph_.message(field::graph::kNode,
                   node_proto({"OptionalGetElement"}, {input}, {names_[value]}));
  }

  void add_output(const Value* value, const std::string& output) {
    ir::Type type = declared(value->type, output);
    if (type.kind == Kind::kNone) type = {.shape = Dims(), .optional = true};
    if (type.kind == Kind::kList) type.shape.reset();
    const bool is_input = std::ranges::count(interface_.inputs, output) > 0;
    const std::string source = is_input ? output : read_as(graph_, value, type);
    if (source != output)
      graph_.message(field::graph::kNode, node_proto({"Identity"}, {source}, {output}));
    graph_.message(field::graph::kOutput, value_info(output, type));
  }

  void add_nodes(Builder& graph, const ir::Region& region) {
    for (const ir::Node* node : schedule(region)) {
      if (!node->regions.empty()) {
        graph.message(field::graph::kNode, node->is(ops::kIf) ? branch(*node) : loop(graph, *node));
      } else if (node->is(ops::kOnnxNode) ||
                 !(node->op->has(ir::kStructural) || node->is(ops::kNoOp))) {
        add_node(graph, *node);
      }
    }
  }

  NameList name_outputs(const ir::Node& node, std::string_view type) {
    NameList outputs;
    for (const Value& output : node.outputs) {
      outputs.push_back(name(&output, scope_of(node) + std::string(type)));
    }
    return outputs;
  }

  void add_node(Builder& graph, const ir::Node& node) {
    const Written written = operator_of(node);
    const Operator& op = written.op;
    if (op.type == "Identity") {
      names_[node.output()] = read(written.operands[0]);
      return;
    }
    NameList inputs;
    for (const Value* operand : written.operands) inputs.push_back(operand ? read(operand) : "");
    while (!inputs.empty() && inputs.back().empty()) inputs.pop_back();
    const NameList outputs = name_outputs(node, op.type);
    graph.message(field::graph::kNode, node_proto(op, inputs, outputs));
    if (op.domain == kMlDomain) opsets_[op.domain] = kMlOpset;
    if (op.domain != kCustomDomain) return;
    opsets_[op.domain] = kCustomVersion;
    notes_.insert(fmt::format("{} has no standard form, and is written in the domain {}", op.type,
                              kCustomDomain));
    for (const Value& output : node.outputs) {
      if (wanted_.contains(&output)) continue;
      graph.message(field::graph::kValueInfo, value_info(read(&output), carried(output.type)));
    }
  }

  /// Adds the nodes of a region to `graph`, and makes it an attribute. Each output must come from a
  /// node of its own.
  Builder subgraph(std::string_view attribute, Builder graph, const ir::Region& region,
                   const ir::Types& types) {
    add_nodes(graph, region);
    std::unordered_set<std::string> given;
    for (size_t i = 0; i < region.results.size(); ++i) {
      const Value* value = region.results[i];
      const ir::Node& source = *value->node;
      const bool is_condition = i == 0 && region.owner->is(ops::kWhile);
      std::string result =
          is_condition ? read_scalar(graph, value) : read_as(graph, value, types[i]);
      const bool is_own = source.region == &region && !source.is(ops::kParameter, ops::kNoOp) &&
                          (!source.regions.empty() || operator_of(source).op.type != "Identity");
      if ((!is_own && result == read(value)) || !given.insert(result).second) {
        const std::string inner = std::exchange(result, fresh("result"));
        graph.message(field::graph::kNode, node_proto({"Identity"}, {inner}, {result}));
      }
      ir::Type type = carried(types[i]);
      type.shape.reset();
      graph.message(field::graph::kOutput, value_info(result, type));
    }
    graph.bytes(field::graph::kName, fresh(std::string(attribute)));
    return attribute_proto(attribute, AttributeType::kGraph)
        .message(field::attribute::kGraph, std::move(graph));
  }

  Builder branch(const ir::Node& node) {
    ir::Types types;
    for (const Value& output : node.outputs) types.push_back(output.type);
    return node_proto({"If"}, {read(node.inputs[0])}, name_outputs(node, "If"))
        .message(field::node::kAttribute, subgraph("then_branch", {}, *node.regions[0], types))
        .message(field::node::kAttribute, subgraph("else_branch", {}, *node.regions[1], types));
  }

  Builder loop(Builder& graph, const ir::Node& node) {
    const ir::Region& region = *node.regions[0];
    const ir::Type condition{DType::kBool, Dims()};
    Builder body;
    body.message(field::graph::kInput, value_info(fresh("step"), {DType::kInt64, Dims()}))
        .message(field::graph::kInput, value_info(fresh("condition"), condition));
    NameList inputs{"", read_scalar(graph, node.inputs[0])};
    ir::Types types{condition};
    for (size_t i = 0; i < region.parameters.size(); ++i) {
      const Value* parameter = region.parameters[i];
      inputs.push_back(read_as(graph, node.inputs[i + 1], parameter->type));
      types.push_back(parameter->type);
      body.message(field::graph::kInput,
                   value_info(name(parameter, "state"), carried(parameter->type)));
    }
    return node_proto({"Loop"}, inputs, name_outputs(node, "Loop"))
        .message(field::node::kAttribute, subgraph("body", std::move(body), region, types));
  }

  const ModelInterface& interface_;
  std::set<std::string>& notes_;
  Builder graph_;
  std::vector<std::pair<std::string, Array>> initializers_;
  std::map<std::string_view, int64_t> opsets_{{"", kOpset}};

  std::unordered_map<const Value*, std::string> names_;
  std::unordered_map<const Value*, std::string> wanted_;  ///< The outputs' names.
  std::unordered_map<const ir::Slot*, std::string> weight_names_;
  std::unordered_set<std::string> taken_;
  std::unordered_set<std::string> reserved_;  ///< For weights.
  std::unordered_map<std::string, int64_t> counts_;
};

}  // namespace

void write_model(ir::Module& program, const ModelInterface& interface,
                 const formats::Destination& to, std::set<std::string>& notes) {
  GraphWriter(program, interface, notes).write(to);
}

}  // namespace pullback::onnx
