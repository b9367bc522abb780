#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace pullback::dataset {

/// What one example's label is. That decides the loss, the metrics and how a prediction is shown.
enum class LabelKind : std::uint8_t {
  kPlain,  ///< Classes or values; which of them is for the labels and the output to show.
  kClasses,
  kValues,
  kNextTokens,
  kTags,
  kMatches,  ///< The second text of a pair belongs to the first, and to no other.
  kSimilarities,
  kMasks,
  kKeypoints,
  kTranscripts,
};

/// The values of the option `task`, which also stand in a model's stored preprocessing.
std::vector<std::string> label_kind_names();
/// The name of `kPlain` is empty.
std::string_view name_of(LabelKind kind);
LabelKind label_kind_named(std::string_view name);

}  // namespace pullback::dataset
