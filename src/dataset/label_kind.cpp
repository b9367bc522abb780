#include "dataset/label_kind.h"

#include <algorithm>
#include <array>

#include "data/text.h"
#include "tensor/fail.h"

namespace pullback::dataset {
namespace {

constexpr auto kNames = std::to_array<std::string_view>(
    {"", "classification", "regression", "generation", "tagging", "contrastive", "similarity",
     "segmentation", "keypoints", "ctc"});

}  // namespace

std::vector<std::string> label_kind_names() { return {kNames.begin() + 1, kNames.end()}; }

std::string_view name_of(LabelKind kind) { return kNames[static_cast<size_t>(kind)]; }

LabelKind label_kind_named(std::string_view name) {
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end())
    fail("the task \"{}\" is not one of {}", name, data::quoted_list(label_kind_names()));
  return static_cast<LabelKind>(found - kNames.begin());
}

}  // namespace pullback::dataset
