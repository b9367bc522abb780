#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "tensor/array.h"

// The tables of a `.fb` file, as ND4J has written them since 1.0.0-beta4. Text and array data point
// into the file.
namespace pullback::samediff {

using FlatStrings = std::vector<std::string_view>;

/// The id of a node, and the number of one of its outputs.
using ValueId = std::pair<std::int32_t, std::int32_t>;

/// Fails for an unsupported type.
DType to_dtype(std::int8_t code);

struct FlatArray {
  /// The rank, the shape, the strides, flags, and two more that the strides imply.
  std::vector<int64_t> layout;
  std::string_view bytes;
  std::int8_t dtype = 0;
  bool big_endian = false;

  /// A row-major copy.
  [[nodiscard]] Array read() const;
  /// What `bytes` would be if the array held `values`, which are converted to its dtype.
  [[nodiscard]] std::string bytes_for(const Array& values) const;
};

enum class VariableKind : std::int8_t { kTrainable, kConstant, kComputed, kPlaceholder };

/// Any value of the graph.
struct FlatVariable {
  ValueId id;
  std::string_view name;
  std::int8_t dtype = 0;
  VariableKind kind = VariableKind::kTrainable;
  std::optional<Dims> shape;  ///< Of a placeholder.
  std::optional<FlatArray> array;
  FlatStrings controls;
};

/// A field of the op's Java object. Numbers of every type are held as doubles.
struct Property {
  std::string_view name;
  std::vector<double> numbers;
  FlatStrings texts;
};

/// The families of ops that differ in where their arguments are.
enum class OpFamily : std::uint8_t { kCustom, kLogic, kLegacy };

struct FlatNode {
  std::int32_t id = 0;
  std::string_view name;
  std::string_view op;
  OpFamily family = OpFamily::kCustom;
  std::vector<ValueId> inputs;
  FlatStrings outputs;
  std::vector<std::int8_t> output_types;
  FlatStrings controls;
  // Each op gives its own meaning to the positions of its arguments.
  std::vector<int64_t> integers;
  std::vector<double> reals;
  std::vector<std::uint8_t> flags;
  FlatStrings strings;
  std::vector<std::int32_t> dimensions;
  std::optional<FlatArray> scalar;
  std::vector<Property> properties;

  /// Null if there is none, or if it has no value.
  [[nodiscard]] const Property* property(std::string_view wanted) const;
};

struct FlatGraph {
  std::vector<FlatVariable> variables;
  std::vector<FlatNode> nodes;
  FlatStrings losses;
  std::string_view training_config;  ///< JSON, or empty.
  /// The entries of the list of updater states. Its length lies in the four bytes before them.
  std::string_view updater_states;
};

/// Whether `bytes` begin as a FlatBuffer with no identifier does.
bool is_model(std::string_view bytes);

/// Verifies each part as it reads it.
FlatGraph parse(std::string_view bytes);

}  // namespace pullback::samediff
