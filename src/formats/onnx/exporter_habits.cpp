#include "formats/onnx/exporter_habits.h"

#include <algorithm>

#include "analysis/patterns.h"
#include "formats/onnx/schema.h"
#include "formats/onnx/tensors.h"

namespace pullback::onnx {
namespace {

using analysis::Claim;

constexpr std::string_view kSignatureKey = "pkg.torch.export.ExportedProgram.graph_signature";
constexpr std::string_view kTracedNodeKey = "pkg.torch.onnx.fx_node";
constexpr std::string_view kFoldedFromKey = "pkg.onnxscript.optimizer.folded_from";

/// An entry of the metadata that a message keeps in the field `number`; empty if it has none.
std::string_view property(const protobuf::Message& message, std::uint32_t number,
                          std::string_view key) {
  for (const protobuf::Field& field : message) {
    if (field.number() != number) continue;
    if (const auto [name, text] = parse_entry(field.message()); name == key) return text;
  }
  return {};
}

/// The pieces of `text` that follow `opening`, each up to one of the characters in `closing`.
ValueNames pieces(std::string_view text, std::string_view opening, std::string_view closing) {
  ValueNames found;
  for (size_t at = text.find(opening); at != std::string_view::npos; at = text.find(opening)) {
    text.remove_prefix(at + opening.size());
    found.push_back(text.substr(0, text.find_first_of(closing)));
    text.remove_prefix(found.back().size());
    if (opening == closing && !text.empty()) text.remove_prefix(1);
  }
  return found;
}

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

/// Whether dynamo named a value after a function that takes only the shape of its operand.
bool takes_shape(std::string_view name) {
  return contains(name, "_like") || name.starts_with("new_");
}

/// Besides the layers, skl2onnx stores statistics, training rows, calibration tables and the
/// weights of votes. The names are its own, and "w0" or "weight" is no sign of a parameter.
analysis::Claims skl2onnx_claims(const ExporterHabits& habits, const GraphProto& graph) {
  const auto is_product = [](const NodeProto* node) {
    return node != nullptr && (node->op == "MatMul" || node->op == "Gemm");
  };
  const auto is_by_layer = [&](const NodeInput& read) {
    const NodeProto& node = *read.node;
    return is_product(&node) || (node.op == "Add" && node.inputs.size() == 2 &&
                                 is_product(habits.producer(node.inputs[1 - read.index])));
  };
  analysis::Claims claims;
  for (const TensorProto* tensor : graph.initializers) {
    const std::string_view name = tensor->name;
    // Naive Bayes and QDA compute with their weights before a layer reads them, or have none.
    const bool is_learned = name.starts_with("theta") || name.starts_with("feature_log_prob") ||
                            name.starts_with("rotations") ||
                            std::ranges::any_of(habits.readers(name), is_by_layer);
    // A new head keeps the producer's name, and has names with a path.
    if (holds_floats(*tensor) && !is_learned && name.find_first_of("./") == std::string_view::npos)
      claims.emplace(name, Claim::kConstant);
  }
  return claims;
}

}  // namespace

bool holds_floats(const TensorProto& tensor) {
  const std::optional<DType> dtype = find_dtype(tensor.data_type);
  return dtype && is_float(*dtype) && item_size(*dtype) > 1;
}

ExporterHabits::ExporterHabits(const ModelProto& model) : model_(model) {
  const std::vector<NodeProto>& nodes = model.graph->nodes;
  for (const NodeProto& node : nodes) {
    for (const std::string_view name : node.outputs) producers_.emplace(name, &node);
    for (size_t i = 0; i < node.inputs.size(); ++i) readers_[node.inputs[i]].push_back({&node, i});
  }
  if (model.producer == "tf2onnx") {
    read_tf2onnx();
  } else if (model.producer == "skl2onnx") {
    claims_ = skl2onnx_claims(*this, *model.graph);
  } else if (model.producer == "pytorch") {
    const auto is_from_dynamo = [](const NodeProto& node) {
      return node.name.starts_with("node_");
    };
    std::ranges::any_of(nodes, is_from_dynamo) ? read_dynamo() : read_torchscript();
  }
}

Claim ExporterHabits::claim(std::string_view name) const {
  const auto found = claims_.find(name);
  return found == claims_.end() ? Claim::kNone : found->second;
}

const NodeProto* ExporterHabits::producer(std::string_view name) const {
  const auto found = producers_.find(name);
  return found == producers_.end() ? nullptr : found->second;
}

std::span<const NodeInput> ExporterHabits::readers(std::string_view name) const {
  const auto found = readers_.find(name);
  return found == readers_.end() ? std::span<const NodeInput>() : found->second;
}

/// Parameters and persistent buffers become initialisers, as does whatever is folded from them. All
/// other tensors become Constant nodes, whose names an optimiser keeps when it converts them.
void ExporterHabits::read_torchscript() {
  exporter_ = ExporterKind::kTorchScript;
  const GraphProto& graph = *model_.graph;
  const bool has_constants = std::ranges::count(graph.nodes, "Constant", &NodeProto::op) > 0;
  bool has_weights = false;
  for (const TensorProto* tensor : graph.initializers) {
    if (!holds_floats(*tensor)) continue;
    const std::string_view name = tensor->name;
    // Old versions and optimisers give such names to the numbers in the code too.
    const bool may_be_code = contains(name, "/") || name.starts_with("ortshared") ||
                             name.find_first_not_of("0123456789") == std::string_view::npos ||
                             (is_folded_name(name) && tensor->shape.empty() && !has_constants);
    if (!may_be_code) claims_.emplace(name, Claim::kState);
    if (contains(name, "/Constant")) claims_.emplace(name, Claim::kConstant);
    has_weights |= !may_be_code || tensor->shape.size() > 1;
  }
  for (const NodeProto& node : graph.nodes) {
    if (node.outputs.empty()) continue;
    const auto holds_array = [](const AttributeProto& value) {
      return value.tensor != nullptr && holds_floats(*value.tensor) && !value.tensor->shape.empty();
    };
    if (node.op == "Constant" && has_weights && std::ranges::any_of(node.attributes, holds_array))
      claims_.emplace(node.outputs[0], Claim::kConstant);
  }
  find_frozen_batch_norms("onnx::Mul_", "onnx::Add_");
}

/// Detectors keep a backbone's batch norms as buffers, which fold into a factor and a term behind
/// a convolution without a bias. An ordinary batch norm would have gone into the convolution.
void ExporterHabits::find_frozen_batch_norms(std::string_view factor_stem,
                                             std::string_view term_stem) {
  const auto applies = [](const NodeProto& node, std::string_view op, std::string_view stem) {
    return node.op == op && node.inputs.size() == 2 && node.outputs.size() == 1 &&
           node.inputs[1].starts_with(stem) && !contains(node.inputs[1], ".");
  };
  for (const NodeProto& node : model_.graph->nodes) {
    if (!applies(node, "Mul", factor_stem)) continue;
    const NodeProto* layer = producer(node.inputs[0]);
    const std::span<const NodeInput> next = readers(node.outputs[0]);
    if (layer == nullptr || layer->op != "Conv" || layer->inputs.size() != 2 || next.size() != 1 ||
        !applies(*next[0].node, "Add", term_stem)) {
      continue;
    }
    for (const std::string_view name : {node.inputs[1], next[0].node->inputs[1]})
      claims_[std::string(name)] = Claim::kConstant;
  }
}

/// The signature has lines such as "p_fc_weight: PARAMETER target='fc.weight'", and a value that
/// the optimiser computed lists all that it was folded from. Either may have been stripped.
void ExporterHabits::read_dynamo() {
  exporter_ = ExporterKind::kDynamo;
  const GraphProto& graph = *model_.graph;
  const std::string_view signature =
      property(graph.encoded, field::graph::kMetadata, kSignatureKey);
  for (const std::string_view line : pieces(signature, "\n", "\n\r")) {
    const ValueNames target = pieces(line, " target='", "'");
    if (target.empty() || contains(line, "_MUTATION")) continue;
    source_names_.emplace(line.substr(0, line.find(':')), target[0]);
    claims_.emplace(target[0],
                    contains(line, ": PARAMETER ") ? Claim::kParameter : Claim::kConstant);
  }
  std::map<std::string_view, std::string_view> folded;
  for (const ValueInfo& info : graph.values)
    folded.emplace(info.name, property(info.encoded, field::value_info::kMetadata, kFoldedFromKey));
  analysis::Claims derived;
  for (const TensorProto* tensor : graph.initializers) {
    if (!holds_floats(*tensor)) continue;
    const ValueNames sources = pieces(folded[tensor->name], "'", "'");
    // A rewrite, such as that of a norm into a convolution, names its results after the weight.
    const auto is_parameter = [&](std::string_view name) {
      return claim(name) == Claim::kParameter ||
             claim(name.substr(0, name.rfind('_'))) == Claim::kParameter;
    };
    if (sources.empty() || source_names_.empty()) {
      if (contains(tensor->name, ".")) derived.emplace(tensor->name, Claim::kState);
      // A folded value is named after its last op. A temperature is learned as its logarithm.
      const bool is_exponential = tensor->name == "exp" || tensor->name.starts_with("exp_");
      if (is_exponential && product(tensor->shape) == 1)
        derived.emplace(tensor->name, Claim::kParameter);
    } else if (std::ranges::none_of(sources, is_parameter)) {
      derived.emplace(tensor->name, Claim::kConstant);
    } else if (product(tensor->shape) == 1 ||
               !analysis::Patterns(read_tensor(model_, *tensor)).is_uniform()) {
      derived.emplace(tensor->name, Claim::kParameter);
    } else if (!takes_shape(tensor->name) && std::ranges::none_of(sources, takes_shape)) {
      derived.emplace(tensor->name, Claim::kState);
    }
  }
  claims_.merge(derived);
  if (source_names_.empty()) find_frozen_batch_norms("mul", "sub");
}

/// A value keeps the name of the TensorFlow op that gave it.
void ExporterHabits::read_tf2onnx() {
  exporter_ = ExporterKind::kTf2Onnx;
  for (const TensorProto* tensor : model_.graph->initializers) {
    const std::string_view name = tensor->name;
    const bool is_folded_norm = contains(name, "/batchnorm/mul:") ||
                                contains(name, "/batchnorm/sub:") ||
                                (contains(name, "/FusedBatchNorm") && !contains(name, "/Read"));
    if (is_folded_norm) claims_.emplace(name, Claim::kParameter);
    if (contains(name, "/ReadVariableOp")) claims_.emplace(name, Claim::kState);
  }
}

std::string_view ExporterHabits::source_name(const NodeInput& input) const {
  const std::string_view traced =
      property(input.node->encoded, field::node::kMetadata, kTracedNodeKey);
  // The weights of a group norm come after its InstanceNormalization.
  if (input.node->op == "InstanceNormalization" && contains(traced, "group_norm")) return {};
  ValueNames names;
  for (const std::string_view argument : pieces(traced, "%", ",)] ")) {
    const auto found = source_names_.find(argument);
    if (found != source_names_.end()) names.push_back(found->second);
  }
  // PyTorch lists a layer's weights in ONNX's order, unless the layer has become several nodes.
  const size_t position =
      input.node->op == "Add" ? names.size() - 1 : std::max(input.index, 1UL) - 1;
  return position < names.size() ? names[position] : std::string_view();
}

bool ExporterHabits::is_filler(const NodeInput& input) const {
  return input.node->op.ends_with("Normalization") && source_name(input).empty() &&
         !source_names_.empty() &&
         !property(input.node->encoded, field::node::kMetadata, kTracedNodeKey).empty();
}

}  // namespace pullback::onnx
