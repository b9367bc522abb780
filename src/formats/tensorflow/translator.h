#pragma once

#include <map>
#include <unordered_map>

#include "formats/common/dataflow/convert.h"
#include "formats/tensorflow/file.h"
#include "formats/tensorflow/variables.h"

namespace pullback::tensorflow {

class TfNode;

/// What the ops on one handle know of each other.
struct Resource {
  /// The contents of a hash table, as two vectors. They are undefined until it is filled.
  Array keys;
  Array values;
  /// What holds of all that has been pushed onto a stack.
  std::optional<ir::Type> pushed;
  /// The gradients of a tensor array, by the name of their source.
  std::map<std::string_view, Tensor> gradients;
};

/// Adds the nodes of a file to a module. Functions are inlined.
class TfTranslator {
 public:
  TfTranslator(TensorFlowFile& file, ir::Module& module);

  [[nodiscard]] const TensorFlowFile& file() const { return file_; }
  [[nodiscard]] ir::Module& module() const { return module_; }
  [[nodiscard]] const Body& top() const { return top_; }

  /// Translates every node of the graph. Returns the results of those outside loops and branches.
  dataflow::VertexResults translate();

  [[nodiscard]] const FunctionDef& function(std::string_view name) const;
  const Body& body_of(const FunctionDef& function);
  /// Inlines a function. Its outputs wait for its effects.
  dataflow::Result call(const FunctionDef& function, const dataflow::Items& arguments);

  /// The stored value of a Const, which is one however often the node is translated.
  Tensor constant(const TfNode& node);
  /// The same for a variable.
  Tensor variable(const TfNode& node);
  /// Every constant and variable, in order of creation.
  [[nodiscard]] const std::vector<Tensor>& stored() const { return stored_; }

  Resource& resource(const Tensor& handle) { return resources_[ir::value_of(handle)]; }

  /// Whether a value depends on a write to a variable, or on an op that reads or writes a file.
  bool follows_write(const ir::Value* value);

 private:
  dataflow::Result apply(const Body& body, size_t vertex, dataflow::Items inputs);
  dataflow::Result unsupported(const NodeDef& node, std::string_view op,
                               const dataflow::Items& inputs, std::string_view reason = {});
  void finish(const NodeDef& node, dataflow::Result& result, bool ranks_agree);
  [[nodiscard]] std::string key_of(const NodeDef& node) const;

  TensorFlowFile& file_;
  ir::Module& module_;
  Body top_;
  std::map<const FunctionDef*, Body> bodies_;
  /// The functions that are being inlined, outermost first.
  std::vector<const FunctionDef*> calls_;
  std::map<const NodeDef*, VariableFacts> facts_;
  std::unordered_map<const NodeDef*, Tensor> constants_;
  std::map<std::string, Tensor> variables_;
  std::vector<Tensor> stored_;
  std::unordered_map<const ir::Value*, Resource> resources_;
  std::unordered_map<const ir::Node*, bool> follows_write_;
  /// Nested calls and loops multiply the work, so it is bounded.
  size_t translations_left_;
};

}  // namespace pullback::tensorflow
