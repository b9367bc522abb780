#pragma once

#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "formats/onnx/node.h"
#include "formats/onnx/source.h"

namespace pullback::onnx {

/// What the graphs, subgraphs and functions of one model share while it loads.
class ModelImporter {
 public:
  ModelImporter(const ModelProto& model, ir::Module& module);

  /// The graph's value for something that the file stores. It is made once, however often a loop
  /// body or a function is imported, so that it stays one weight.
  Tensor stored(const StoredProto& place, std::string_view name);
  [[nodiscard]] const FunctionProto* find_function(const NodeProto& node) const;
  /// Holds functions and loop bodies to the limit on nodes, even if they add none to the graph.
  void count_node();
  /// Names the weights of subgraphs, and tells where each weight lies by its key.
  std::map<std::string, StoredProto> finish();

  const ModelProto& model;
  ir::Module& module;
  const SharedWeights shared;

 private:
  std::multimap<std::string_view, const FunctionProto*> functions_;
  std::map<StoredProto, Tensor> values_;
  std::map<std::string, StoredProto> places_;
  int64_t node_count_ = 0;
};

/// Imports the nodes of one graph, subgraph or function call, and holds the names in its scope.
class GraphImporter {
 public:
  /// For the model's own graph, whose names become those of the module.
  explicit GraphImporter(ModelImporter& import);

  [[nodiscard]] ModelImporter& import() const { return import_; }
  [[nodiscard]] Tensor lookup(std::string_view name) const;

  /// Imports the model's graph.
  void import_model();
  /// Imports a subgraph, which sees this graph's names.
  Tensors call(const GraphProto& graph, const Tensors& arguments);

 private:
  GraphImporter(const GraphImporter& caller, const GraphProto& graph);

  Tensors call(const FunctionProto& function, const Tensors& arguments,
               std::vector<BoundAttribute> attributes);
  void import_initializers();
  void import_shared_weights();
  Tensors import_nodes();
  void import_node(const NodeProto& node);
  Tensors translate(const NodeProto& node, const Tensors& inputs);
  [[nodiscard]] std::vector<BoundAttribute> resolve_attributes(const NodeProto& node) const;
  [[nodiscard]] ir::Type declared_type(std::string_view name);
  void define(std::string_view name, Tensor value);

  ModelImporter& import_;
  const GraphProto& graph_;
  const GraphImporter* caller_ = nullptr;
  /// The enclosing scope: the caller's, or null for a function.
  const GraphImporter* outer_ = nullptr;
  const Opsets* opsets_;
  /// The attributes of the call of the function that this lies in.
  const std::vector<BoundAttribute>* bindings_ = nullptr;
  int depth_ = 0;
  std::unordered_map<std::string_view, Tensor> values_;
  std::unordered_map<std::string_view, const ValueInfo*> declared_;
  /// The merged weights, by the first character of each name in the file that stands for one.
  std::unordered_map<const char*, const MergedWeight*> merged_reads_;
};

}  // namespace pullback::onnx
