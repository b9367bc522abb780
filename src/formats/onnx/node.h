#pragma once

#include "formats/common/importer.h"
#include "formats/onnx/proto.h"
#include "formats/onnx/tensors.h"
#include "ops/rules.h"
#include "ops/shapes.h"
#include "tensor/convert.h"

// What the importer of an ONNX op needs.
namespace pullback::onnx {

using formats::OpOutputs;
using ops::as_scalar;
using ops::early_rank;
using ops::joined;
using ops::merge_from;
using ops::shape_part;
using ops::with_trailing_axes;

class GraphImporter;

struct BoundAttribute {
  std::string_view name;
  const AttributeProto* value;
};

/// Its attributes and inputs are tracked. A getter without a default fails if the attribute is
/// missing.
class OnnxNode : public formats::ForeignNode {
 public:
  OnnxNode(GraphImporter& scope, const NodeProto& proto, int64_t opset, Tensors inputs,
           std::vector<BoundAttribute> attributes);

  [[nodiscard]] std::string_view op() const { return proto_.op; }
  /// The version of the node's domain.
  [[nodiscard]] int64_t opset() const { return opset_; }

  [[nodiscard]] bool has_input(size_t i) const { return optional_input(i).defined(); }
  [[nodiscard]] Tensor input(size_t i = 0) const;
  /// Undefined if it is left out.
  [[nodiscard]] Tensor optional_input(size_t i) const;
  /// The inputs from `first` on.
  [[nodiscard]] Tensors inputs(size_t first = 0) const;
  /// A one-element input, with rank 0.
  [[nodiscard]] Tensor scalar_input(size_t i) const;
  /// Integers that were an attribute until they became an input. Undefined if there is neither.
  [[nodiscard]] Tensor input_or_ints(size_t i, std::string_view name, bool required = false) const;

  [[nodiscard]] size_t output_count() const { return proto_.outputs.size(); }
  [[nodiscard]] bool wants(size_t i) const;

  [[nodiscard]] bool has(std::string_view name) const { return find(name) != nullptr; }
  [[nodiscard]] int64_t integer(std::string_view name, std::optional<int64_t> otherwise = {}) const;
  /// An integer from `least` to 2^31 - 1, so that arithmetic on a few of them cannot overflow.
  [[nodiscard]] int64_t count(std::string_view name, std::optional<int64_t> otherwise = {},
                              int64_t least = 1) const;
  [[nodiscard]] bool flag(std::string_view name, bool otherwise = false) const;
  [[nodiscard]] double number(std::string_view name, std::optional<double> otherwise = {}) const;
  [[nodiscard]] std::string text(std::string_view name,
                                 std::optional<std::string_view> otherwise = {}) const;
  [[nodiscard]] DType dtype(std::string_view name, std::optional<DType> otherwise = {}) const;
  /// The position of a string attribute among `options`, of which the first is the default.
  [[nodiscard]] size_t choice(std::string_view name,
                              std::initializer_list<std::string_view> options) const;
  /// Lists are empty by default.
  [[nodiscard]] Shape integers(std::string_view name) const;
  [[nodiscard]] std::vector<float> numbers(std::string_view name) const;
  [[nodiscard]] std::vector<std::string> texts(std::string_view name) const;
  /// An attribute of any kind but a graph or a type, as data.
  [[nodiscard]] Tensor tensor(std::string_view name) const;
  /// The same for whichever of these attributes the node has.
  [[nodiscard]] Tensor one_of(std::initializer_list<std::string_view> names) const;
  /// The same as a weight of the graph, which `save` writes back.
  [[nodiscard]] Tensor stored(std::string_view name) const;
  [[nodiscard]] ir::Type type(std::string_view name) const;
  [[nodiscard]] const GraphProto& graph(std::string_view name) const;

  /// Imports a subgraph into the current region, and returns its outputs.
  [[nodiscard]] Tensors call(const GraphProto& graph, const Tensors& arguments = {}) const;
  /// A value that is in scope.
  [[nodiscard]] Tensor lookup(std::string_view name) const;

 private:
  [[nodiscard]] const AttributeProto* find(std::string_view name) const;
  [[nodiscard]] const AttributeProto* find(std::string_view name, AttributeType type,
                                           bool required) const;

  GraphImporter& scope_;
  const NodeProto& proto_;
  int64_t opset_;
  Tensors inputs_;
  std::vector<BoundAttribute> attributes_;
};

using OnnxImporter = formats::OpImporter<OnnxNode>;
using Importers = formats::ImporterTable<OnnxImporter>;
void add_importers(Importers& table);

inline constexpr std::string_view kDefaultDomain;
inline constexpr std::string_view kMlDomain = "ai.onnx.ml";
inline constexpr std::string_view kMicrosoftDomain = "com.microsoft";

/// The importer of an op that is one function of its only input.
template <Tensor (*kFunction)(const Tensor&)>
OpOutputs unary(const OnnxNode& node) {
  return kFunction(node.input());
}

/// The value of an attribute of any kind but a graph or a type.
Array read_attribute(const ModelProto& model, const AttributeProto& attribute);

}  // namespace pullback::onnx
