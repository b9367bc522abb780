#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "graph/module.h"

namespace pullback::analysis {

/// What a value goes into next, apart from moves and constant factors. It may be several of these.
enum Consumer : std::uint16_t {
  kToSine = 1 << 0,
  kToCosine = 1 << 1,
  kToDistance = 1 << 2,  ///< A square or an absolute value.
  kToSoftmax = 1 << 3,   ///< Through sums and masks too.
  kToFactors = 1 << 4,   ///< A product with several constants, or a quotient by them.
  kToMerge = 1 << 5,     ///< A sum with other data, or a choice between the two.
  kToOther = 1 << 6,     ///< Anything but a sine, a cosine, a distance or a constant factor.
  kToLayer = 1 << 7,     ///< A matrix product, a convolution or a loop, at any distance.
};

/// Which of the values behind some outputs depend on the inputs, and where each of them goes.
class Dataflow {
 public:
  Dataflow(ir::Module& module, const ir::Values& outputs);

  /// Each after its operands, with the nodes of a loop or a branch before their owner.
  [[nodiscard]] const std::vector<const ir::Node*>& nodes() const { return nodes_; }
  /// Whether `value` depends on the elements of an input, or on the step of a loop.
  [[nodiscard]] bool is_data(const ir::Value* value) const { return data_.contains(value); }
  /// A set of `Consumer`s.
  [[nodiscard]] unsigned consumers(const ir::Value* value) const;

 private:
  [[nodiscard]] bool gives_data(const ir::Value& output) const;
  [[nodiscard]] unsigned consumers_through(const ir::Node& node, size_t operand,
                                           unsigned onward) const;

  std::vector<const ir::Node*> nodes_;
  ir::ValueSet data_;
  std::unordered_map<const ir::Value*, unsigned> consumers_;
};

/// The values that `value` stands for: a branch's results, or the first value of a loop's state
/// that never changes, which is how a loop may carry its weights. Empty for any other value.
ir::Values forwarded_to(const ir::Value& value);

/// Whether a node multiplies by a matrix or a filter.
bool is_layer(const ir::Node& node);

}  // namespace pullback::analysis
