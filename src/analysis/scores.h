#pragma once

#include <optional>

#include "analysis/answer.h"
#include "graph/ir.h"

// What the numbers of a classifier's output mean.
namespace pullback::analysis {

/// An output as the scores of classes.
struct Scores {
  enum Form : std::uint8_t {
    kLogits,
    kProbabilities,
    /// Two columns, each the logit of its class against the other. A softmax would count it twice.
    kLogOdds,
  };

  /// The logits behind the output if the graph has them, and otherwise the output itself.
  Tensor values;
  Form form = kLogits;
  /// Whether the model chooses one class, by a softmax or an ArgMax, rather than any number.
  bool exclusive = false;
  /// Whether the model makes probabilities of the scores, or their logarithms.
  bool activated = false;
  /// The axis of `values` along which the model normalises or chooses, if it does.
  std::optional<int64_t> axis = {};
  /// The axis that holds the units of the last layer, if that can be told.
  std::optional<int64_t> units_axis = {};
};

/// Whether an output holds logits or probabilities. `from_logits` is the user's word on it.
Answer<Scores> scores_of(const Tensor& output, std::optional<bool> from_logits = {});

/// The axis of the classes in `scores.values`, counted from either end. The scores and the labels,
/// which may be undefined, have their examples first.
int64_t class_axis(const Scores& scores, const Array& labels = {});

/// The same scores, with the axis `examples` moved to the front.
Scores with_examples_first(Scores scores, size_t examples);

}  // namespace pullback::analysis
