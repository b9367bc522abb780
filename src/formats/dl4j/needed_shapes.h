#pragma once

#include <map>

#include "formats/dl4j/example_shape.h"
#include "formats/dl4j/network.h"

namespace pullback::dl4j {

/// What the layers of a network need of the values that they read.
struct NeededShapes {
  explicit NeededShapes(const Dl4jNetwork& network);

  /// By the name of an input or a vertex: what all its readers need of it.
  std::map<std::string, ExampleShape> of_values;
  /// By the name of a vertex: what it needs of its inputs, before its preprocessor.
  std::map<std::string, ExampleShape> by_vertices;
};

}  // namespace pullback::dl4j
