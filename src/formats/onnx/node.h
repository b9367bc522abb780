#pragma once

#include <initializer_list>
#include <string_view>
#include <vector>

#include "formats/onnx/proto.h"
#include "formats/onnx/tensors.h"
#include "graph/builder.h"
#include "ops/rules.h"
#include "ops/shapes.h"
#include "tensor/convert.h"

// All that the importer of an op needs. An importer only translates: it calls op functions, and
// takes shapes from `shape_of` rather than from static dimensions.
namespace pullback::onnx {

using ops::as_scalar;
using ops::early_rank;
using ops::joined;
using ops::merge_from;
using ops::shape_part;
using ops::with_trailing_axes;

class Frame;

struct Attribute {
  std::string_view name;
  const AttributeProto* value;
};

/// A node as its importer sees it. An attribute or input that the importer never asks about is
/// refused afterwards, so none is ignored by accident. A getter without a default fails if the
/// attribute is missing.
class Node {
 public:
  Node(Frame& frame, const NodeProto& proto, int64_t opset, Tensors inputs,
       std::vector<Attribute> attributes);

  [[nodiscard]] std::string_view op() const { return proto_.op; }
  /// The version of the node's domain.
  [[nodiscard]] int64_t opset() const { return opset_; }
  [[nodiscard]] ir::Module& module() const;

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
  /// Accepts an attribute that cannot change the result.
  void ignore(std::string_view name) const { static_cast<void>(find(name)); }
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

  /// Data as a value of the graph. An op on data computes at once, so a number from the file must
  /// pass through here before it sizes an array.
  [[nodiscard]] Tensor literal(const Operand& data) const;

  /// Imports a subgraph into the current region, and returns its outputs.
  [[nodiscard]] Tensors call(const GraphProto& graph, const Tensors& arguments = {}) const;
  /// A value that is in scope.
  [[nodiscard]] Tensor lookup(std::string_view name) const;

  /// Throws `Unsupported` for the first attribute or input that was never asked about.
  void refuse_unread() const;

 private:
  [[nodiscard]] const AttributeProto* find(std::string_view name) const;
  [[nodiscard]] const AttributeProto* find(std::string_view name, AttributeType type,
                                           bool required) const;

  Frame& frame_;
  const NodeProto& proto_;
  int64_t opset_;
  Tensors inputs_;
  std::vector<Attribute> attributes_;
  mutable std::vector<bool> inputs_read_;
  mutable std::vector<bool> attributes_read_;
};

/// What an importer returns. An output that the node does not want may be undefined or left off.
struct Outputs {
  Outputs(Tensor only) : values{std::move(only)} {}
  Outputs(Tensors all) : values(std::move(all)) {}
  Outputs(std::initializer_list<Tensor> all) : values(all) {}

  Tensors values;
};

using Importer = Outputs (*)(const Node&);

/// A constant of this type adds a family of importers to the table.
struct Importers {
  struct Entry {
    std::string_view name;
    Importer import;
    /// The registered op that it corresponds to one-to-one, if any.
    std::string_view op = {};
  };
  Importers(std::string_view domain, std::initializer_list<Entry> entries);
};

inline constexpr std::string_view kDefaultDomain;
inline constexpr std::string_view kMlDomain = "ai.onnx.ml";
inline constexpr std::string_view kMicrosoftDomain = "com.microsoft";

/// The importer of an op, or null.
Importer find_importer(std::string_view domain, std::string_view name);

/// The importer of an op that is one function of its only input.
template <Tensor (*kFunction)(const Tensor&)>
Outputs unary(const Node& node) {
  return kFunction(node.input());
}

/// The value of an attribute of any kind but a graph or a type.
Array read_attribute(const ModelProto& model, const AttributeProto& attribute);

}  // namespace pullback::onnx
