#pragma once

#include <map>
#include <set>
#include <string>
#include <unordered_map>

#include "formats/tflite/model.h"
#include "formats/tflite/quantized/grids.h"
#include "graph/builder.h"

namespace pullback::tflite {

class LiteNode;

/// What lies behind the handle to a variable or a hash table.
struct LiteResource {
  std::string name;
  /// A variable of the graph; or, if only an initialiser assigns to it, the value that it gets.
  Tensor value = {};
  /// The contents of a hash table, as two vectors.
  Array keys = {};
  Array values = {};
};

/// Adds the operators of a file to a module. Subgraphs are inlined.
class LiteTranslator {
 public:
  /// `entry` is the subgraph that gives the model's inputs and outputs.
  LiteTranslator(ir::Module& module, const Model& model, size_t entry);

  [[nodiscard]] ir::Module& module() const { return module_; }
  [[nodiscard]] const Model& model() const { return model_; }
  [[nodiscard]] size_t entry() const { return entry_; }
  [[nodiscard]] Grids& grids() { return grids_; }

  /// Fails unless the file has a subgraph with this number.
  [[nodiscard]] const SubgraphDef& subgraph(int64_t index) const;
  /// The values of all of a subgraph's tensors; undefined for those that nothing reads or writes.
  Tensors translate(int64_t index, const Tensors& arguments);
  /// Only its outputs.
  Tensors call(int64_t index, const Tensors& arguments);
  /// Calls a subgraph that fills variables and tables, unless that has been done.
  void initialize(int64_t index);
  [[nodiscard]] bool is_initializing() const { return initializing_; }

  /// The token that stands for the resource with this name in every subgraph.
  Tensor handle(const std::string& name);
  /// Null if `value` is no handle.
  LiteResource* resource(const Tensor& value);
  /// Whether an op other than an initialiser's may assign to the variable with this name.
  bool is_assigned(const std::string& name);
  /// Adds a variable that is no parameter.
  Tensor add_variable(const std::string& name, const ir::Type& type, Array value);

  /// The constants, and the first values of variable tensors.
  [[nodiscard]] const std::map<TensorId, Tensor>& sources() const { return sources_; }
  /// The variables behind handles, with their names.
  [[nodiscard]] const std::map<std::string, Tensor>& variables() const { return variables_; }

 private:
  struct Frame {
    size_t subgraph;
    Tensors values;
  };

  Tensor read(Frame& frame, int index, const OperatorDef* reader = nullptr);
  Tensor first_state(TensorId id, const OperatorDef* reader);
  void apply(Frame& frame, const OperatorDef& definition);
  Tensors import(Frame& frame, const OperatorDef& definition);
  void store_states(Frame& frame, const OperatorDef& definition, const Tensors& results);
  Tensor finish(Tensor value, const TensorDef& tensor);
  void spend(size_t work);

  ir::Module& module_;
  const Model& model_;
  size_t entry_;
  Grids grids_{module_, model_};
  bool has_static_inputs_;
  /// The subgraphs that are being inlined, outermost first.
  std::vector<size_t> calls_;
  std::set<int64_t> initializers_;
  bool initializing_ = false;
  std::map<TensorId, Tensor> sources_;
  /// What ops read of each constant.
  std::map<TensorId, Tensor> constants_;
  std::map<std::string, Tensor> variables_;
  std::map<std::string, Tensor> handles_;
  std::unordered_map<const ir::Value*, LiteResource> resources_;
  std::optional<std::set<std::string>> assigned_;
  /// Nested calls and loops multiply the work, so it is bounded.
  size_t work_left_;
};

/// What the file says of a tensor: `Type::none()` for a resource or a variant.
ir::Type declared_type(const TensorDef& tensor);

/// Whether `value` comes from an op that we lack, and has no known type.
bool is_untyped(const Tensor& value);

/// Whether a recurrent op takes one step in each run, and so must keep its state for the next.
bool is_streaming(const LiteNode& node);

/// The names of the variables that the model assigns to while it runs. An empty one stands for all.
std::set<std::string> find_assigned_variables(LiteTranslator& translator);

/// The encoded `NodeDef` of an op whose name begins with "Flex".
std::string flex_node_def(const LiteNode& node);

/// The results of a custom op that is one of TensorFlow's. Throws `Unsupported` for any other.
Tensors import_tensorflow_op(const LiteNode& node);

}  // namespace pullback::tflite
