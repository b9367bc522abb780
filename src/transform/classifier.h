#pragma once

#include <optional>

#include "analysis/queries.h"

namespace pullback::transform {

/// The last layer of a model, which turns features into scores.
struct Classifier {
  const ir::Value* features = nullptr;
  /// If the features are integers, they stand for (features - zero_point) * scale. The zero point
  /// may be null.
  const ir::Value* scale = nullptr;
  const ir::Value* zero_point = nullptr;
  /// A `take` that picks some tokens' scores, as a decoder that classifies a text picks the last
  /// token's. Its operand has the rank of the features, or is a matrix of all tokens.
  const ir::Node* token_choice = nullptr;
  /// Whether it is a 1x1 convolution, rather than a dense layer.
  bool convolves = false;
  /// The number of features, as the old weight shows it.
  int64_t width = kUnknown;
  /// What the nodes behind the layer amount to, if they normalise its scores.
  analysis::Head::Kind activation = analysis::Head::kNone;
};

/// The layer from whose results alone `head` is computed, through a bias, a temperature, a norm, a
/// log, a quantiser or a choice among them. Of two layers that are averaged, it is the first.
/// Nothing if the logits are features instead: those of a hidden activation, of a residual sum or
/// of pooled tokens.
std::optional<Classifier> find_classifier(const analysis::Head& head);

/// For a classifier that scores each step or pixel: the axis of the logits along which the scores
/// lie, which is 1 or the last. Nothing for any other.
std::optional<int64_t> axis_of_scores(const Classifier& classifier, const analysis::Head& head);

}  // namespace pullback::transform
