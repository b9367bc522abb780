#pragma once

#include "formats/common/dataflow/item.h"
#include "formats/common/importer.h"
#include "formats/tensorflow/messages.h"
#include "ops/ranked.h"
#include "ops/rules.h"
#include "ops/shapes.h"

// What the importer of a TensorFlow op needs.
namespace pullback::tensorflow {

using dataflow::Item;
using dataflow::Items;
using ops::checked;
using ops::joined;
using ops::shape_part;

class TfTranslator;

/// Its attributes are tracked. Files leave out attributes that have their default; a getter without
/// one fails if the attribute is missing.
class TfNode : public formats::ForeignNode {
 public:
  /// `translator` is null for a node that stands alone.
  TfNode(ir::Module& module, TfTranslator* translator, const NodeDef& definition, Items inputs);

  /// Throws `Unsupported` if the node stands alone.
  [[nodiscard]] TfTranslator& translator() const;
  [[nodiscard]] const NodeDef& definition() const { return definition_; }
  [[nodiscard]] bool is(std::string_view op) const { return definition_.op == op; }

  /// A number as a value of the graph, so that what is made of it becomes a node.
  [[nodiscard]] Tensor literal(double number, DType dtype) const;

  [[nodiscard]] size_t input_count() const { return inputs_.size(); }
  [[nodiscard]] const Item& item(size_t i = 0) const;
  /// The inputs from `first` on, with references read.
  [[nodiscard]] Items items(size_t first = 0) const;
  [[nodiscard]] Tensor input(size_t i = 0) const;
  /// An input that the op requires to have `rank` axes, even if the file does not say so.
  [[nodiscard]] Tensor input(size_t i, size_t rank) const;
  /// The inputs from `first` up to `last`, or up to the end.
  [[nodiscard]] Tensors inputs(size_t first = 0, size_t last = SIZE_MAX) const;
  /// An integer input, as int64.
  [[nodiscard]] Tensor indices(size_t i) const;
  /// The elements of an integer input that must be known before the run.
  [[nodiscard]] Shape known_integers(size_t i) const;
  [[nodiscard]] int64_t known_integer(size_t i) const;
  /// The length of an input that has an entry for each of some axes, and must be known.
  [[nodiscard]] int64_t axis_count(size_t i) const;
  /// The variable that an input refers to.
  [[nodiscard]] Tensor variable(size_t i = 0) const;

  [[nodiscard]] bool has(std::string_view name) const;
  /// Fails if the attribute is missing.
  void require(std::string_view name) const;
  /// The values of an attribute, which must all be of one `kind`. Empty if it is missing.
  template <class T>
  [[nodiscard]] std::vector<T> list(std::string_view name, std::vector<T> AttrValue::*kind) const {
    ignore(name);
    AttrValue value = definition_.attribute(name);
    if ((value.*kind).size() != value.size()) fail("its attribute \"{}\" has the wrong type", name);
    return std::move(value.*kind);
  }
  [[nodiscard]] int64_t integer(std::string_view name, std::optional<int64_t> otherwise = {}) const;
  [[nodiscard]] bool flag(std::string_view name, bool otherwise = false) const;
  [[nodiscard]] double number(std::string_view name, std::optional<double> otherwise = {}) const;
  [[nodiscard]] std::string_view text(std::string_view name, std::string_view otherwise = {}) const;
  [[nodiscard]] DType dtype(std::string_view name, std::optional<DType> otherwise = {}) const;
  /// Nothing if the rank is unknown, or the attribute is missing.
  [[nodiscard]] std::optional<Dims> shape(std::string_view name) const;
  /// The same as an operand, with `before` in front; undefined for nothing.
  [[nodiscard]] Tensor shape_operand(std::string_view name, const Dims& before = {}) const;
  [[nodiscard]] Shape integers(std::string_view name) const;
  /// An attribute that says how many outputs the node has.
  [[nodiscard]] int64_t output_count(std::string_view name) const;
  /// The position of a string attribute among `options`, of which the first is the default.
  [[nodiscard]] size_t choice(std::string_view name,
                              std::initializer_list<std::string_view> options) const;

 private:
  TfTranslator* translator_;
  const NodeDef& definition_;
  Items inputs_;
};

/// What an importer returns.
struct TfOutputs : dataflow::Result {
  TfOutputs(const Tensor& only) : Result{{{only}}} {}
  TfOutputs(const Tensors& all);
  TfOutputs(std::initializer_list<Tensor> all) : TfOutputs(Tensors(all)) {}
  TfOutputs(const Item& only) : Result{{only}} {}
  TfOutputs(Result result) : Result(std::move(result)) {}

  /// For an op with no outputs.
  static TfOutputs effect(const Tensor& done) { return Result{.effects = {done}}; }
};

/// An `OpImporter` with what only TensorFlow needs.
struct TfImporter {
  std::string_view name;
  TfOutputs (*import)(const TfNode&);
  /// The registered op that it corresponds to one-to-one, if any.
  const ir::Op* op = nullptr;
  /// For an op with several outputs that are not one list: their names, with spaces between.
  /// Functions refer to outputs by these.
  std::string_view outputs = {};
  /// It passes inputs on without looking at them, so their types may be unknown.
  bool passes_unknown = false;
  /// It knows that a complex array has a last axis of 2, which no other op would expect.
  bool takes_complex = false;
};

using Importers = formats::ImporterTable<TfImporter>;
void add_importers(Importers& table);

/// The importer of an op that is one function of its only input.
template <Tensor (*kFunction)(const Tensor&)>
TfOutputs unary(const TfNode& node) {
  return kFunction(node.input());
}

/// The same for two inputs.
template <Tensor (*kFunction)(const Operand&, const Operand&)>
TfOutputs binary(const TfNode& node) {
  return kFunction(node.input(0), node.input(1));
}

/// `x` with axes of length 1 at its end, so that it lines up with the first axes of `like`.
Tensor along_leading_axes(const Tensor& x, const Tensor& like);

/// `x`, whose use fails with `message` if one of `integers` is negative.
Tensor unless_negative(const Tensor& x, const Tensor& integers, const std::string& message);

/// `indices`, checked not to be negative. Ours would count from the end, and TensorFlow's are
/// errors.
Tensor from_the_start(const Tensor& indices);

/// Throws `Unsupported` if the node is told to skip the indices that are out of range.
void refuse_ignoring_bad_indices(const TfNode& node);

/// The value that `x` is or is a copy of.
const ir::Value* behind_identities(const Tensor& x);

/// The array of the Const that `x` is or is a copy of; otherwise null.
const Array* constant_behind(const Tensor& x);

/// Whether one of the node's types is that of complex numbers.
bool names_complex_type(const NodeDef& node);

/// `value`, whose gradient goes to `source` unchanged.
Tensor with_gradient_of(const Tensor& value, const Tensor& source);

}  // namespace pullback::tensorflow
