#pragma once

#include <optional>
#include <string>
#include <vector>

#include "pullback/tensor.h"
#include "tensor/datum.h"

namespace pullback::ir {

/// What is known about a value before it is computed.
struct Type {
  DType dtype = DType::kFloat32;
  /// Absent if the rank is unknown; an axis may be `kUnknown`. For a list, that of its elements.
  std::optional<Dims> shape = {};
  Kind kind = Kind::kArray;
  bool optional = false;  ///< It may turn out to be nothing.

  static Type none() { return {.kind = Kind::kNone}; }
  static Type list(DType dtype, std::optional<Dims> element_shape = {}) {
    return {dtype, std::move(element_shape), Kind::kList};
  }

  /// Whether this is an array whose whole shape is known.
  [[nodiscard]] bool is_static() const {
    return kind == Kind::kArray && !optional && shape && !shape->contains(kUnknown);
  }
  /// Whether a gradient can flow through a value of this type.
  [[nodiscard]] bool differentiable() const { return kind != Kind::kNone && is_float(dtype); }

  friend bool operator==(const Type&, const Type&) = default;
};

using Types = std::vector<Type>;

Type type_of(const Datum& datum);

/// "f32[?,3]", "f32[...]" or "list of f32[3]".
std::string to_string(const Type& type);

/// Whether one array could have both shapes.
bool compatible(const std::optional<Dims>& a, const std::optional<Dims>& b);

/// All that two compatible shapes say about one array.
std::optional<Dims> refine(const std::optional<Dims>& a, const std::optional<Dims>& b);

/// What is known of a value that has either type; nothing if they differ in dtype or kind.
std::optional<Type> widen(const Type& a, const Type& b);

/// The shape to which two shapes broadcast.
Dims broadcast(const Dims& a, const Dims& b);

}  // namespace pullback::ir
