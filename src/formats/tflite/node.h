#pragma once

#include "formats/common/importer.h"
#include "formats/tensorflow/standalone.h"
#include "formats/tflite/model.h"
#include "ops/rules.h"
#include "ops/shapes.h"

// What the importer of a TFLite operator needs.
namespace pullback::tflite {

using formats::OpOutputs;
using formats::Unsupported;
using ops::joined;
using ops::shape_part;

class LiteNode;
class LiteTranslator;

/// An `OpImporter` with what only TFLite needs. An op with variable tensors among its inputs
/// returns their next values after its outputs.
struct LiteImporter {
  std::string_view name;
  OpOutputs (*import)(const LiteNode&);
  /// The registered op that it corresponds to one-to-one, if any.
  const ir::Op* op = nullptr;
  /// The names of the slots in its table of options, with spaces between.
  std::string_view slots = {};
  /// The op of TensorFlow that `as_tensorflow` calls.
  std::string_view tensorflow = {};
};

/// What holds for a family of ops. A complex array has a last axis of 2.
enum class LiteFamily : std::uint8_t {
  kReal,
  kLinear,   ///< On complex numbers, it works on the real and the imaginary parts by themselves.
  kComplex,  ///< Its importer knows of that last axis, or only passes values on.
  kCustom,   ///< Not a builtin.
};

using LiteImporters = formats::ImporterTable<LiteImporter, LiteFamily>;
void add_importers(LiteImporters& table);

/// An operator with its inputs. The options that the file sets are tracked.
class LiteNode : public formats::ForeignNode {
 public:
  /// An input that is left out is undefined.
  LiteNode(LiteTranslator& translator, size_t subgraph, const OperatorDef& definition,
           Tensors inputs);

  /// Whether the table has an importer for the op.
  [[nodiscard]] bool is_known() const { return importer_ != nullptr; }
  /// Calls the importer, and refuses the options that it did not read.
  [[nodiscard]] Tensors import() const;
  /// The same operator on other inputs, such as dequantised ones.
  [[nodiscard]] LiteNode with_inputs(Tensors inputs) const;

  [[nodiscard]] LiteTranslator& translator() const { return translator_; }
  [[nodiscard]] const Model& model() const;
  [[nodiscard]] size_t subgraph() const { return subgraph_; }
  [[nodiscard]] const OperatorDef& definition() const { return definition_; }
  [[nodiscard]] bool is(std::string_view op) const { return definition_.name == op; }

  [[nodiscard]] size_t input_count() const { return inputs_.size(); }
  [[nodiscard]] bool has_input(size_t i) const;
  [[nodiscard]] Tensor input(size_t i = 0) const;
  /// An input that the op requires to have `rank` axes, even if the file does not say so.
  [[nodiscard]] Tensor input(size_t i, size_t rank) const;
  /// Undefined if it is left out.
  [[nodiscard]] Tensor optional_input(size_t i) const;
  /// The inputs from `first` on.
  [[nodiscard]] Tensors inputs(size_t first = 0) const;
  /// An integer input, as int64.
  [[nodiscard]] Tensor indices(size_t i) const;
  /// An input of one integer that must be known before the run.
  [[nodiscard]] int64_t known_integer(size_t i) const;

  // What the file declares.
  [[nodiscard]] const TensorDef& input_def(size_t i = 0) const;
  [[nodiscard]] const TensorDef& output_def(size_t i = 0) const;
  [[nodiscard]] DType output_dtype(size_t i = 0) const;

  /// `T` is as wide as in the schema.
  template <class T>
  [[nodiscard]] T option(std::string_view name, T otherwise = {}) const {
    return definition_.options.number<T>(read_slot(name), otherwise);
  }
  template <class T>
  [[nodiscard]] std::vector<T> list(std::string_view name) const {
    return definition_.options.numbers<T>(read_slot(name));
  }
  /// An option of 32 bits.
  [[nodiscard]] int64_t integer(std::string_view name, std::int32_t otherwise = 0) const {
    return option(name, otherwise);
  }
  [[nodiscard]] Shape integers(std::string_view name) const;
  [[nodiscard]] bool flag(std::string_view name, bool otherwise = false) const {
    return option(name, otherwise);
  }
  [[nodiscard]] std::string_view text(std::string_view name) const;
  /// An enum of one byte, which has `count` values.
  [[nodiscard]] int choice(std::string_view name, int count) const;

  /// The results of the op of TensorFlow that the table names, on this node's inputs or on others.
  [[nodiscard]] Tensors as_tensorflow(
      const std::vector<tensorflow::NamedAttribute>& attributes = {}) const;
  [[nodiscard]] Tensors as_tensorflow(
      const Tensors& inputs, const std::vector<tensorflow::NamedAttribute>& attributes) const;
  /// An option of 32 bits as the attribute of the same name.
  [[nodiscard]] tensorflow::NamedAttribute attribute(std::string_view name) const;

 private:
  [[nodiscard]] int read_slot(std::string_view name) const;
  [[nodiscard]] Tensors import_parts() const;

  LiteTranslator& translator_;
  size_t subgraph_;
  const OperatorDef& definition_;
  Tensors inputs_;
  const LiteImporters::Registered* importer_;
  std::vector<std::string_view> option_names_;
};

bool is_complex(const TensorDef& tensor);

/// The importer of an op that is one function of its only input.
template <Tensor (*kFunction)(const Tensor&)>
OpOutputs unary(const LiteNode& node) {
  return kFunction(node.input());
}

/// The same for two inputs.
template <Tensor (*kFunction)(const Operand&, const Operand&)>
OpOutputs binary(const LiteNode& node) {
  return kFunction(node.input(0), node.input(1));
}

/// The importer of an op without options that means what one of TensorFlow's does.
LiteImporter same_as(std::string_view name, std::string_view tensorflow,
                     const ir::Op* op = nullptr);

}  // namespace pullback::tflite
