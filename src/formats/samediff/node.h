#pragma once

#include "formats/common/importer.h"
#include "formats/samediff/flat_graph.h"
#include "pullback/ops/elementwise.h"
#include "pullback/ops/reduce.h"
#include "pullback/ops/shape.h"

namespace pullback::samediff {

using formats::OpOutputs;

// The lists of a node's positional arguments, as errors name them.
inline constexpr std::string_view kIntegers = "integer argument";
inline constexpr std::string_view kReals = "real argument";
inline constexpr std::string_view kFlags = "boolean argument";

/// Its arguments are tracked. Its properties are not: they mirror the fields of a Java object.
/// Asking for an input or argument that is missing fails.
class SdNode : public formats::ForeignNode {
 public:
  /// `dtype` is the file's code for the type of the node's result, or of a new list's elements.
  SdNode(ir::Module& module, const FlatNode& definition, Tensors inputs, std::int8_t dtype);

  [[nodiscard]] const FlatNode& definition() const { return definition_; }
  [[nodiscard]] DType dtype() const { return to_dtype(dtype_); }
  /// `dtype()`, for an op that may repeat it as integer argument `i`.
  [[nodiscard]] DType dtype_argument(size_t i) const;
  [[nodiscard]] int64_t output_count() const { return std::ssize(definition_.outputs); }

  /// The operand of a legacy scalar op comes last among them.
  [[nodiscard]] const Tensors& inputs() const { return inputs_; }
  [[nodiscard]] bool has_input(size_t i) const { return i < inputs_.size(); }
  [[nodiscard]] const Tensor& input(size_t i = 0) const;
  /// Undefined if there is no such input.
  [[nodiscard]] Tensor optional_input(size_t i) const;
  /// An input with the dtype of the first.
  [[nodiscard]] Tensor input_like_first(size_t i) const;
  /// An input as an int64 vector.
  [[nodiscard]] Tensor indices(size_t i) const;
  /// The elements of an input that must be known before the run.
  [[nodiscard]] Shape known(size_t i) const;

  [[nodiscard]] size_t integer_count() const { return definition_.integers.size(); }
  [[nodiscard]] int64_t integer(size_t i, std::optional<int64_t> otherwise = {}) const;
  /// `count` integer arguments from `first` on; by default all the rest.
  [[nodiscard]] Shape integers(size_t first = 0, std::optional<size_t> count = {}) const;
  [[nodiscard]] double real(size_t i, std::optional<double> otherwise = {}) const;
  [[nodiscard]] bool flag(size_t i, bool otherwise = false) const;
  /// The first number of a property.
  [[nodiscard]] double property(std::string_view name, std::optional<double> otherwise = {}) const;

  // Many ops take an operand either as an input or among their arguments. Some files have both.

  /// Input `i` as an int64 vector, or else the integer arguments from `first` on.
  [[nodiscard]] Tensor indices_or_integers(size_t i, size_t first = 0) const;
  /// Input `i` as an int64 of rank 0, or else integer argument `argument`.
  [[nodiscard]] Tensor index_or_integer(size_t i, size_t argument) const;
  /// The axis that input `i` holds before the run, or else integer argument `argument`.
  [[nodiscard]] int64_t axis(size_t i, size_t argument, std::optional<int64_t> otherwise) const;
  /// Input `i` with the dtype of the first, or else real argument `argument`.
  [[nodiscard]] Operand input_or_real(size_t i, size_t argument,
                                      std::optional<double> otherwise = {}) const;
  /// The number that a scalar op holds, or else its first real argument.
  [[nodiscard]] double parameter(double otherwise) const;

 private:
  const FlatNode& definition_;
  Tensors inputs_;
  std::int8_t dtype_;
};

/// As in ND4J, results are converted to the types that the file declares. For some families of ops
/// those mean nothing, and the inferred ones stay.
enum class ResultTypes : std::uint8_t { kDeclared, kInferred };

using Importers = formats::ImporterTable<formats::OpImporter<SdNode>, ResultTypes>;
void add_importers(Importers& table);

/// The entry of `table` that an argument chooses.
template <class T, size_t N>
const T& choose(const T (&table)[N], int64_t index, std::string_view what) {
  if (index < 0 || index >= static_cast<int64_t>(N)) fail("there is no {} number {}", what, index);
  return table[index];
}

/// The importer of an op that is one function of its only input.
template <Tensor (*kFunction)(const Tensor&)>
OpOutputs Unary(const SdNode& node) {
  return kFunction(node.input());
}

Tensor is_zero(const Tensor& x);

/// Where the input meets ND4J's `Condition` that the real arguments give: the bound first, the
/// tolerance at `tolerance_at`, and after that the number of the condition.
Tensor meets_condition(const SdNode& node, size_t tolerance_at = 1);

/// `x` with the mean 0 and the deviation 1 over `axes`. With no epsilon, equal elements give zeros.
Tensor standardized(const Tensor& x, const Axes& axes);

/// From [batch, height, width, channels] to our order of an image's axes, and back.
Tensor channels_first(const Tensor& x);
Tensor channels_last(const Tensor& x);

}  // namespace pullback::samediff
