#pragma once

#include <initializer_list>
#include <map>
#include <set>
#include <string>
#include <variant>

#include "graph/builder.h"
#include "graph/module.h"
#include "ops/rules.h"
#include "ops/shapes.h"

// How each op is written in ONNX. An op's exporter either names the ONNX op that it is, or gives
// its meaning in other ops, which are exported in turn. So most exporters are written in the op
// API, and what they compute from static shapes is folded.
namespace pullback::onnx {

/// An ONNX op with its attributes. An `Array` of strings is a list, and any other one a tensor.
struct Operator {
  std::string_view type;
  ir::Attributes attributes = {};
  std::string_view domain = {};
};

/// A node as its exporter sees it.
struct Export {
  /// Where the node stands in the program before this round, for looking at its neighbours.
  const ir::Node& node;
  ir::Module& module;
  const Tensors& inputs;
  /// What the user is told about the file.
  std::set<std::string>& notes;

  [[nodiscard]] const Tensor& input(size_t i = 0) const { return inputs[i]; }
  [[nodiscard]] const ir::Type& type(size_t i = 0) const { return node.output(i)->type; }
  [[nodiscard]] int64_t integer(std::string_view name) const {
    return node.attributes.integer(name);
  }

  /// Adds a node that is written as it stands. An undefined operand is one that is left out.
  [[nodiscard]] Tensors emit(const Operator& op, const Tensors& operands, ir::Types types) const;
  [[nodiscard]] Tensor emit(const Operator& op, const Tensors& operands,
                            const ir::Type& result) const {
    return emit(op, operands, ir::Types{result})[0];
  }
  /// The same, for one result with the type of this node's first.
  [[nodiscard]] Tensor emit(const Operator& op, const Tensors& operands) const {
    return emit(op, operands, type());
  }

  /// The node's definition as a composite.
  [[nodiscard]] Tensors expanded() const { return node.op->expand(inputs, node.attributes); }
};

/// The ONNX op that takes the node's operands as they are, or the values that replace the node. An
/// exporter that gives an op must have added no nodes.
struct Form {
  Form(Operator op) : value(std::move(op)) {}
  Form(Tensor only) : value(Tensors{std::move(only)}) {}
  Form(Tensors all) : value(std::move(all)) {}

  std::variant<Operator, Tensors> value;
};

/// The dtypes that an op is written with. Operands of others are widened, and results narrowed
/// again: ONNX, and runtimes all the more, lack most ops for most small types.
enum class Takes : std::uint8_t {
  kAll,
  kWhole,    ///< All but bf16 and the quantised types.
  kNumbers,  ///< f16, f32, f64, i32, i64, u64 and strings.
  kSigned,   ///< The same but for u64, whose bits pass through i64.
};

class ExporterTable {
 public:
  struct OpExporter {
    const ir::Op& op;
    /// The name of an ONNX op without attributes, or a function.
    std::variant<std::string_view, Form (*)(const Export&)> form;
    Takes takes = Takes::kAll;  ///< Set by `add`.
  };

  void add(Takes takes, std::initializer_list<OpExporter> entries);
  [[nodiscard]] const OpExporter* find(const ir::Op& op) const;

 private:
  std::map<const ir::Op*, OpExporter> entries_;
};

// Each file of exporters adds its own.
void add_arithmetic_exporters(ExporterTable& table);
void add_layers_exporters(ExporterTable& table);
void add_lists_exporters(ExporterTable& table);
void add_random_exporters(ExporterTable& table);
void add_shape_exporters(ExporterTable& table);
void add_text_exporters(ExporterTable& table);
void add_tree_ensemble_exporters(ExporterTable& table);

bool has_exporter(const ir::Op& op);
/// Whether the op is in the table, or is a composite, or never reaches an export.
bool is_exportable(const ir::Op& op);

/// A copy of a resolved program that has only sources, regions and nodes with an `operator_of`.
std::shared_ptr<ir::Module> legalize(std::shared_ptr<ir::Module> program,
                                     std::set<std::string>& notes);

/// What a node of a legal program is written as.
struct Written {
  Operator op;
  ir::Values operands;  ///< Null where one is left out.
};
Written operator_of(const ir::Node& node);

/// The exporter of an op that has no standard form, in the domain `ai.pullback`.
Form custom_form(const Export& e);

/// An int64 of rank 0.
inline Tensor index(int64_t value) { return scalar(value, DType::kInt64); }

}  // namespace pullback::onnx
