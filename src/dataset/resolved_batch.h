#pragma once

#include <vector>

#include "analysis/batch_axes.h"
#include "pullback/data.h"
#include "runtime/feeds.h"
#include "runtime/runner.h"

namespace pullback::dataset {

/// A `Batch` whose names have been looked up.
struct ResolvedBatch {
  std::vector<runtime::Feed> feeds;
  std::vector<Array> labels;
  std::vector<Array> masks;

  /// The number of examples.
  [[nodiscard]] int64_t rows(const analysis::BatchAxes& axes) const;
};

ResolvedBatch resolve(ir::Module& module, const Batch& batch);

}  // namespace pullback::dataset
