#pragma once

#include "formats/tflite/node.h"

namespace pullback::tflite {

/// What `LiteNode::import` gives, for an operator that may have quantised tensors.
///
/// Such an operator means its twin in floats, between dequantisers and quantisers. That is what is
/// analysed, differentiated and trained. A run takes the reference kernel's integer arithmetic.
Tensors import_quantized(const LiteNode& node);

/// Gives the quantised inputs and outputs of a model their `analysis::real_value`s.
class QuantizedPorts {
 public:
  explicit QuantizedPorts(LiteTranslator& translator) : translator_(translator) {}

  /// Translates the entry subgraph, whose operators read the levels by way of their floats.
  Tensors translate(const Tensors& inputs);
  /// Call it once the inputs and the outputs have their names.
  void name_values() const;

 private:
  LiteTranslator& translator_;
  /// Levels, and what they stand for.
  std::vector<std::pair<Tensor, Tensor>> inputs_;
};

}  // namespace pullback::tflite
