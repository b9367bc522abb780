#pragma once

#include "formats/dl4j/network.h"
#include "formats/dl4j/node.h"

// coefficients.bin holds all parameters as one vector, and only the layers say where each lies.
namespace pullback::dl4j {

struct PlacedParameter : ParameterSpec {
  /// Its value, from the bytes of the whole vector.
  [[nodiscard]] Array read(std::string_view elements, DType dtype) const;
  /// Its bytes as they are in the whole vector.
  [[nodiscard]] std::string_view bytes_in(std::string_view elements, DType dtype) const;
  /// The bytes that stand for another value.
  [[nodiscard]] std::string bytes_for(const Array& value, DType dtype) const;

  int64_t offset = 0;  ///< In elements.
};

/// The parameters of all vertices, under the names that DL4J's `paramTable` gives them.
using ParameterLayout = std::vector<PlacedParameter>;

/// Fails unless they fill a vector of `count` elements. If there is one layer of an unknown class,
/// it gets what the others leave.
ParameterLayout place_parameters(const Dl4jNetwork& network, int64_t count);

}  // namespace pullback::dl4j
