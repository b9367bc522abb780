#pragma once

#include <vector>

#include "pullback/data.h"
#include "train/criterion.h"
#include "train/slices.h"

namespace pullback::train {

/// A `Batch` whose names have been looked up.
struct Step {
  std::vector<runtime::Feed> feeds;
  std::vector<Array> labels;
  std::vector<Array> masks;

  /// The number of examples.
  [[nodiscard]] int64_t rows() const;
  /// Each objective's checked labels.
  [[nodiscard]] std::vector<Targets> targets(const std::vector<Criterion>& criteria) const;
};

/// Fails for data, and for a value of another graph.
const ir::Value* value_in(ir::Module& module, const Tensor& tensor);

std::vector<runtime::Feed> resolve(ir::Module& module, const Feeds& feeds);
Step resolve(ir::Module& module, const Batch& batch);

/// One slice's feeds, with its part of the targets.
std::vector<runtime::Feed> feeds_with_targets(const Slices& slices, int64_t slice,
                                              const std::vector<const Terms*>& terms,
                                              const std::vector<Targets>& targets);

}  // namespace pullback::train
