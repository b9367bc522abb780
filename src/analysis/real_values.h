#pragma once

#include <optional>

#include "graph/module.h"

// What the integers of a quantised model's inputs and outputs stand for.
namespace pullback::analysis {

/// An importer names the floats of such an input or output after it, with this at the end. They
/// are made by `dequantize`. Those of an input lie on every path from it.
inline constexpr std::string_view kRealSuffix = "/dequantized";

/// The floats that an input or an output stands for; any other value as it is.
const ir::Value* real_value(const ir::Value* value);

/// How an input of integers takes real numbers.
struct InputGrid {
  /// Nothing unless the input has a `real_value`.
  static std::optional<InputGrid> of(const ir::Value* input);

  /// The real numbers of its lowest and its highest level.
  [[nodiscard]] std::pair<double, double> range() const;
  /// Whether data of this type holds levels already: the input's own type, or bytes for bytes.
  [[nodiscard]] bool takes_as_levels(DType data) const;
  /// What is fed for `data`. Bytes of the other sign keep their place in the range, as pixels do.
  [[nodiscard]] Array levels_of(const Array& data) const;

  DType dtype;
  double scale;
  double zero;
};

}  // namespace pullback::analysis
